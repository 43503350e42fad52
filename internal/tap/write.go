package tap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/objdiff"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Write is one of the operator's attempts to change an object.
type Write struct {
	// Time is when the loop heard of it. Began is when it was sent, by the supervisor's clock.
	Time, Began time.Time
	// Operator is the name of the one that wrote.
	Operator string
	// Verb is create, update, patch, delete or deletecollection.
	Verb string
	wire.Target
	// GenerateName is set for an object whose name the API server generated.
	GenerateName string
	// Code is the response's HTTP status. If that is an error, Refusal is its message.
	Code    int
	Refusal string
	// Effective is whether the write changed the stored object.
	Effective bool
	// Changes are known for an update or a patch of an object that the operator had seen.
	Changes []Change
	// ResourceVersion is that in the response, and Owner is the object's controller.
	ResourceVersion uint64
	Owner           Object
	// Running counts the reported reconciles that were in progress. It is set only in recorded writes.
	Running int
	// Circumstances are known while faults are armed at writes.
	Circumstances wire.Circumstances

	// labelValues are the label and annotation values of a cluster-scoped object, which may name a namespace.
	labelValues []string
	// generations are the object's, before and after.
	generations [2]int64
}

// OnlyTimes reports whether all that changed is timestamps, as with a heartbeat.
func (w Write) OnlyTimes() bool {
	return len(w.Changes) > 0 && !slices.ContainsFunc(w.Changes, func(c Change) bool { return !c.Time })
}

// Bookkeeping reports whether the write is to an event or renews a lease, neither of which is part of an operator's work.
func (w Write) Bookkeeping() bool {
	isEvent := w.Resource == "events" && (w.Group == "" || w.Group == "events.k8s.io")
	isLease := w.Resource == "leases" && w.Group == "coordination.k8s.io"
	return isEvent || isLease && w.Verb != "create" && w.Verb != "delete"
}

// Step reports whether the write made a real change, and so is a point at which to crash the operator.
func (w Write) Step() bool { return w.Effective && !w.OnlyTimes() && !w.Bookkeeping() && !w.IsReview() }

// Concerns reports whether the write is in one of the namespaces, or to a cluster-scoped object whose name,
// labels or annotations name one. An empty set stands for the whole cluster.
func (w Write) Concerns(namespaces nsset.Set) bool {
	switch {
	case len(namespaces) == 0:
		return true
	case w.Namespace != "":
		return slices.Contains(namespaces, w.Namespace)
	}
	return namespaces.NamedBy(w.Name) || slices.ContainsFunc(w.labelValues, namespaces.NamedBy)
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

var verbs = map[string]string{http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}

func verbOf(e *wire.Exchange) string {
	if e.Method == http.MethodDelete && e.Name == "" {
		return "deletecollection"
	}
	return verbs[e.Method]
}

// describe makes a Write of a request and its response.
func describe(e *wire.Exchange) Write {
	w := Write{Time: time.Now(), Began: e.Began, Verb: verbOf(e), Target: e.Target, Code: e.Code, Circumstances: e.Circumstances}
	before, after := decode(e.Before), decode(e.Response)
	if e.Code >= http.StatusBadRequest {
		w.Name = cmp.Or(w.Name, kube.Text(after.Object, "details", "name"))
		w.Refusal = cmp.Or(kube.Text(after.Object, "message"), http.StatusText(e.Code))
		after = before
	}
	for _, object := range []*unstructured.Unstructured{before, after} {
		w.Name, w.GenerateName = cmp.Or(w.Name, object.GetName()), cmp.Or(w.GenerateName, object.GetGenerateName())
		for _, values := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
			for _, value := range values {
				if w.Namespace == "" && len(value) < 512 {
					w.labelValues = append(w.labelValues, value)
				}
			}
		}
	}
	w.generations = [2]int64{before.GetGeneration(), after.GetGeneration()}
	w.Owner = cmp.Or(OwnerOf(after), OwnerOf(before))
	if w.Refusal != "" {
		return w
	}
	w.ResourceVersion, _ = strconv.ParseUint(after.GetResourceVersion(), 10, 64)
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

// decode reads an object in JSON or protobuf. If it cannot, it returns an empty object.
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

// Change is one field that a write changed.
type Change struct {
	Path string
	// From and To are short JSON, or empty where the field is absent. A Secret's are never given.
	From string
	To   string
	// Time is set if both values are timestamps.
	Time bool
}

func (c Change) String() string {
	switch {
	case c.From == "" && c.To == "":
		return c.Path
	case c.To == "":
		return c.Path + " removed"
	case c.From == "":
		return c.Path + " = " + c.To
	}
	return c.Path + " " + c.From + " -> " + c.To
}

// serverFields change with every write, or differ between encodings.
var serverFields = []string{"apiVersion", "kind", "metadata.resourceVersion", "metadata.managedFields", "metadata.generation"}

// diff lists the fields in which two decoded objects differ.
func diff(before, after map[string]any, secret bool) []Change {
	var changes []Change
	for _, f := range objdiff.Compare(before, after, objdiff.Options{Skip: serverFields, Deep: true}) {
		c := Change{Path: f.Path, Time: isTime(f.From) && isTime(f.To)}
		if !secret {
			c.From, c.To = short(f.From), short(f.To)
		}
		changes = append(changes, c)
	}
	return changes
}

// short returns a value as JSON, or only its size if it is long. It never truncates, because redaction would miss part of a secret.
func short(value any) string {
	if value == nil {
		return ""
	}
	const most = 48
	encoded, _ := json.Marshal(value)
	if items, isList := value.([]any); len(encoded) > most && isList {
		return fmt.Sprintf("(%d items)", len(items))
	} else if len(encoded) > most {
		return fmt.Sprintf("(%d bytes)", len(encoded))
	}
	return string(encoded)
}

func isTime(value any) bool {
	text, _ := value.(string)
	_, err := time.Parse(time.RFC3339Nano, text)
	return err == nil
}
