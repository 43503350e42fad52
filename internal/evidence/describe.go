package evidence

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// as converts an object of the core group, if it is of the given kind.
func as[Object any](o *unstructured.Unstructured, kind string) (*Object, bool) {
	if o.GetAPIVersion() != "v1" || o.GetKind() != kind {
		return nil, false
	}
	typed := new(Object)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, typed) == nil
}

// title returns Kind/name.
func title(o *unstructured.Unstructured) string { return o.GetKind() + "/" + o.GetName() }

// title adds the object's namespace if there are several.
func (sc Scope) title(o *unstructured.Unstructured) string {
	return title(o) + sc.where(o.GetNamespace())
}

// identity is the title with the namespace, and with the API group, since two groups may have the same kind.
func identity(o *unstructured.Unstructured) string {
	return title(o) + " " + o.GroupVersionKind().Group + " " + o.GetNamespace()
}

func eventTime(e *corev1.Event) time.Time {
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// eventLine puts where after the object's name.
func eventLine(e *corev1.Event, where string) string {
	object := e.InvolvedObject.Kind + "/" + e.InvolvedObject.Name + where
	line := fmt.Sprintf("%s %s %s %s: %s", eventTime(e).UTC().Format(time.RFC3339), e.Type, e.Reason, object, strings.TrimSpace(e.Message))
	if e.Count > 1 {
		line += fmt.Sprintf(" (%d times)", e.Count)
	}
	return line
}

// Condition is an entry of status.conditions.
type Condition struct{ Type, Status, Reason, Message string }

// Conditions returns an object's conditions, in their order.
func Conditions(o *unstructured.Unstructured) (conditions []Condition) {
	items, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	for _, item := range items {
		if c, ok := item.(map[string]any); ok {
			conditions = append(conditions, Condition{kube.Text(c, "type"), kube.Text(c, "status"), kube.Text(c, "reason"), kube.Text(c, "message")})
		}
	}
	return conditions
}

// statusLine returns an object's name and what its status says, on one line.
func (sc Scope) statusLine(o *unstructured.Unstructured) string {
	var facts []string
	if o.GetDeletionTimestamp() != nil {
		facts = append(facts, "being deleted, with the finalizers "+fmt.Sprint(o.GetFinalizers()))
	}
	if phase := kube.Text(o.Object, "status", "phase"); phase != "" && o.GetKind() != "Namespace" {
		facts = append(facts, phase)
	}
	if wanted, ok, _ := unstructured.NestedInt64(o.Object, "spec", "replicas"); ok && o.GroupVersionKind().Group == "apps" {
		ready, _, _ := unstructured.NestedInt64(o.Object, "status", "readyReplicas")
		facts = append(facts, fmt.Sprintf("%d of %d ready", ready, wanted))
	}
	if pod, ok := as[corev1.Pod](o, "Pod"); ok {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil {
				facts = append(facts, status.Name+" "+waiting.Reason)
			}
			if status.RestartCount > 0 {
				facts = append(facts, fmt.Sprintf("%s restarts: %d", status.Name, status.RestartCount))
			}
		}
	}
	for _, c := range Conditions(o) {
		fact := c.Type + "=" + c.Status
		if why := cmp.Or(c.Message, c.Reason); c.Status != "True" && why != "" {
			fact += fmt.Sprintf(" (%.120s)", strings.Join(strings.Fields(why), " "))
		} else if o.GetKind() == "Pod" && c.Type != "Ready" {
			continue
		}
		facts = append(facts, fact)
	}
	if len(facts) == 0 {
		return sc.title(o)
	}
	return sc.title(o) + ": " + strings.Join(facts, "; ")
}
