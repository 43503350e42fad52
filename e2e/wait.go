package e2e

import (
	"context"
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

// retryDelay separates the attempts at whatever cannot be watched.
const retryDelay = 100 * time.Millisecond

// WaitCondition waits until obj has a condition with this type and status, and fills obj in. A
// condition does not count while its observedGeneration, or failing that the status's, is behind
// the object's generation.
func (s *Scenario) WaitCondition(obj client.Object, conditionType string, status metav1.ConditionStatus) {
	s.t.Helper()
	s.await(obj, fmt.Sprintf("%s=%s", conditionType, status), func(u *unstructured.Unstructured) (bool, string) {
		if u == nil {
			return false, ""
		}
		lacks := conditionGap(u, conditionType, status)
		return lacks == "", lacks
	})
}

// WaitExists waits until obj exists, and fills it in.
func (s *Scenario) WaitExists(obj client.Object) {
	s.t.Helper()
	s.await(obj, "existence", func(u *unstructured.Unstructured) (bool, string) { return u != nil, "" })
}

// WaitFor waits until obj exists and satisfies done, and fills it in. A timeout's message has what,
// such as "three ready replicas", as the thing awaited.
func WaitFor[T client.Object](s *Scenario, obj T, what string, done func(T) bool) {
	s.t.Helper()
	s.await(obj, what, func(u *unstructured.Unstructured) (bool, string) {
		if u == nil {
			return false, ""
		}
		if err := fill(obj, u); err != nil {
			return false, err.Error()
		}
		return done(obj), ""
	})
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

// Eventually calls try until it returns nil. It is for what no watch can see, such as the data in
// a server. A timeout's message has what, and the last error.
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

// await shows judge each state of obj, nil while it does not exist, until judge is content. Where
// it is not, it may say what is lacking.
func (s *Scenario) await(obj client.Object, what string, judge func(*unstructured.Unstructured) (done bool, lacks string)) {
	s.t.Helper()
	kind, name := s.identify(obj)
	what = fmt.Sprintf("waiting for %s of %s", what, name)
	mapping, err := s.cluster.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	s.must(what, err)
	resource, objectName := s.cluster.dynamic.Resource(mapping.Resource).Namespace(obj.GetNamespace()), obj.GetName()

	ctx, cancel := s.waitContext()
	defer cancel()
	var (
		last          *unstructured.Unstructured
		seen, trouble = "nothing", ""
	)
	for {
		done, err := observe(ctx, resource, objectName, func(u *unstructured.Unstructured) (done bool) {
			last, trouble = u, ""
			if done, seen = judge(u); u == nil {
				seen = "it does not exist"
			}
			return done
		})
		if done {
			if last != nil {
				s.must(what, fill(obj, last))
			}
			return
		}
		if err != nil && ctx.Err() == nil {
			trouble = fmt.Sprintf("\nlast error: %v", err)
		}
		if !sleep(ctx, retryDelay) {
			s.fatalf("%s: %v%s\nlast seen: %s%s", what, context.Cause(ctx), trouble, seen, describe(last))
		}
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

// conditionGap says how u falls short of the condition, or returns "".
func conditionGap(u *unstructured.Unstructured, conditionType string, status metav1.ConditionStatus) string {
	conditions, _, _ := unstructured.NestedSlice(u.Object, "status", "conditions")
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		if condition["type"] != conditionType {
			continue
		}
		observed, _, _ := unstructured.NestedInt64(condition, "observedGeneration")
		if observed == 0 {
			observed, _, _ = unstructured.NestedInt64(u.Object, "status", "observedGeneration")
		}
		if observed != 0 && observed < u.GetGeneration() {
			return fmt.Sprintf("%s=%v, but for generation %d of %d", conditionType, condition["status"], observed, u.GetGeneration())
		}
		if condition["status"] == string(status) {
			return ""
		}
		gap := fmt.Sprintf("%s=%v", conditionType, condition["status"])
		for _, field := range []string{"reason", "message"} {
			if text, _ := condition[field].(string); text != "" {
				gap += ": " + text
			}
		}
		return gap
	}
	return "it has no condition " + conditionType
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
