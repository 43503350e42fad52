package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	return decodeDocuments(file, docs)
}

func decodeDocuments(file string, docs []*yaml.Node) ([]Object, error) {
	var objects []Object
	for _, doc := range unwrapLists(docs) {
		content, err := decodeObject(doc)
		if err != nil {
			return nil, inFile(file, err)
		}
		objects = append(objects, Object{Unstructured: content, Source: fmt.Sprintf("%s:%d", file, doc.Line)})
	}
	return objects, nil
}

func decodeObject(doc *yaml.Node) (*unstructured.Unstructured, error) {
	if err := checkHeader(doc); err != nil {
		return nil, err
	}
	content, err := decodeMap(doc)
	return &unstructured.Unstructured{Object: content}, err
}

// decodeOutput is Decode for text that the template or command called source produced. Nobody can
// open that text, so an error quotes the line. keep may change an object, or have it left out.
func decodeOutput(source string, data []byte, keep func(doc *yaml.Node) bool) ([]Object, error) {
	docs, err := yamlfile.ParseLastWins(data)
	if err != nil {
		return nil, inOutput(source, data, err)
	}
	var objects []Object
	for _, doc := range unwrapLists(docs) {
		if !keep(doc) {
			continue
		}
		content, err := decodeObject(doc)
		if err != nil {
			return nil, inOutput(source, data, err)
		}
		objects = append(objects, Object{Unstructured: content, Source: source})
	}
	return objects, nil
}

func inOutput(source string, data []byte, err error) error {
	const linesBefore = 3
	line, reason := yamlfile.Locate(err)
	if line == 0 {
		return fmt.Errorf("%s: its output %s", source, reason)
	}
	var excerpt strings.Builder
	number := 0
	for text := range bytes.Lines(data) {
		if number++; number > line {
			break
		} else if number >= line-linesBefore {
			fmt.Fprintf(&excerpt, "\n%5d | %.160s", number, strings.Map(visible, string(bytes.TrimRight(text, "\r\n"))))
		}
	}
	return fmt.Errorf("%s: line %d of its output: %s%s", source, line, reason, &excerpt)
}

func visible(r rune) rune {
	if unicode.IsControl(r) && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

// inFile puts the file, and the line where there is one, before an error.
func inFile(file string, err error) error {
	line, reason := yamlfile.Locate(err)
	if line == 0 {
		return errors.New(file + ": " + reason)
	}
	return fmt.Errorf("%s:%d: %s", file, line, reason)
}

func faultAt(n *yaml.Node, format string, args ...any) error {
	return &yamlfile.Error{Line: n.Line, Reason: fmt.Sprintf(format, args...)}
}

func unwrapLists(docs []*yaml.Node) []*yaml.Node {
	var out []*yaml.Node
	for _, doc := range docs {
		kind, items := scalarAt(doc, "kind"), yamlfile.Get(doc, "items")
		switch {
		case strings.HasSuffix(kind, "List") && items != nil && items.Kind == yaml.SequenceNode:
			out = append(out, unwrapLists(items.Content)...)
		case kind == "List" && yamlfile.IsNull(items), yamlfile.IsNull(doc):
		default:
			out = append(out, doc)
		}
	}
	return out
}

func nodeAt(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		n = yamlfile.Get(n, key)
	}
	return n
}

func scalarAt(n *yaml.Node, keys ...string) string {
	if n = nodeAt(n, keys...); yamlfile.IsNull(n) {
		return ""
	}
	return n.Value
}

// checkHeader checks the fields that devloop itself reads, because unstructured's accessors
// take a value of the wrong type for an absent one.
func checkHeader(doc *yaml.Node) error {
	if doc.Kind != yaml.MappingNode {
		return faultAt(doc, "this is not a Kubernetes object; write a map with apiVersion, kind and metadata, and put --- between objects")
	}
	for _, field := range []string{"apiVersion", "kind", "metadata.name", "metadata.namespace"} {
		n := nodeAt(doc, strings.Split(field, ".")...)
		if field != "metadata.namespace" && (yamlfile.IsNull(n) || n.Kind == yaml.ScalarNode && n.Value == "") {
			return faultAt(doc, "the object has no %s; add it, or move the file out of the manifests", field)
		}
		if err := checkString(n, field); err != nil {
			return err
		}
	}
	version := nodeAt(doc, "apiVersion")
	if parsed, err := schema.ParseGroupVersion(version.Value); err != nil || parsed.Version == "" {
		return faultAt(version, "%.80q is not an API version; write it like v1 or apps/v1", version.Value)
	}
	for _, field := range []string{"labels", "annotations"} {
		n := nodeAt(doc, "metadata", field)
		if yamlfile.IsNull(n) {
			continue
		}
		if n.Kind != yaml.MappingNode {
			return faultAt(n, "metadata.%s must be a map; write it like {key: value}", field)
		}
		for i := 0; i < len(n.Content); i += 2 {
			if err := checkString(n.Content[i+1], "metadata."+field+"."+n.Content[i].Value); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkString(n *yaml.Node, field string) error {
	if yamlfile.IsNull(n) {
		return nil
	}
	value, err := decodeValue(n)
	if _, ok := value.(string); !ok && err == nil {
		return faultAt(n, "%s must be text; put its value in quotes", field)
	}
	return err
}

func decodeMap(n *yaml.Node) (map[string]any, error) {
	out := make(map[string]any, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		value, err := decodeValue(n.Content[i+1])
		if err != nil {
			return nil, err
		}
		out[n.Content[i].Value] = value
	}
	return out, nil
}

// decodeValue yields only the types that unstructured can copy.
func decodeValue(n *yaml.Node) (any, error) {
	if n.Kind == yaml.MappingNode {
		return decodeMap(n)
	}
	if n.Kind == yaml.ScalarNode {
		return decodeScalar(n)
	}
	out := make([]any, len(n.Content))
	for i, item := range n.Content {
		var err error
		if out[i], err = decodeValue(item); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// decodeScalar reads a scalar as kubectl does: by YAML 1.1, in which a bare yes is true, with
// dates left as text and whole numbers as integers.
func decodeScalar(n *yaml.Node) (any, error) {
	switch tag := n.ShortTag(); {
	case tag == "!!null":
		return nil, nil
	case tag == "!!bool", tag == "!!str" && n.Style == 0:
		switch n.Value {
		case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
			return true, nil
		case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
			return false, nil
		}
	case tag == "!!int", tag == "!!float":
		var whole int64
		if tag == "!!int" && n.Decode(&whole) == nil {
			return whole, nil
		}
		var f float64
		if n.Decode(&f) != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return nil, faultAt(n, "%.80q is not a number that JSON can hold; put it in quotes", n.Value)
		}
		if f == math.Trunc(f) && math.Abs(f) < 1<<63 {
			return int64(f), nil
		}
		return f, nil
	case tag == "!!binary":
		var text string
		if n.Decode(&text) != nil {
			return nil, faultAt(n, "the !!binary value is not base64; encode it again")
		}
		return text, nil
	}
	return n.Value, nil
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
