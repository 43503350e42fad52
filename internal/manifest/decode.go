package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const maxManifestMiB = 32

// Decode returns the objects in YAML or JSON text, with lists unwrapped. The file's name is used
// for their Source and in errors.
func Decode(file string, data []byte) ([]Object, error) {
	docs, err := yamlfile.Parse(data)
	if err != nil {
		return nil, inFile(file, err)
	}
	var objects []Object
	for _, doc := range docs {
		found, err := objectsIn(doc, fmt.Sprintf("%s:%d", file, doc.Line), keepAll)
		if err != nil {
			return nil, inFile(file, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func keepAll(*unstructured.Unstructured) bool { return true }

// decodeOutput is like Decode, for the output of the template or command that source names. The user cannot open
// that output, so an error quotes its lines. keep may change an object, and returns false to skip it.
func decodeOutput(source string, data []byte, keep func(*unstructured.Unstructured) bool) ([]Object, error) {
	docs, err := yamlfile.ParseLastWins(data)
	if err != nil {
		return nil, inOutput(source, data, err)
	}
	var objects []Object
	for _, doc := range docs {
		found, err := objectsIn(doc, source, keep)
		if err != nil {
			return nil, inOutput(source, data, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// inOutput prefixes an error with the source, and quotes the output up to the line of the error.
func inOutput(source string, data []byte, err error) error {
	const linesBefore = 3
	line, reason := yamlfile.Locate(err)
	if line == 0 {
		return fmt.Errorf("%s: its output %s", source, reason)
	}
	var excerpt strings.Builder
	number := 0
	for text := range bytes.Lines(data) {
		number++
		if number > line {
			break
		}
		if number >= line-linesBefore {
			fmt.Fprintf(&excerpt, "\n%5d | %.160s", number, strings.Map(replaceControl, string(bytes.TrimRight(text, "\r\n"))))
		}
	}
	return fmt.Errorf("%s: line %d of its output: %s%s", source, line, reason, &excerpt)
}

func replaceControl(r rune) rune {
	if unicode.IsControl(r) && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

// inFile prefixes an error with the file, and with the line if the error has one.
func inFile(file string, err error) error {
	line, reason := yamlfile.Locate(err)
	if line == 0 {
		return errors.New(file + ": " + reason)
	}
	return fmt.Errorf("%s:%d: %s", file, line, reason)
}

func errorAt(doc yamlfile.Document, format string, args ...any) error {
	return &yamlfile.Error{Line: doc.Line, Reason: fmt.Sprintf(format, args...)}
}

// objectsIn returns a document's object, or the items of its list.
func objectsIn(doc yamlfile.Document, source string, keep func(*unstructured.Unstructured) bool) ([]Object, error) {
	var content any
	if err := json.Unmarshal(doc.JSON, &content); err != nil {
		return nil, errorAt(doc, "%v; simplify the object", err)
	}
	objects, err := unwrap(content, source, keep)
	if err != nil {
		return nil, errorAt(doc, "%v", err)
	}
	return objects, nil
}

func unwrap(content any, source string, keep func(*unstructured.Unstructured) bool) ([]Object, error) {
	fields, isMap := content.(map[string]any)
	object := &unstructured.Unstructured{Object: fields}
	items, hasItems := fields["items"].([]any)
	switch kind := object.GetKind(); {
	case content == nil, kind == "List" && fields["items"] == nil, !keep(object):
		return nil, nil
	case !isMap:
		return nil, errors.New("this is not a Kubernetes object; write a map with apiVersion, kind and metadata, and put --- between objects")
	case !hasItems || !strings.HasSuffix(kind, "List"):
		return []Object{{Unstructured: object, Source: source}}, checkHeader(object)
	}
	var objects []Object
	for i, item := range items {
		// The API server leaves the kind out of the items of a list such as a RoleList.
		if entry, _ := item.(map[string]any); entry != nil && entry["kind"] == nil && entry["apiVersion"] == nil && object.GetKind() != "List" {
			entry["apiVersion"], entry["kind"] = object.GetAPIVersion(), strings.TrimSuffix(object.GetKind(), "List")
		}
		found, err := unwrap(item, source, keep)
		if err != nil {
			return nil, fmt.Errorf("items[%d]: %w", i, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// checkHeader checks the fields that devloop itself reads, because unstructured's accessors silently treat a value
// of the wrong type as absent.
func checkHeader(object *unstructured.Unstructured) error {
	metadata, _ := object.Object["metadata"].(map[string]any)
	texts := map[string]any{
		"apiVersion": object.Object["apiVersion"], "kind": object.Object["kind"],
		"metadata.name": metadata["name"], "metadata.namespace": metadata["namespace"],
	}
	for _, field := range []string{"apiVersion", "kind", "metadata.name"} {
		if texts[field] == nil || texts[field] == "" {
			return fmt.Errorf("the object has no %s; add it, or move the file out of the manifests", field)
		}
	}
	for _, field := range []string{"labels", "annotations"} {
		entries, isMap := metadata[field].(map[string]any)
		if !isMap && metadata[field] != nil {
			return fmt.Errorf("metadata.%s must be a map; write it like {key: value}", field)
		}
		for key, value := range entries {
			texts["metadata."+field+"."+key] = value
		}
	}
	for _, field := range slices.Sorted(maps.Keys(texts)) {
		if _, isText := texts[field].(string); !isText && texts[field] != nil {
			return fmt.Errorf("%s must be text; put its value in quotes", field)
		}
	}
	if object.GroupVersionKind().Version == "" {
		return fmt.Errorf("%.80q is not an API version; write it like v1 or apps/v1", object.GetAPIVersion())
	}
	return nil
}

// FromTyped converts an object of a built-in kind.
func FromTyped(typed runtime.Object, source string) Object {
	kinds, _, err := scheme.Scheme.ObjectKinds(typed)
	if err != nil {
		panic(err)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		panic(err)
	}
	delete(content, "status")
	object := Object{Unstructured: &unstructured.Unstructured{Object: content}, Source: source}
	object.SetGroupVersionKind(kinds[0])
	return object
}
