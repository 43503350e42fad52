// Package config reads .devloop.yaml and detects what it leaves out.
package config

import (
	"fmt"
	"time"
)

// Names of the files and the folder that devloop keeps at a project's root.
const (
	FileName      = ".devloop.yaml"
	LocalFileName = ".devloop.local.yaml"
	StateDirName  = ".devloop"
)

// Project is a complete configuration: the files merged, the gaps filled by detection, and
// every path absolute.
type Project struct {
	// Root is the real path of the folder that holds .devloop.yaml, or of the Go module.
	Root string
	// ID is a short hash of Root, which tells this checkout from any other.
	ID string
	// Dir is the operator's module. Commands run there, and the paths in the files start there.
	Dir string

	Cluster  Cluster
	Operator Operator
	Build    Build
	Profiles map[string]Profile
	// Versions are published releases that scenarios can switch to, by name.
	Versions map[string]Published
	Prepare  [][]string
	Images   []Image
	// Dependencies are applied before the operator's own Manifests, and awaited.
	Dependencies []Manifest
	Manifests    []Manifest
	Forward      []Forward
	Generate     []Generator
	Scenarios    []Scenarios
	Keep         Keep
}

// Keep bounds what failed scenarios leave in the cluster.
type Keep struct {
	// Max is how many namespaces stay. The latest run's stay even beyond it.
	Max int
}

// Provider is a kind of cluster.
type Provider string

// The providers.
const (
	ProviderAuto     Provider = "auto"
	ProviderKind     Provider = "kind"
	ProviderEmbedded Provider = "embedded"
	ProviderExisting Provider = "existing"
)

// Mode is where the operator runs.
type Mode string

// The modes.
const (
	ModePod   Mode = "pod"
	ModeHost  Mode = "host"
	ModeDebug Mode = "debug"
)

// Reload is how a save reaches the pod.
type Reload string

// The reloads.
const (
	ReloadSwap  Reload = "swap"
	ReloadImage Reload = "image"
)

// Cluster says which cluster to run in.
type Cluster struct {
	Provider Provider
	Name     string
	// Image is the node image; empty means kind's own.
	Image      string
	KindConfig string
	// Preload names images of the local engine that the nodes should have.
	Preload []string
	// Kubeconfig and Context name an existing cluster, and Registry is where its images are pushed.
	// Kubeconfig may start with "~/".
	Kubeconfig, Context, Registry string
}

// Build is added to what .ko.yaml says, for every program.
type Build struct {
	Tags, Ldflags []string
	Env           map[string]string
	// Base, where set, replaces the base image.
	Base string
	// NoShortcuts has every build go through the go command.
	NoShortcuts bool
}

// Forward is a port of this machine's loopback that leads into the cluster.
type Forward struct {
	// Service is in Namespace, or else in the operator's. Where it is empty, Port is the operator's own.
	Service, Namespace string
	Port, Local        int
}

// Operator says what to build and how to run it.
type Operator struct {
	// Main is the folder of the main package.
	Main string
	// Image is the image name by which the operator's container is found in the manifests;
	// empty leaves that to detection.
	Image string
	// Deployment narrows that search to one Deployment.
	Deployment string
	// Mode is empty where the user chose none, since the default depends on the cluster.
	Mode   Mode
	Reload Reload
	// Settings apply in every mode, and Host on top of them in host and debug mode.
	Settings
	Host  Settings
	Debug Debug
	// NoTap has the operator talk to the API server directly.
	NoTap bool
}

// Settings are added to the arguments and environment of the operator's container.
type Settings struct {
	Args []string
	Env  map[string]string
}

// Debug configures Delve.
type Debug struct {
	Port int
	// Dlv is the user's own dlv; empty means the one built in.
	Dlv string
	// SkipGoVersionCheck lets Delve debug a program from a Go release outside its range.
	SkipGoVersionCheck bool
}

// Address is where the operator's debugger listens. It is always on loopback, since Delve has no authentication.
func (d Debug) Address() string { return fmt.Sprint("127.0.0.1:", d.Port) }

// Profile is a set of operator settings that a scenario can ask for.
type Profile struct {
	Settings
	// Values are laid over those of every chart in the manifests.
	Values []Values
}

// Published is a release of the operator that exists as an image, with its manifests.
type Published struct {
	Image     string
	Manifests []Manifest
}

// Image is one more Go program to build and load.
type Image struct {
	Main string
	// Env is the variable in which the operator receives the image's name, and Replaces the name of an
	// image in the manifests whose place it takes. At least one is set.
	Env, Replaces string
}

// Manifest is one source of objects. Exactly one of Kustomize, Files, Helm and Command is set.
type Manifest struct {
	Kustomize string
	// Files is a file, or a folder of YAML and JSON files.
	Files string
	Helm  *Helm
	// Command writes objects to its standard output. Watch holds the globs of its inputs, relative to
	// Project.Dir; where there are none, its inputs are the files and folders that its words name.
	Command, Watch []string
}

// Helm is a chart, and how to render it.
type Helm struct {
	// Chart is a chart's folder or archive.
	Chart string
	// Release is the chart's name where it is empty, and Namespace "default".
	Release, Namespace string
	// Values are laid over the chart's own, in order.
	Values []Values
}

// Values are Helm values: either a File, or a YAML map that was written Inline.
type Values struct {
	File, Inline string
}

// Generator is a command that writes code or manifests.
type Generator struct {
	// Watch holds doublestar globs relative to Project.Dir.
	Watch []string
	// Markers also runs the generator when a "// +marker" comment changes anywhere in the
	// operator's code.
	Markers bool
	Run     []string
}

// Scenarios is one source of e2e scenarios: Go packages, or a named command.
type Scenarios struct {
	Go      string
	Tags    []string
	Name    string
	Command []string
	Labels  []string
	Timeout time.Duration
	Env     map[string]string
	Args    []string
}
