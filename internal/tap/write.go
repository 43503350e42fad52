package tap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Write is one of the operator's attempts to change an object.
type Write struct {
	Time time.Time
	// Verb is create, update, patch, delete or deletecollection.
	Verb string
	wire.Target
	// GenerateName is set for an object whose name the server made up.
	GenerateName string
	// Code is the answer's, and Refusal its message where that is a failure.
	Code    int
	Refusal string
	// Effective is whether it changed what is stored.
	Effective bool
	// Changes are known for an update or a patch of an object that the operator had seen.
	Changes []Change

	// ties are the values by which a cluster-scoped object can name a namespace.
	ties []string
	// generations are the object's, before and after.
	generations [2]int64
}

// OnlyTimes reports whether all that changed is timestamps, as with a heartbeat.
func (w Write) OnlyTimes() bool {
	return len(w.Changes) > 0 && !slices.ContainsFunc(w.Changes, func(c Change) bool { return !c.Time })
}

// Bookkeeping reports whether it is an event or a lease, which are no part of an operator's work.
func (w Write) Bookkeeping() bool {
	return w.Resource == "events" && (w.Group == "" || w.Group == "events.k8s.io") || w.Resource == "leases" && w.Group == "coordination.k8s.io" && (w.Verb != "create" && w.Verb != "delete")
}

// Step reports whether it is a step of the operator's work, and so a point at which to crash it.
func (w Write) Step() bool { return w.Effective && !w.OnlyTimes() && !w.Bookkeeping() && !w.IsReview() }

// Concerns reports whether it is in a namespace, or on a cluster-scoped object whose name,
// labels or annotations name that namespace.
func (w Write) Concerns(namespace string) bool {
	if w.Namespace != "" {
		return w.Namespace == namespace
	}
	return strings.Contains(w.Name, namespace) || slices.ContainsFunc(w.ties, func(tie string) bool { return strings.Contains(tie, namespace) })
}

// Object names what was written, as in "deployments/status namespace/name".
func (w Write) Object() string {
	return strings.TrimSuffix(w.Resource+"/"+w.Subresource, "/") + " " + strings.TrimPrefix(w.Namespace+"/"+w.Name, "/")
}

// String is the write's line in a timeline, without its time.
func (w Write) String() string {
	line := w.Verb + " " + w.Object()
	const most = 8
	switch {
	case w.Code == http.StatusForbidden && len(markersFor(w.Refusal)) > 0:
		return fmt.Sprintf("%s: forbidden; add: %s", strings.TrimRight(line, " /"), strings.Join(markersFor(w.Refusal), " "))
	case w.Refusal != "":
		return fmt.Sprintf("%s: refused (%d): %s", strings.TrimRight(line, " /"), w.Code, strings.Join(strings.Fields(w.Refusal), " "))
	case !w.Effective:
		return line + ": no change"
	case len(w.Changes) == 0:
		return line
	}
	var parts []string
	for _, c := range w.Changes {
		parts = append(parts, c.String())
	}
	return line + ": " + strings.Join(phrase.Few(parts, most), ", ")
}

func verbOf(e *wire.Exchange) string {
	if e.Method == http.MethodDelete && e.Name == "" {
		return "deletecollection"
	}
	return map[string]string{http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}[e.Method]
}

// describe reads a finished exchange.
func describe(e *wire.Exchange) Write {
	w := Write{Time: time.Now(), Verb: verbOf(e), Target: e.Target, Code: e.Code}
	before, after := decode(e.Before), decode(e.Response)
	if e.Code >= http.StatusBadRequest {
		message, _, _ := unstructured.NestedString(after.Object, "message")
		name, _, _ := unstructured.NestedString(after.Object, "details", "name")
		w.Name, w.Refusal, after = cmp.Or(w.Name, name), cmp.Or(message, http.StatusText(e.Code)), before
	}
	for _, object := range []*unstructured.Unstructured{before, after} {
		w.Name, w.GenerateName = cmp.Or(w.Name, object.GetName()), cmp.Or(w.GenerateName, object.GetGenerateName())
		for _, values := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
			for _, value := range values {
				if w.Namespace == "" && len(value) < 512 {
					w.ties = append(w.ties, value)
				}
			}
		}
	}
	w.generations = [2]int64{before.GetGeneration(), after.GetGeneration()}
	if w.Refusal != "" {
		return w
	}
	switch w.Verb {
	case "delete":
		// A delete is answered with the object as it was, so its version says nothing.
		w.Effective = before.GetDeletionTimestamp() == nil || before.GetUID() != after.GetUID()
	case "deletecollection":
		items, _, _ := unstructured.NestedFieldNoCopy(after.Object, "items")
		list, _ := items.([]any)
		w.Effective = len(list) > 0
	default:
		// Taking off the last finalizer deletes the object, and is answered with its old version.
		finalized := len(before.GetFinalizers()) > 0 && len(after.GetFinalizers()) == 0 && after.GetDeletionTimestamp() != nil
		w.Effective = !e.Unchanged || finalized && !e.DryRun
		if w.Effective && before.GetUID() != "" && before.GetUID() == after.GetUID() {
			w.Changes = diff(before.Object, after.Object, w.Resource == "secrets")
		}
	}
	w.Effective = w.Effective && !e.DryRun
	return w
}

// decode reads an object in JSON or protobuf. One that it cannot read is empty.
func decode(content []byte) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if bytes.HasPrefix(content, []byte("k8s\x00")) {
		typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(content, nil, nil)
		if err == nil {
			content, _ = json.Marshal(typed)
		} else {
			// A kind that client-go does not have, such as a CRD, still has a name.
			header := wire.ReadHeader(content)
			object.SetName(header.Name)
			return object
		}
	}
	_ = utiljson.Unmarshal(content, &object.Object)
	return object
}
