package apply

import (
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// kube.AnnotationApplied holds an object's fieldHashes, then outlineMark, and then its outline as compressed JSON.
// Versions of devloop that applied server-side wrote only the hashes, or no annotation.
const (
	outlineMark = ".~"
	// maxOutline is a quarter of what the API server allows for all of an object's annotations.
	maxOutline = 64 << 10
	// maxInflated limits the memory that a damaged annotation can take.
	maxInflated = 8 << 20
)

var historyPath = fieldpath.MakePathOrDie("metadata", "annotations", kube.AnnotationApplied)

// history is what is known of the previous apply of an object.
type history struct {
	// applied is set if devloop has applied the object.
	applied bool
	// hashes are the values of its fieldHashes. They are empty if they are unknown.
	hashes sets.Set[string]
	// fields has the fields that were applied. Only their outline is of use.
	fields map[string]any
}

// encodeHistory returns the value of kube.AnnotationApplied for an object.
func encodeHistory(desired *unstructured.Unstructured, hashes fieldHashes) string {
	// None of these can fail: the object came from JSON, the level is valid, and the writer is a buffer.
	outline, _ := json.Marshal(rulesOf(desired.GroupVersionKind()).outline(desired.Object))
	var packed bytes.Buffer
	writer, _ := flate.NewWriter(&packed, flate.DefaultCompression)
	_, _ = writer.Write(outline)
	_ = writer.Close()
	text := base64.RawURLEncoding.EncodeToString(packed.Bytes())
	if len(text) > maxOutline {
		text = ""
	}
	return strings.Join(slices.Sorted(maps.Values(hashes)), ".") + outlineMark + text
}

// historyOf reads an object's history. remembered is its last kube.AnnotationApplied, in case it has lost that.
func historyOf(live *unstructured.Unstructured, remembered string) history {
	recorded := cmp.Or(live.GetAnnotations()[kube.AnnotationApplied], remembered)
	hashes, outline, merged := strings.Cut(recorded, outlineMark)
	h := history{applied: recorded != "" || slices.ContainsFunc(live.GetManagedFields(), isDevloopApply)}
	if hashes != "" {
		h.hashes = sets.New(strings.Split(hashes, ".")...)
	}
	encoded := []byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation])
	if h.applied {
		packed := base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(outline))
		// After an error the JSON is incomplete, and so is refused below.
		encoded, _ = io.ReadAll(io.LimitReader(flate.NewReader(packed), maxInflated))
	}
	if json.Unmarshal(encoded, &h.fields) == nil {
		return h
	}
	// Without an outline, ask the API server's record of owners. Only that of a server-side apply is exact. The other
	// also has defaults, which the API server fills in again.
	owned := fieldpath.NewSet()
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == kube.FieldManager && (merged || entry.Operation == metav1.ManagedFieldsOperationApply) {
			owned = owned.Union(fieldsOf(entry))
		}
	}
	h.fields, _ = ownedPart(live.Object, owned, othersFields(live)).(map[string]any)
	return h
}

// ownedPart returns the fields and list items of content that are in owned. Content in which nobody owns a
// part, such as a selector, is owned as a whole.
func ownedPart(content any, owned, others *fieldpath.Set) any {
	if owned.Empty() && others.Empty() {
		return content
	}
	switch content := content.(type) {
	case map[string]any:
		part := map[string]any{}
		for name, field := range content {
			element := fieldpath.PathElement{FieldName: &name}
			if below := owned.WithPrefix(element); owned.Members.Has(element) || !below.Empty() {
				part[name] = ownedPart(field, below, others.WithPrefix(element))
			}
		}
		return part
	case []any:
		part := []any{}
		owned.Members.Iterate(func(element fieldpath.PathElement) {
			if item, found := lookup(content, fieldpath.Path{element}); found {
				part = append(part, ownedPart(item, owned.WithPrefix(element), others.WithPrefix(element)))
			}
		})
		return part
	}
	return content
}

// unchanged reports whether the manifests give a field the same value as at the previous apply. now holds the
// hashes of the manifests. If an older devloop recorded no hashes, it assumes so.
func (h history) unchanged(now fieldHashes, path fieldpath.Path) bool {
	for now[path.String()] == "" {
		path = path[:len(path)-1]
	}
	return h.applied && (len(h.hashes) == 0 || h.hashes.Has(now[path.String()]))
}

// hashDepth is deep enough for the caBundle of a CRD's conversion webhook, and leaves out the inside of its schemas.
const hashDepth = 5

// fieldHashes maps the path of each field, down to hashDepth, to a short hash of the path and its content. An
// apply stores the hashes in kube.AnnotationApplied, so that the next one can tell which fields the manifests
// changed.
type fieldHashes map[string]string

func hashFields(object map[string]any) fieldHashes {
	hashes := fieldHashes{}
	var walk func(content any, path fieldpath.Path)
	walk = func(content any, path fieldpath.Path) {
		encoded, _ := json.Marshal(content)
		sum := sha256.Sum256(append([]byte(path.String()), encoded...))
		hashes[path.String()] = base64.RawURLEncoding.EncodeToString(sum[:3])
		if len(path) == hashDepth {
			return
		}
		switch content := content.(type) {
		case map[string]any:
			for name, field := range content {
				walk(field, append(path, fieldpath.PathElement{FieldName: &name}))
			}
		case []any:
			for _, item := range content {
				if named, _ := item.(map[string]any); kube.Text(named, "name") != "" {
					walk(item, append(path, fieldpath.PathElement{Key: fieldpath.KeyByFields("name", kube.Text(named, "name"))}))
				}
			}
		}
	}
	walk(object, nil)
	return hashes
}
