// Package config loads a project's settings from .devloop.yaml, and detects those that the file leaves out.
package config

import "fmt"

// Names of the files and the folder that devloop keeps at a project's root.
const (
	FileName      = ".devloop.yaml"
	LocalFileName = ".devloop.local.yaml"
	StateDirName  = ".devloop"
)

// Project is a complete configuration: the files are merged, missing settings are detected, and
// every path is absolute. A field is decoded from the key of the same name in lower case, unless a
// tag says otherwise. The function resolve fills the fields that are tagged "-" or negated.
type Project struct {
	// Root is the real path of the folder that holds .devloop.yaml, or of the Go module.
	Root string
	// ID is a short hash of Root, which distinguishes this checkout from others.
	ID string
	// Dir is the folder of the operator's module. Commands run there, and paths in the files are relative to it.
	Dir string `yaml:"-"`

	Cluster  Cluster
	Operator Operator
	// Operators are the further ones, as the files give them; AllOperators adds their defaults. If it is nil, they are
	// detected in the rendered manifests.
	Operators []Operator
	Build     Build
	Profiles  map[string]Profile
	// Versions are published releases that scenarios can switch to, by name.
	Versions map[string]Published
	Prepare  [][]string
	Images   []Image
	// Dependencies are applied, and must become ready, before the operator's own Manifests.
	Dependencies []Manifest
	Manifests    []Manifest
	Forward      []Forward
	Generate     []Generator
	Scenarios    []Scenarios
	Keep         Keep

	// Exported says that Root is a copy of a commit that devloop made, not a git work tree.
	Exported bool
	// Testing is copied from Overrides.Testing.
	Testing bool
}

// Keep limits how many namespaces of failed scenarios stay in the cluster.
type Keep struct {
	// Max is the number of namespaces to keep. Those of the latest run are kept even if there are more.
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

// Spelled returns the mode as it follows `devloop mode`. pod says that debug mode runs in the operator's pod.
func (m Mode) Spelled(pod bool) string {
	if pod {
		return string(m) + " --pod"
	}
	return string(m)
}

// Reload is how a new build gets into the operator's pod.
type Reload string

// The ways to reload.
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
	KindConfig string `yaml:"kindConfig"`
	// Preload names images to copy from the local container engine to the nodes.
	Preload []string
	// Kubeconfig and Context name an existing cluster, and Registry is where its images are pushed.
	// Kubeconfig may start with "~/".
	Kubeconfig, Context, Registry string
	// AllowForeignObjects lets the operator start on an existing cluster although its CRDs have
	// objects that devloop did not make.
	AllowForeignObjects bool `yaml:"allowForeignObjects"`
}

// Build holds build settings that are added to those of .ko.yaml, for every program.
type Build struct {
	Tags, Ldflags []string
	Env           map[string]string
	// Base, where set, replaces the base image.
	Base string
	// NoShortcuts makes every build run the go command, instead of calling the compiler directly and patching the binary.
	NoShortcuts bool
}

// Forward is a port-forward from a local loopback port into the cluster.
type Forward struct {
	// Service is looked up in Namespace, or else in the operator's namespace. If Service is empty, Port is a port of
	// the operator itself.
	Service, Namespace string
	Port, Local        int
}

// Operator says what to build and how to run it.
type Operator struct {
	// Name is FirstOperator for the key `operator`.
	Name string
	// Origin is the file and the line of an entry of `operators`.
	Origin string `yaml:"-"`
	// Main is the folder of the main package.
	Main string
	// Image is the image name by which the operator's container is found in the manifests;
	// empty leaves that to detection.
	Image string
	// Deployment narrows that search to one Deployment.
	Deployment string
	// Mode is empty where the user chose none, since the default depends on the cluster.
	Mode Mode
	// DebugInPod is set, by --pod, only in debug mode.
	DebugInPod bool `yaml:"-"`
	Reload     Reload
	// Settings apply in every mode. Host is added to them while the operator runs on this machine.
	Settings `yaml:",inline"`
	Host     Settings
	Debug    Debug
	// NoTap connects the operator to the API server directly, not through the tap, devloop's proxy.
	NoTap bool
	// Variant is what a test run asks of the build. Debug mode adds Debug to it.
	Variant Variant `yaml:"-"`
}

// InPod reports whether the operator's process runs in its pod, rather than on this machine.
func (o Operator) InPod() bool { return o.Mode == ModePod || o.DebugInPod }

// Swaps reports whether a new build replaces only the process in the operator's pod. Under the debugger or the race
// detector it always does, since a pod for each build would keep its probes and limits.
func (o Operator) Swaps() bool { return o.Reload == ReloadSwap || o.DebugInPod || o.Variant.Race }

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
	SkipGoVersionCheck bool `yaml:"skipGoVersionCheck"`
}

// Address is where the operator's debugger listens. It is always on loopback, since Delve has no authentication.
func (d Debug) Address() string { return fmt.Sprint("127.0.0.1:", d.Port) }

// Profile is a set of operator settings that a scenario can ask for.
type Profile struct {
	Settings `yaml:",inline"`
	// Values override the Helm values of every chart in the manifests.
	Values []Values `yaml:"-"`
}

// Published is a release of the operator that exists as an image, with its manifests.
type Published struct {
	Image     string
	Manifests []Manifest
}

// Image is one more Go program to build and load.
type Image struct {
	Main string
	// Env is the variable in which the operator receives the image's name. Env or Replaces is set.
	Env string
	// Replaces names an image in the manifests that this image is used instead of.
	Replaces string `yaml:"image"`
}

// Manifest is one source of objects. Exactly one of Kustomize, Files, Helm and Command is set.
type Manifest struct {
	Kustomize string
	// Files is a file, or a folder of YAML and JSON files.
	Files string
	Helm  *Helm
	// Command writes objects to its standard output. Watch holds the globs of its inputs, relative to Project.Dir.
	// Without Watch, its inputs are the files and folders that its arguments name.
	Command, Watch []string
}

// Helm is a chart, and how to render it.
type Helm struct {
	// Chart is a chart's folder or archive.
	Chart string
	// Release defaults to the chart's name, and Namespace to "default".
	Release, Namespace string
	// Values override the chart's own values, in order.
	Values []Values `yaml:"-"`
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
	// Detected says that devloop found the generator, now or in `devloop init`. A detected generator does not run
	// while its inputs match the git commit: the committed output is used.
	Detected bool `yaml:"committed"`
}
