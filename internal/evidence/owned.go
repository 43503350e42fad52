package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/remove"
)

const (
	// TitleOwned is the title of the first section that Owned returns.
	TitleOwned = "Owns"
	// TitlePod starts the title of each container's log.
	TitlePod = "Pod "
	// maxLoggedPods limits the pods whose logs Owned reads.
	maxLoggedPods = 10
)

// Owned returns a tree of the objects that owner owns, directly or through others, with the state of each. The logs of
// the pods among them follow, and the owner's own if it is a pod. All of it is redacted.
func (r Reader) Owned(ctx context.Context, owner *unstructured.Unstructured) ([]Section, error) {
	client, err := r.Connect()
	if err != nil {
		return nil, err
	}
	kinds, err := client.Listables(ctx)
	if err != nil {
		return nil, err
	}
	// An owner with a namespace can own objects only there, and a cluster-scoped one anywhere.
	all, unlisted := remove.List(ctx, client, kinds, owner.GetNamespace(), "")
	s, tree := &Snapshot{logs: map[string]string{}}, ownedBy(owner.GetUID(), all)
	s.scope.Namespaces = nsset.Set{owner.GetNamespace()}
	for _, o := range tree {
		if !slices.Contains(s.scope.Namespaces, o.Namespace) {
			s.scope.Namespaces = append(s.scope.Namespaces, o.Namespace)
		}
	}
	for kind, err := range unlisted {
		s.addGap(kind.String(), err)
	}
	objects := make([]*unstructured.Unstructured, len(tree))
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for i, o := range tree {
		requests.Go(func() (err error) {
			objects[i], err = client.Dynamic.Resource(o.GroupVersionResource).Namespace(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{})
			if err != nil {
				s.addGap(o.String(), err)
			}
			return nil
		})
	}
	_ = requests.Wait()
	note := s.readSomeLogs(ctx, client, append([]*unstructured.Unstructured{owner}, objects...))

	secrets := r.currentSecrets(ctx, slices.DeleteFunc(slices.Clone(s.scope.Namespaces), func(name string) bool { return name == "" })...)
	if secrets.unread != nil {
		return nil, secrets.unread
	}
	lines := []string{secrets.Name(title(owner))}
	for i, o := range tree {
		state := secrets.Name(o.Kind + "/" + o.Name)
		if objects[i] != nil {
			secrets.Object(objects[i])
			state = s.scope.statusLine(objects[i])
		}
		lines = append(lines, o.branch+state)
	}
	if len(tree) == 0 {
		lines = append(lines, "No object names it in its ownerReferences.")
	}
	slices.Sort(s.Gaps)
	for _, gap := range s.Gaps {
		note += "\nCannot read " + secrets.Text(gap)
	}
	sections := []Section{{TitleOwned, strings.Join(lines, "\n") + "\n" + note}}
	for _, file := range slices.Sorted(maps.Keys(s.logs)) {
		sections = append(sections, Section{logTitle(secrets.Name(file)), cmp.Or(secrets.Text(s.logs[file]), "It has logged nothing.")})
	}
	return sections, nil
}

// readSomeLogs reads the logs of the first pods among objects, which may have nil entries. If it leaves some out, note says so.
func (s *Snapshot) readSomeLogs(ctx context.Context, client *kube.Client, objects []*unstructured.Unstructured) (note string) {
	pods := slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o == nil || o.GetKind() != "Pod" })
	var requests errgroup.Group
	for _, o := range pods[:min(len(pods), maxLoggedPods)] {
		if pod, ok := as[corev1.Pod](o, "Pod"); ok {
			requests.Go(func() error { s.readLogs(ctx, client, pod); return nil })
		}
	}
	_ = requests.Wait()
	if len(pods) > maxLoggedPods {
		return fmt.Sprintf("\nOnly the first %d of %d pods have their logs here; use kubectl for the others.", maxLoggedPods, len(pods))
	}
	return ""
}

// node is a row of a tree. branch draws the lines to its left.
type node struct {
	remove.Object
	branch string
}

// ownedBy returns the tree below an owner, depth first. An object with several owners appears once.
func ownedBy(root types.UID, all []remove.Object) (tree []node) {
	slices.SortFunc(all, func(a, b remove.Object) int { return cmp.Compare(a.String(), b.String()) })
	owned, placed := map[types.UID][]remove.Object{}, map[types.UID]bool{root: true}
	for _, o := range all {
		for _, owner := range o.OwnerReferences {
			owned[owner.UID] = append(owned[owner.UID], o)
		}
	}
	var walk func(owner types.UID, margin string)
	walk = func(owner types.UID, margin string) {
		var children []remove.Object
		for _, o := range owned[owner] {
			if !placed[o.UID] {
				placed[o.UID], children = true, append(children, o)
			}
		}
		for i, o := range children {
			branch, below := "├─ ", "│  "
			if i == len(children)-1 {
				branch, below = "└─ ", "   "
			}
			tree = append(tree, node{o, margin + branch})
			walk(o.UID, margin+below)
		}
	}
	walk(root, "")
	return tree
}

// logTitle returns the title of a container's log, given the name of its file.
func logTitle(file string) string {
	return TitlePod + strings.NewReplacer("_", ", container ", ".previous.log", ", before its restart", ".log", "").Replace(file)
}
