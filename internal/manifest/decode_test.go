package manifest

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
	k8syaml "sigs.k8s.io/yaml"
)

const decodeHeader = "apiVersion: v1\nkind: A\nmetadata: {name: a}\n"

func TestDecodeAgreesWithKubectl(t *testing.T) {
	text := decodeHeader + `spec:
  numbers: [1, -2, 0644, 0x10, 1.0, 1.5, 1e3, 9007199254740993, 18446744073709551615]
  truths: [true, yes, Off, "yes", 'on', !!str no]
  texts: [2024-01-01, 1:30, 1.2.3, 100m, "1", !!binary aGk=]
  empty: [~, null, {}, [], ""]
  base: &base {80: http, b: 1}
  merged: {<<: *base, b: 2}
  mergedLast: {b: 2, <<: *base}
  keys: {on: 1, 0x10: 2, "y": 3}
  block: |
    yes
`
	data, err := k8syaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	var want map[string]any
	if err := json.Unmarshal(data, &want); err != nil {
		t.Fatal(err)
	}
	objects, err := Decode("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, objects[0].Object); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestItemsOfATypedListNeedNoKind(t *testing.T) {
	objects, err := Decode("f", []byte("{apiVersion: v1, kind: SecretList, items: [{metadata: {name: a}}]}"))
	if err != nil || len(objects) != 1 || objects[0].GetAPIVersion() != "v1" || objects[0].GetKind() != "Secret" {
		t.Errorf("got %v, %v; want one Secret", objects, err)
	}
}

func TestDecodeErrors(t *testing.T) {
	for text, want := range map[string]string{
		"kind: A\nmetadata: {name: a}":                                  "f:1: the object has no apiVersion",
		decodeHeader + "---\napiVersion: v1\nmetadata: {name: a}":       "f:5: the object has no kind",
		"kind: List\nitems:\n- {apiVersion: v1, kind: A}":               "f:1: items[0]: the object has no metadata.name",
		"apiVersion: v1\nkind: A\nmetadata: {name: 12}":                 "f:1: metadata.name must be text",
		"apiVersion: a/b/c\nkind: A\nmetadata: {name: a}":               `f:1: "a/b/c" is not an API version`,
		"apiVersion: v1\nkind: A\nmetadata: {name: a, labels: {v: on}}": "f:1: metadata.labels.v must be text",
		"- a":                     "f:1: this is not a Kubernetes object",
		decodeHeader + "x: .inf":  "f:1: invalid YAML: json: unsupported value: +Inf; put quotes around .inf",
		decodeHeader + "kind: B":  "f:4: duplicate key",
		decodeHeader + "x: a: b ": "f:4: invalid YAML",
	} {
		if _, err := Decode("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Decode(%q) = %v, want %s", text, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(decodeHeader + "spec: {a: &a [1, 1.5, yes, ~], b: *a}\n---\n")
	f.Add(`{"kind": "List", "items": [{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := Decode("f", []byte(text))
		if err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Fatalf("the error names no file: %v", err)
		}
		for _, o := range objects {
			if _, err := o.MarshalJSON(); err != nil || o.GetName() == "" || !reflect.DeepEqual(o.DeepCopy(), o.Unstructured) {
				t.Fatalf("unusable object %v: %v", o.Object, err)
			}
		}
	})
}
