package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// retryDelay is the time between two polls, and before a watch that ended is started again.
const retryDelay = 100 * time.Millisecond

// WaitExists waits until obj exists, and fills it in.
func (s *Scenario) WaitExists(obj client.Object) {
	s.t.Helper()
	s.await(obj, "existence", func(u *unstructured.Unstructured) (bool, string) { return u != nil, "" })
}

// WaitFor waits until obj exists and satisfies done, and fills it in. what names the awaited state in a
// timeout's message, such as "three ready replicas".
//
// If done is true at once, and nobody has written obj since the test did, the status may date from before the
// test's write. Unless observedGeneration shows otherwise, WaitFor then lets the operator reconcile the write
// and checks again. It skips that second check after [Connect], and where [Scenario.Settle] does not work.
func WaitFor[T client.Object](s *Scenario, obj T, what string, done func(T) bool) {
	s.t.Helper()
	known := obj.GetResourceVersion()
	w := s.beginWait(obj, what)
	defer w.cancel()
	check := func(u *unstructured.Unstructured) (bool, string) {
		if u == nil {
			return false, ""
		}
		if err := fill(obj, u); err != nil {
			return false, err.Error()
		}
		return done(obj), ""
	}
	u := w.until(check)
	if u.GetResourceVersion() == known && u.GetGeneration() > 1 && u.Object["status"] != nil && statusGeneration(u) != u.GetGeneration() {
		var cannotSettle *cannotSettleError
		if err := s.askToSettle(w.ctx, true); !errors.As(err, &cannotSettle) {
			s.must(w.what+", whose status may be from before the last change", err)
			u = w.until(check)
		}
	}
	w.finish(u)
}

// WaitDeleted waits until obj is gone. If obj has a UID, a new object of the same name counts as gone.
func (s *Scenario) WaitDeleted(obj client.Object) {
	s.t.Helper()
	uid := obj.GetUID()
	s.await(obj.DeepCopyObject().(client.Object), "deletion", func(u *unstructured.Unstructured) (bool, string) {
		switch {
		case u == nil || (uid != "" && u.GetUID() != uid):
			return true, ""
		case u.GetDeletionTimestamp() == nil:
			return false, "nothing has asked for its deletion"
		case len(u.GetFinalizers()) > 0:
			return false, "it is held by the finalizers " + strings.Join(u.GetFinalizers(), ", ")
		}
		return false, "it is terminating"
	})
}

// Eventually calls try until it returns nil. It is for state that a watch cannot see, such as the data in a
// server. A timeout's message has what, and the last error.
func (s *Scenario) Eventually(what string, try func(ctx context.Context) error) {
	s.t.Helper()
	ctx, cancel := s.waitContext()
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return
		}
		// An attempt that the timeout cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !sleep(ctx, retryDelay) {
			s.fatalf("waiting for %s: %v\nlast seen: %v", what, context.Cause(ctx), last)
		}
	}
}

func (s *Scenario) waitContext() (context.Context, context.CancelFunc) {
	limit := s.settings.waitTimeout
	return s.clock.withTimeout(s.ctx, limit, fmt.Errorf("timed out after %s (raise it with e2e.WaitTimeout)", limit))
}

// A predicate checks one state of an object, which is nil while the object does not exist. If it is not done, it
// may say why.
type predicate func(*unstructured.Unstructured) (done bool, why string)

// await waits until obj satisfies check, and fills it in.
func (s *Scenario) await(obj client.Object, what string, check predicate) {
	s.t.Helper()
	w := s.beginWait(obj, what)
	defer w.cancel()
	w.finish(w.until(check))
}

// An objectWait is one wait for an object. All its steps share one timeout.
type objectWait struct {
	s        *Scenario
	obj      client.Object
	name     string
	what     string
	resource dynamic.ResourceInterface
	ctx      context.Context
	cancel   context.CancelFunc
}

func (s *Scenario) beginWait(obj client.Object, what string) *objectWait {
	s.t.Helper()
	kind, name := s.identify(obj)
	w := &objectWait{s: s, obj: obj, name: obj.GetName(), what: fmt.Sprintf("waiting for %s of %s", what, name)}
	mapping, err := s.cluster.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	s.must(w.what, err)
	w.resource = s.cluster.dynamic.Resource(mapping.Resource).Namespace(obj.GetNamespace())
	w.ctx, w.cancel = s.waitContext()
	return w
}

// until passes the object's current state and each later one to check, and returns the first that it accepts.
func (w *objectWait) until(check predicate) *unstructured.Unstructured {
	w.s.t.Helper()
	var (
		last            *unstructured.Unstructured
		seen, lastError = "nothing", ""
	)
	for {
		done, err := observe(w.ctx, w.resource, w.name, func(u *unstructured.Unstructured) (done bool) {
			last, lastError = u, ""
			done, seen = check(u)
			if u == nil {
				seen = "it does not exist"
			}
			return done
		})
		if done {
			return last
		}
		if err != nil && w.ctx.Err() == nil {
			lastError = fmt.Sprintf("\nlast error: %v", err)
		}
		if !sleep(w.ctx, retryDelay) {
			w.s.fatalf("%s: %v%s\nlast seen: %s%s", w.what, context.Cause(w.ctx), lastError, seen, describe(last))
		}
	}
}

// finish copies u into the test's object. A nil u, for an object that does not exist, changes nothing.
func (w *objectWait) finish(u *unstructured.Unstructured) {
	w.s.t.Helper()
	if u != nil {
		w.s.must(w.what, fill(w.obj, u))
	}
}

// observe lists and then watches one object, until see returns true or the watch ends.
func observe(ctx context.Context, resource dynamic.ResourceInterface, name string, see func(*unstructured.Unstructured) bool) (bool, error) {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	list, err := resource.List(ctx, options)
	if err != nil {
		return false, err
	}
	var first *unstructured.Unstructured
	if len(list.Items) > 0 {
		first = &list.Items[0]
	}
	if see(first) {
		return true, nil
	}
	options.ResourceVersion = list.GetResourceVersion()
	watcher, err := resource.Watch(ctx, options)
	if err != nil {
		return false, err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		u, _ := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error {
			return false, apierrors.FromObject(event.Object)
		}
		if event.Type == watch.Deleted {
			u = nil
		}
		if see(u) {
			return true, nil
		}
	}
	return false, nil
}

// describe renders an object for a failure's message, starting on a new line.
func describe(u *unstructured.Unstructured) string {
	if u == nil {
		return ""
	}
	u = u.DeepCopy()
	u.SetManagedFields(nil)
	redact(u)
	text, err := yaml.Marshal(u.Object)
	if err != nil {
		return "\n" + err.Error()
	}
	return "\n" + strings.TrimSpace(string(text))
}
