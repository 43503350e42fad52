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
	Profiles map[string]Profile
	// Versions are published releases that scenarios can switch to, by name.
	Versions  map[string]Published
	Prepare   [][]string
	Images    []Image
	Manifests []Manifest
	Generate  []Generator
	Scenarios []Scenarios
	Keep      Keep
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
}

// Operator says what to build and how to run it.
type Operator struct {
	// Main is the folder of the main package.
	Main string
	// Image is the image name by which the operator's container is found in the manifests;
	// empty leaves that to detection.
	Image string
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
type Profile = Settings

// Published is a release of the operator that exists as an image, with its manifests.
type Published struct {
	Image     string
	Manifests []Manifest
}

// Image is one more Go program to build and load.
type Image struct {
	Main string
	// Env is the variable in which the operator receives the image's name.
	Env string
}

// Manifest is one source of objects. Exactly one field is set.
type Manifest struct {
	Kustomize string
	// Files is a file, or a folder of YAML and JSON files.
	Files string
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
