package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Object is one Kubernetes object and where it was written.
type Object struct {
	*unstructured.Unstructured
	// Source is "/abs/file:line" where that is known, else the file, else the kustomization.
	Source string
	// Hook is set for one of a chart's install or upgrade hooks.
	Hook *Hook
}

// Hook says when a chart's hook runs.
type Hook struct {
	// After the operator is running, rather than before the other objects are applied.
	After bool
	// Weight orders the hooks of one moment.
	Weight int
	// InstallOnly runs it once in a cluster, and not again when it changes.
	InstallOnly bool
	// UpgradeOnly leaves it out of the first deployment to a cluster.
	UpgradeOnly bool
	// Fleeting deletes it once all hooks of its moment have succeeded.
	Fleeting bool
}

// Options are the surroundings of a render.
type Options struct {
	// Dir and Env are those of a command.
	Dir string
	Env []string
	// Cluster waits for the cluster, and returns its kubeconfig. Charts ask it for its version, its
	// kinds and its objects. Where it is nil, they are rendered as `helm template` would.
	Cluster func(context.Context) (kubeconfig string, err error)
	// Values are laid over those of every chart.
	Values []config.Values
}

// Rendered is the outcome of a render.
type Rendered struct {
	// Objects are in the order of their sources.
	Objects []Object
	// Files were read or looked for, so some may not exist. They are sorted.
	Files []string
	// Dirs are the folders whose listing matters, each subfolder named separately. They are sorted.
	Dirs []string
	// Globs are further inputs, relative to Options.Dir.
	Globs    []string
	Warnings []string
}

// Render reads the sources in order. On an error the result has no objects, but still has the
// Files and Dirs in which the repair will be made.
func Render(ctx context.Context, sources []config.Manifest, o Options) (Rendered, error) {
	var (
		r    Rendered
		errs []error
	)
	// A failed source does not stop the others, whose files have to stay watched.
	for _, source := range sources {
		switch {
		case source.Kustomize != "":
			errs = append(errs, r.addKustomization(ctx, source.Kustomize))
		case source.Helm != nil:
			errs = append(errs, r.addChart(ctx, *source.Helm, o))
		case source.Command != nil:
			errs = append(errs, r.addCommand(ctx, source, o))
		default:
			errs = append(errs, r.addFiles(ctx, source.Files))
		}
	}
	slices.Sort(r.Files)
	slices.Sort(r.Dirs)
	r.Files, r.Dirs = slices.Compact(r.Files), slices.Compact(r.Dirs)

	err := ctx.Err()
	if err == nil {
		err = errors.Join(errs...)
	}
	if err == nil {
		err = refuseDuplicates(r.Objects)
	}
	if err != nil {
		r.Objects = nil
	}
	return r, err
}

// refuseDuplicates ignores the API version, since every version of a kind names the same object.
// Hooks of different moments may share a name, with each other and with an ordinary object.
func refuseDuplicates(objects []Object) error {
	type identity struct{ group, kind, namespace, name, moment string }
	first := map[identity]string{}
	for _, o := range objects {
		id := identity{o.GroupVersionKind().Group, o.GetKind(), o.GetNamespace(), o.GetName(), ""}
		if h := o.Hook; h != nil {
			id.moment = fmt.Sprint(h.After, h.InstallOnly, h.UpgradeOnly)
		}
		if source, seen := first[id]; seen {
			return fmt.Errorf("%s: %s %q is already defined at %s; remove or rename one of them", o.Source, id.kind, id.name, source)
		}
		first[id] = o.Source
	}
	return nil
}
