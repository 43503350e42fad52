// Package deploy brings a cluster in line with a release: it applies the manifests, runs the
// operator in its pod or on the host, and follows its health.
package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Release is everything that should run. It is never changed once made.
type Release struct {
	// Settings are the operator's. Their Mode is set.
	Settings config.Operator
	// Profile is added to them.
	Profile config.Profile
	// WaitForDebugger keeps a debugged operator at its entry point until someone attaches.
	WaitForDebugger bool
	// Operator is built for the node in pod mode, and for this machine otherwise.
	Operator Program
	Images   []Image
	// Preload names images of the local engine that the nodes need.
	Preload      []string
	Dependencies []Dependency
	Objects      []manifest.Object
	// ProfileObjects take the place of Objects under the profiles that have Helm values.
	ProfileObjects map[string][]manifest.Object
	Forward        []config.Forward
	// Version names another version than the one on disk.
	Version string
}

// Image is a further program, and where its image is named.
type Image struct {
	config.Image
	Program
}

// Dependency is one source of objects that the operator needs in place.
type Dependency struct {
	// Name tells it from the others, whatever their order and values.
	Name string
	// Inputs is a digest of what it was rendered from. Its objects may differ at every render.
	Inputs  string
	Objects []manifest.Object
}

// Program is a compiled main package.
type Program struct {
	Recipe build.Recipe
	Binary build.Binary
	// Assets is a digest of whatever else goes into its image: kodata and ko's configuration.
	Assets string
	// Flags are those of KnownFlags that its own source names.
	Flags []string
}

// The annotations that devloop puts in a cluster.
const (
	// annotationVersion marks a CRD of another version than the one on disk, and annotationKept
	// lists the versions that a CRD has only because objects may be stored in them.
	annotationVersion = kube.LabelPrefix + "version"
	annotationKept    = kube.LabelPrefix + "kept-versions"
	// annotationTemplate tells which pod template, and which configuration, a pod was made from.
	annotationTemplate = kube.LabelPrefix + "template"
)

// digest is a short, stable hash of anything that JSON can hold.
func digest[T any](value T) string {
	data, _ := json.Marshal(value)
	return fmt.Sprintf("%.6x", sha256.Sum256(data))
}
