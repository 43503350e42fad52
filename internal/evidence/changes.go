package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/objdiff"
	"github.com/devloop-k8s/devloop/internal/phrase"
)

// Changes compares a failure's namespaces as they are now with its saved evidence, and returns a line for each object that differs.
func (r Reader) Changes(ctx context.Context, failure api.Record) ([]string, error) {
	path := filepath.Join(failure.Evidence, fileObjects)
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var saved []*unstructured.Unstructured
	for _, document := range strings.Split("\n"+string(content), "\n---\n")[1:] {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document+"\n"), o); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		saved = append(saved, o)
	}
	live := r.Live(ctx, failure.AllNamespaces()...)
	if len(live.Gaps) > 0 {
		return nil, fmt.Errorf("cannot read %s", live.Gaps[0])
	}
	// Where others work too, only the objects that were saved are known to be the test's.
	own := Scope{Namespaces: Scope{Namespaces: failure.AllNamespaces(), Foreign: failure.Foreign}.Own()}
	objects := slices.DeleteFunc(live.Objects, func(o *unstructured.Unstructured) bool {
		return !own.covers(o) && !slices.ContainsFunc(saved, func(was *unstructured.Unstructured) bool { return was.GetUID() == o.GetUID() })
	})
	return live.scope.changes(saved, objects), nil
}

func (sc Scope) changes(saved, live []*unstructured.Unstructured) (lines []string) {
	before, identities := map[string]*unstructured.Unstructured{}, map[types.UID]string{}
	for _, o := range saved {
		// Redaction can make two names equal, or hide a name in only one of the two lists, so match by UID first.
		id := identity(o)
		if before[id] != nil {
			id += " " + string(o.GetUID())
		}
		before[id], identities[o.GetUID()] = o, id
	}
	for _, o := range live {
		id := cmp.Or(identities[o.GetUID()], identity(o))
		was := before[id]
		delete(before, id)
		switch {
		// devloop relabels the Namespace when it keeps it, and Kubernetes may add its default objects late.
		case o.GetKind() == "Namespace", was == nil && kube.InEveryNamespace(o.GetKind(), o.GetName()):
		case was == nil:
			lines = append(lines, "created "+sc.statusLine(o))
		case was.GetUID() != o.GetUID():
			lines = append(lines, "replaced "+sc.statusLine(o))
		case was.GetResourceVersion() != o.GetResourceVersion():
			lines = append(lines, "changed "+sc.title(o)+": "+changedFields(was, o))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		lines = append(lines, "deleted "+sc.title(before[key]))
	}
	return lines
}

func changedFields(from, to *unstructured.Unstructured) string {
	const maxNamed = 4
	var paths []string
	options := objdiff.Options{Skip: []string{"metadata.resourceVersion", "metadata.generation"}}
	for _, field := range objdiff.Compare(from.Object, to.Object, options) {
		paths = append(paths, field.Path)
	}
	return cmp.Or(strings.Join(phrase.Few(paths, maxNamed), ", "), "written to, with no difference that can be shown")
}
