// Package manifest turns a project's YAML files, kustomizations and Helm charts into Kubernetes objects, and
// patches the operator's Deployment to run under devloop. It works in memory, and never writes the user's files.
package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Object is one Kubernetes object and where it was written.
type Object struct {
	*unstructured.Unstructured
	// Source names the object's origin in errors: "/abs/file:line" for a plain manifest, and otherwise a file, a
	// template or a command.
	Source string
	// Release is the ID of the Chart whose templates gave the object, if any did.
	Release string
	// Hook is set for a chart's hook, which is applied only when Helm says so.
	Hook bool
}

// Options holds what Render needs besides the sources.
type Options struct {
	// Dir and Env are the working directory and the environment of a source that is a command.
	Dir string
	Env []string
	// Cluster waits for the cluster, and returns the path of its kubeconfig. Charts use the cluster for .Capabilities
	// and lookup. If Cluster is nil, charts are rendered as by `helm template`.
	Cluster func(context.Context) (kubeconfig string, err error)
	// Incomplete is set if dependencies may yet add to the cluster. A chart's `fail` and `required` then take effect only
	// when it is deployed, since they may ask for one of those.
	Incomplete bool
	// Values override the Helm values of every chart.
	Values []config.Values
}

// Rendered holds the objects that Render produced, and the inputs to watch for changes.
type Rendered struct {
	// Objects are in the order of their sources.
	Objects []Object
	// Charts are the sources that are Helm charts. Their part of Objects is a preview.
	Charts []*Chart
	// Files were read or looked for, so some may not exist. They are sorted.
	Files []string
	// Dirs are the folders in which a new or deleted file would change the result. Each subfolder is listed
	// separately. They are sorted.
	Dirs []string
	// Globs are further inputs, relative to Options.Dir.
	Globs    []string
	Warnings []string
}

// Render reads the sources in order. After an error the result has no objects, but still has its Files and Dirs,
// so that the caller can watch them for a fix.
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

	err := cmp.Or(ctx.Err(), errors.Join(errs...))
	if err == nil {
		err = r.dropRedefined()
	}
	if err != nil {
		r.Objects, r.Charts = nil, nil
	}
	return r, err
}

// untilCancelled returns the result of f, or ctx's error as soon as ctx ends. f then finishes in its own goroutine.
func untilCancelled[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Redefinition is an object that is defined again.
type Redefinition struct{ earlier, later Object }

// KeepLast keeps only the last definition of each object, which is what `kubectl apply` and `helm upgrade` leave. It
// ignores the API version, since every version of a kind names the same object. Hooks may share a name with any object.
func KeepLast(objects []Object) (kept []Object, redefined []Redefinition) {
	type identity struct{ group, kind, namespace, name string }
	place := map[identity]int{}
	for _, o := range objects {
		id := identity{o.GroupVersionKind().Group, o.GetKind(), o.GetNamespace(), o.GetName()}
		switch at, seen := place[id]; {
		case o.Hook:
			kept = append(kept, o)
		case seen:
			redefined = append(redefined, Redefinition{kept[at], o})
			kept[at] = o
		default:
			place[id], kept = len(kept), append(kept, o)
		}
	}
	return kept, redefined
}

// dropRedefined calls KeepLast, and warns of the definitions that differ. Like Helm, it refuses an object of a chart that
// another source defines too.
func (r *Rendered) dropRedefined() error {
	kept, redefined := KeepLast(r.Objects)
	for _, pair := range redefined {
		switch earlier, o := pair.earlier, pair.later; {
		case o.GetKind() == "Namespace":
			// Sources that can be applied on their own often each have the Namespace.
		case o.Release != "" || earlier.Release != "":
			return fmt.Errorf("%s: %s %q is already defined at %s; remove or rename one of them", o.Source, o.GetKind(), o.GetName(), earlier.Source)
		case !equality.Semantic.DeepEqual(o.Object, earlier.Object):
			r.Warnings = append(r.Warnings, fmt.Sprintf("%s: %s %q replaces the one at %s", o.Source, o.GetKind(), o.GetName(), earlier.Source))
		}
	}
	r.Objects = kept
	return nil
}
