// Package deploy brings a cluster in line with a release: it applies the manifests, runs the
// operator in its pod or on the host, and follows its health.
package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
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
	// Images are further programs, by the variable that tells the operator each one's image.
	Images  map[string]Program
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

// The labels and annotations that devloop puts in a cluster.
const (
	// labelCheckout marks what devloop applied, with the checkout's ID.
	labelCheckout = "devloop.dev/checkout"
	// labelRole marks what the operator's own webhooks must never stand in the way of.
	labelRole    = "devloop.dev/role"
	roleOperator = "operator"
	roleRecord   = "record"
	// annotationTemplate tells which pod template, and which configuration, a pod was made from.
	annotationTemplate = "devloop.dev/template"
)

// digest is a short, stable hash of anything that JSON can hold.
func digest[T any](value T) string {
	data, _ := json.Marshal(value)
	return fmt.Sprintf("%.6x", sha256.Sum256(data))
}
