package e2e

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// replayLimit bounds the watch that replays an object's earlier versions, which the API server normally sends at
// once.
const replayLimit = 5 * time.Second

// WaitCondition waits until obj has a condition with this type and status, and fills obj in. A
// condition does not count while its observedGeneration, or failing that the status's, is behind
// the object's generation.
//
// If neither has an observedGeneration and the object's generation is above 1, the condition may date from
// before the last change. WaitCondition then lets the operator reconcile that change, as [Scenario.Settle] does,
// and checks the condition again. If devloop cannot tell when the operator is done, or after [Connect], the test
// fails, unless the condition was seen to appear after the change. So a condition that holds only for a moment
// needs an observedGeneration.
//
// A change of labels or annotations does not raise the generation. Call [Scenario.Settle] after one.
func (s *Scenario) WaitCondition(obj client.Object, conditionType string, status metav1.ConditionStatus) {
	s.t.Helper()
	wanted := condition{conditionType, status}
	w := s.beginWait(obj, wanted.String())
	defer w.cancel()
	// lastWithout is the latest state that was seen without the condition. reconciled is a state that the
	// operator is known to have reconciled.
	var lastWithout, reconciled *unstructured.Unstructured
	from := obj.GetResourceVersion()
	if content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj); err == nil {
		if own := (&unstructured.Unstructured{Object: content}); !isMetadataOnly(obj) && wanted.mismatch(own) != "" {
			lastWithout = own
		}
	}
	for {
		u := w.until(func(u *unstructured.Unstructured) (bool, string) {
			if u == nil {
				return false, ""
			}
			why := wanted.mismatch(u)
			if why != "" {
				lastWithout = u
			}
			return why == "", why
		})
		if wanted.isCurrent(u) || sameGeneration(u, reconciled) {
			w.finish(u)
			return
		}
		appeared := sameGeneration(u, lastWithout) || wanted.appeared(w.ctx, w.resource, from, u)
		s.must(w.what+", which has no observedGeneration and so may be from before the last change", s.awaitReconcile(w.ctx, appeared))
		reconciled = u
	}
}

// awaitReconcile returns once the operator has reconciled an object's current generation. appeared says that the
// operator has set the condition in this generation. Its retries are then not awaited, because a reconcile that
// reports a failure in a condition is often retried for ever.
func (s *Scenario) awaitReconcile(ctx context.Context, appeared bool) error {
	err := s.askToSettle(ctx, appeared)
	var cannotSettle *cannotSettleError
	switch {
	case !errors.As(err, &cannotSettle):
		return err
	case appeared:
		return nil
	case !cannotSettle.untapped:
		return fmt.Errorf("%w; or set the condition's observedGeneration", err)
	case s.settings.quiet <= 0:
		return fmt.Errorf("the operator cannot be watched (%w); or set the condition's observedGeneration; "+
			"or pass the option e2e.QuietPeriod(d), with a time d in which the operator deals with any change", err)
	}
	quiet, cancel := s.clock.withTimeout(ctx, s.settings.quiet, nil)
	defer cancel()
	<-quiet.Done()
	return context.Cause(ctx)
}

func isMetadataOnly(obj client.Object) bool {
	_, only := obj.(*metav1.PartialObjectMetadata)
	return only
}

func sameGeneration(a, b *unstructured.Unstructured) bool {
	return a != nil && b != nil && a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

// A condition is one that a test waits for.
type condition struct {
	kind   string
	status metav1.ConditionStatus
}

func (c condition) String() string { return fmt.Sprintf("%s=%s", c.kind, c.status) }

// find returns u's condition of this type, and the generation that it describes, or 0 if u does not say.
func (c condition) find(u *unstructured.Unstructured) (found map[string]any, observed int64) {
	conditions, _, _ := unstructured.NestedSlice(u.Object, "status", "conditions")
	for _, item := range conditions {
		if fields, _ := item.(map[string]any); fields["type"] == c.kind {
			observed, _, _ = unstructured.NestedInt64(fields, "observedGeneration")
			if observed == 0 {
				observed = statusGeneration(u)
			}
			return fields, observed
		}
	}
	return nil, 0
}

func statusGeneration(u *unstructured.Unstructured) int64 {
	observed, _, _ := unstructured.NestedInt64(u.Object, "status", "observedGeneration")
	return observed
}

// mismatch says why u does not have the condition, or returns "" if it does.
func (c condition) mismatch(u *unstructured.Unstructured) string {
	found, observed := c.find(u)
	switch {
	case found == nil:
		return "it has no condition " + c.kind
	case observed != 0 && observed < u.GetGeneration():
		return fmt.Sprintf("%s=%v, but for generation %d of %d", c.kind, found["status"], observed, u.GetGeneration())
	case found["status"] == string(c.status):
		return ""
	}
	mismatch := fmt.Sprintf("%s=%v", c.kind, found["status"])
	for _, field := range []string{"reason", "message"} {
		if text, _ := found[field].(string); text != "" {
			mismatch += ": " + text
		}
	}
	return mismatch
}

// isCurrent reports whether u's own fields show that the condition describes u's current generation.
func (c condition) isCurrent(u *unstructured.Unstructured) bool {
	_, observed := c.find(u)
	return u.GetGeneration() <= 1 || observed == u.GetGeneration()
}

// appeared reports whether the condition was set during the object's current generation: whether a version
// between the resource version from and now has that generation and lacks the condition. It returns false if the
// API server no longer has those versions.
func (c condition) appeared(ctx context.Context, resource dynamic.ResourceInterface, from string, now *unstructured.Unstructured) bool {
	if from == "" || from == now.GetResourceVersion() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, replayLimit)
	defer cancel()
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", now.GetName()).String(), ResourceVersion: from}
	watcher, err := resource.Watch(ctx, options)
	if err != nil {
		return false
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		u, _ := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || u.GetResourceVersion() == now.GetResourceVersion() {
			return false
		}
		if sameGeneration(u, now) && c.mismatch(u) != "" {
			return true
		}
	}
	return false
}
