package envtest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/tap"
)

var events = corev1.SchemeGroupVersion.WithResource("events")

type objectKey struct {
	schema.GroupResource
	namespace, name string
}

// object is one that a test or its manager has written. Its content is replaced, and never changed.
type object struct {
	resource schema.GroupVersionResource
	content  *unstructured.Unstructured
	// written is the time of the latest write.
	written time.Time
	deleted bool
}

// objects records what has been written to one API server. Its only clients are the test's, so that is everything
// but its built-in objects. It is safe for concurrent use.
type objects struct {
	secrets *evidence.Secrets

	mu    sync.Mutex
	byKey map[objectKey]object
}

// wrote records a write and its response.
func (o *objects) wrote(w tap.Write, response *unstructured.Unstructured) {
	o.secrets.Learn(response)
	resource := schema.GroupVersionResource{Group: w.Group, Version: w.Version, Resource: w.Resource}
	// CRDs are large, and are the same in every test.
	if !w.Effective || resource.GroupResource() == kube.CRDs.GroupResource() {
		return
	} else if w.Group == "events.k8s.io" {
		resource = events
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	key := objectKey{resource.GroupResource(), w.Namespace, w.Name}
	entry := o.byKey[key]
	// Other responses are a Status, a Scale, or only the metadata.
	if response.GetUID() != "" && (w.Subresource == "" || w.Subresource == "status") && response.GetKind() != "PartialObjectMetadata" {
		response.SetManagedFields(nil)
		entry.resource, entry.content = resource, response
	}
	if entry.content != nil {
		entry.written = w.Time
		o.byKey[key] = entry
	}
}

// state is what had been written to an API server at one time.
type state struct {
	at      time.Time
	objects []object
	gaps    []string
}

// read asks the API server for each object, since a response does not always show what a write did. An object that has
// gone, or cannot be read, stays as the tap last saw it.
func (o *objects) read(ctx context.Context, client *kube.Client) state {
	byResource := map[schema.GroupVersionResource][]object{}
	o.mu.Lock()
	for _, entry := range o.byKey {
		byResource[entry.resource] = append(byResource[entry.resource], entry)
	}
	o.mu.Unlock()
	resources := slices.Collect(maps.Keys(byResource))
	errs := make([]error, len(resources))
	var requests sync.WaitGroup
	for i, resource := range resources {
		requests.Go(func() { errs[i] = refresh(ctx, client, resource, byResource[resource]) })
	}
	requests.Wait()
	s := state{at: time.Now()}
	for i, resource := range resources {
		s.objects = append(s.objects, byResource[resource]...)
		if errs[i] != nil {
			s.gaps = append(s.gaps, fmt.Sprintf("%s, which are saved as they were last written: %v", resource.GroupResource(), errs[i]))
		}
	}
	return s
}

// refresh brings the entries of one resource up to date.
func refresh(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, entries []object) error {
	list, err := client.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		// The CRD has been deleted.
		list = &unstructured.UnstructuredList{}
	} else if err != nil {
		return err
	}
	live := map[types.UID]*unstructured.Unstructured{}
	for i, item := range list.Items {
		live[item.GetUID()] = &list.Items[i]
	}
	for i, entry := range entries {
		now := live[entry.content.GetUID()]
		entries[i].content, entries[i].deleted = cmp.Or(now, entry.content), now == nil
	}
	return nil
}

// snapshotSince returns the evidence of a scenario that began at since. The objects that were written during it come
// first. Of those from before, it leaves out the events, and what no longer existed when it began.
func snapshotSince(states []state, since time.Time) *evidence.Snapshot {
	var during, before []*unstructured.Unstructured
	var gaps []string
	deleted := map[types.UID]bool{}
	for _, s := range states {
		if s.at.Before(since) {
			continue
		}
		gaps = append(gaps, s.gaps...)
		for _, o := range s.objects {
			deleted[o.content.GetUID()] = o.deleted
			if !o.written.Before(since) {
				during = append(during, o.content)
			} else if !o.deleted && o.resource != events {
				before = append(before, o.content)
			}
		}
	}
	byName := func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetKind(), b.GetKind()), cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	}
	slices.SortFunc(during, byName)
	slices.SortFunc(before, byName)
	slices.Sort(gaps)
	return evidence.SnapshotOf(append(during, before...), deleted, gaps)
}
