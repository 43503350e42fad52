// Package release turns a project's folder, or another version of it, into a Release: the binaries
// and objects that should run.
package release

import (
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Release is everything that should run. It is never changed once it has been returned.
type Release struct {
	// Version is the git ref or the entry of `versions` that it was made from. It is empty for the code on disk.
	Version string
	// Dir is the project folder that it was made from. An operator on the host runs in that folder.
	Dir string

	// Operators starts with the first operator.
	Operators []Operator
	// Profile is added to the first operator's settings.
	Profile config.Profile
	// Profiles are all those that a scenario may ask for, by name.
	Profiles map[string]config.Profile

	Images []Image
	// Preload names images of the local container engine that the nodes need.
	Preload []string

	Dependencies []Dependency
	Objects      []manifest.Object
	// Charts are the manifests that are Helm charts. Their part of Objects is a preview.
	Charts []*manifest.Chart
	// ProfileObjects and ProfileCharts replace Objects and Charts under each profile that has Helm values.
	ProfileObjects map[string][]manifest.Object
	ProfileCharts  map[string][]*manifest.Chart
	Forward        []config.Forward
	// AllowForeignObjects lets the operator start on an existing cluster that has other people's objects of its kinds.
	AllowForeignObjects bool
}

// Operator is one of the programs that devloop swaps, watches and debugs.
type Operator struct {
	// Settings have the Mode decided.
	Settings config.Operator
	// WaitForDebugger keeps a debugged operator at its entry point until an editor continues it.
	WaitForDebugger bool
	// Program is built for the node if it runs in its pod, and otherwise for this machine.
	Program
	// OnNode is the program as built for the node. It is set only if another container runs that program too.
	OnNode Program
}

// Settings returns each operator's settings.
func (r *Release) Settings() (all []config.Operator) {
	for _, o := range r.Operators {
		all = append(all, o.Settings)
	}
	return all
}

// Names returns the operators' names.
func (r *Release) Names() (names []string) {
	for _, o := range r.Operators {
		names = append(names, o.Settings.Name)
	}
	return names
}

// WithProfile returns a copy that runs under the named profile. An empty name is the default profile.
func (r *Release) WithProfile(name string) *Release {
	changed := *r
	changed.Profile = r.Profiles[name]
	if objects, ok := r.ProfileObjects[name]; ok {
		changed.Objects, changed.Charts = objects, r.ProfileCharts[name]
	}
	return &changed
}

// Image is a program of the project other than an operator, with its entry of `images`.
type Image struct {
	config.Image
	Program
}

// Dependency is one source of objects that must be in the cluster before the operator starts.
type Dependency struct {
	// Name identifies the source, whatever its values and its place in the list.
	Name string
	// Inputs is a digest of what it was rendered from. Objects cannot serve for that, since they may hold random values.
	Inputs  string
	Objects []manifest.Object
	// Charts has the source if that is a Helm chart. Objects are then a preview.
	Charts []*manifest.Chart
}

// Program is a compiled main package.
type Program struct {
	Recipe build.Recipe
	Binary build.Binary
	// Source is a digest of the files that Binary was built from.
	Source string
	// Files holds the SHA-256 of each of those files, by its path. Only a debug build has it.
	Files map[string]string
	// Assets is a digest of everything else in its image: kodata and ko's configuration.
	Assets string
	// Flags are those of KnownFlags that appear in its own source.
	Flags []string
}

// The flags that devloop sets where it has to. The last two are other spellings of FlagMetrics, and the rest are
// those of kubebuilder's scaffold.
const (
	FlagWebhookPort   = "webhook-port"
	FlagProbeAddress  = "health-probe-bind-address"
	FlagMetrics       = "metrics-bind-address"
	FlagMetricsSecure = "metrics-secure"
	FlagMetricsAddr   = "metrics-addr"
	FlagMetricsListen = "metrics-listen-address"
)

// KnownFlags are the flags that devloop looks for in a program's source.
var KnownFlags = []string{FlagWebhookPort, FlagProbeAddress, FlagMetrics, FlagMetricsSecure, FlagMetricsAddr, FlagMetricsListen}
