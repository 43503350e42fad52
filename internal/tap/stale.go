package tap

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientretry "k8s.io/client-go/util/retry"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// longestHiding ends the wait for a next reconcile, since the present one may itself be waiting for the cache.
	longestHiding = 3 * time.Second
	// idleFor is how long the operator must leave a namespace alone before no further reconcile is expected there.
	idleFor = 200 * time.Millisecond
	// touchedPerResource limits the objects that are touched in order to bring on a reconcile.
	touchedPerResource = 5
	// touchManager is the field manager whose entry touch adds or removes.
	touchManager = "devloop-sweep"
	// clockSlack allows for a cluster whose clock is behind this machine's.
	clockSlack = 5 * time.Second
)

// hiding keeps one write from the operator's cache. It holds back the events of the write's resource in every namespace,
// because a real watch may be late but never changes its order.
type hiding struct {
	tap        *Tap
	connection *connection
	resource   wire.Target
	// namespaces and since say which objects are the client's. writers are the reconciles that may have made the write.
	namespaces nsset.Set
	since      time.Time
	writers    []reconcileKey
}

// hideFromCache begins a hiding for a write that has not been sent yet. It ends by itself.
func hideFromCache(t *Tap, c *connection, w Write, scope func() (nsset.Set, time.Time)) {
	h := &hiding{tap: t, connection: c, resource: wire.Target{Group: w.Group, Resource: w.Resource}}
	h.namespaces, h.since = scope()
	h.writers = t.recorder.runningIn(h.namespaces)
	h.hold(true)
	go h.run()
}

// run ends the hiding once the next reconcile has run. If none comes by itself, it touches the client's other objects, as
// anyone might at that moment.
func (h *hiding) run() {
	defer h.hold(false)
	ctx, cancel := context.WithTimeout(h.connection.ctx, longestHiding)
	defer cancel()
	v, reconciled := h.awaitReconcile(ctx)
	if reconciled {
		return
	}
	for _, watch := range v.Watches {
		if watch.Group != h.resource.Group || watch.Resource != h.resource.Resource {
			touchWatched(ctx, h.connection.Kube, watch, h.namespaces, h.since)
		}
	}
	h.awaitReconcile(ctx)
}

func (h *hiding) hold(on bool) {
	t, c := h.tap, h.connection
	t.mu.Lock()
	t.hidings = slices.DeleteFunc(t.hidings, func(other *hiding) bool { return other == h })
	if on {
		t.hidings = append(t.hidings, h)
	}
	t.mu.Unlock()
	// If the supervisor cannot be told, drop the connection: the supervisor then disarms itself.
	if t.rearm(c.ctx, c) != nil {
		c.drop()
	}
}

// awaitReconcile waits until each writer has been followed by a whole further reconcile of its object. It gives up when
// ctx ends, or once the operator is idle in the namespaces, which is all that it can tell of one that reports no reconciles.
func (h *hiding) awaitReconcile(ctx context.Context) (last snapshot, reconciled bool) {
	for active := time.Now(); time.Since(active) < idleFor && sleep.For(ctx, pollInterval) == nil; {
		v, err := h.tap.snapshot(ctx, h.namespaces...)
		if err != nil {
			break
		} else if len(h.writers) > 0 && h.tap.recorder.followed(h.writers) {
			return v, true
		} else if v.Busy > 0 || v.Activity != last.Activity || len(h.tap.recorder.runningIn(h.namespaces)) > 0 {
			active = time.Now()
		}
		last = v
	}
	return last, false
}

// runningIn returns the reconciles in progress of objects that are in the namespaces, or cluster-scoped.
func (h *recorder) runningIn(namespaces nsset.Set) []reconcileKey {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(h.running)), func(key reconcileKey) bool {
		return key.Namespace != "" && !slices.Contains(namespaces, key.Namespace)
	})
}

// followed reports whether, for each of some reconciles, a later one of the same object has ended.
func (h *recorder) followed(earlier []reconcileKey) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !slices.ContainsFunc(earlier, func(key reconcileKey) bool {
		for _, r := range slices.Backward(h.Reconciles) {
			if next := keyOf(r.Reconcile); next.Request == key.Request && (next.began <= key.began || !r.Ended.IsZero()) {
				return next.began <= key.began
			}
		}
		return true
	})
}

// BringOnReconciles touches the objects that the operators watch, and that were made in the namespaces since a time.
func (s *Set) BringOnReconciles(ctx context.Context, namespaces nsset.Set, since time.Time) {
	for _, t := range s.all() {
		// An operator that cannot be asked has no watches.
		v, _ := t.snapshot(ctx)
		for _, watch := range v.Watches {
			touchWatched(ctx, v.connection.Kube, watch, namespaces, since)
		}
	}
}

// touchWatched touches the oldest objects of a watch that were made since a time, and are in the namespaces or named
// after one. An object that cannot be touched only brings on no reconcile, so errors are ignored.
func touchWatched(ctx context.Context, cluster *kube.Client, w wire.Watch, namespaces nsset.Set, since time.Time) {
	resource := schema.GroupVersionResource{Group: w.Group, Version: w.Version, Resource: w.Resource}
	namespaced, err := cluster.Namespaced(resource)
	if err != nil || (Write{Target: w.Target}).Bookkeeping() {
		return
	}
	places := []string(namespaces)
	if !namespaced {
		places = []string{metav1.NamespaceAll}
	}
	var objects []metav1.PartialObjectMetadata
	for _, namespace := range places {
		found, err := cluster.Metadata.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: w.Labels, FieldSelector: w.Fields})
		if err == nil {
			objects = append(objects, found.Items...)
		}
	}
	objects = slices.DeleteFunc(objects, func(o metav1.PartialObjectMetadata) bool {
		return o.CreationTimestamp.Time.Before(since.Add(-clockSlack)) || !namespaced && !namespaces.NamedBy(o.Name)
	})
	slices.SortStableFunc(objects, func(a, b metav1.PartialObjectMetadata) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	for _, o := range objects[:min(len(objects), touchedPerResource)] {
		target := w.Target
		target.Namespace, target.Name = o.Namespace, o.Name
		_ = touch(ctx, cluster, target)
	}
}

// touch gives an object a new resource version, and so its watchers an event. It changes only the record of field managers,
// because a label or an annotation could change a generation, or be copied to other objects.
func touch(ctx context.Context, cluster *kube.Client, target wire.Target) error {
	resource := schema.GroupVersionResource{Group: target.Group, Version: target.Version, Resource: target.Resource}
	objects := cluster.Metadata.Resource(resource).Namespace(target.Namespace)
	return clientretry.RetryOnConflict(clientretry.DefaultRetry, func() error {
		object, err := objects.Get(ctx, target.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		managers := slices.DeleteFunc(slices.Clone(object.ManagedFields), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == touchManager })
		if len(managers) == len(object.ManagedFields) {
			managers = append(managers, metav1.ManagedFieldsEntry{
				Manager: touchManager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: resource.GroupVersion().String(),
				FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{"f:devloop.dev/touched":{}}}}`),
			})
		} else if len(managers) == 0 {
			// An empty list would mean no change. One empty entry clears the record.
			managers = make([]metav1.ManagedFieldsEntry, 1)
		}
		patch, err := json.Marshal(struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
		}{metav1.ObjectMeta{ResourceVersion: object.ResourceVersion, ManagedFields: managers}})
		if err == nil {
			_, err = objects.Patch(ctx, target.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
}
