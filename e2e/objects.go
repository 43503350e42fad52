package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const fieldOwner = client.FieldOwner("devloop-e2e")

// Apply creates or changes objects by server-side apply, and fills them in from the answer. To test
// that a write is refused, use [Scenario.Client].
func (s *Scenario) Apply(objects ...client.Object) {
	s.t.Helper()
	for _, obj := range objects {
		kind, name := s.identify(obj)
		s.must("apply "+name, s.apply(kind, obj))
	}
}

func (s *Scenario) apply(kind schema.GroupVersionKind, obj client.Object) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
	if err != nil {
		return err
	}
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(kind)
	// An object that has been read carries fields that would make the apply conditional or invalid.
	for _, field := range []string{"resourceVersion", "uid", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(content, "metadata", field)
	}
	data, err := json.Marshal(u)
	if err != nil {
		return err
	}
	if err := s.Client.Patch(s.ctx, u, client.RawPatch(types.ApplyPatchType, data), fieldOwner, client.ForceOwnership); err != nil {
		return err
	}
	return fill(obj, u)
}

// ApplyYAML applies each document of text, and returns the objects in order.
func (s *Scenario) ApplyYAML(text string) []client.Object {
	s.t.Helper()
	return s.applyDocuments("the YAML", []byte(text))
}

// ApplyFile is [Scenario.ApplyYAML] for a file. A relative path starts at the test's package.
func (s *Scenario) ApplyFile(path string) []client.Object {
	s.t.Helper()
	data, err := os.ReadFile(path)
	s.check(err)
	return s.applyDocuments(path, data)
}

func (s *Scenario) applyDocuments(source string, data []byte) []client.Object {
	s.t.Helper()
	documents, err := decodeDocuments(data)
	s.must("read "+source, err)
	if len(documents) == 0 {
		s.fatalf("%s holds no objects", source)
	}
	objects := make([]client.Object, len(documents))
	for i, u := range documents {
		objects[i] = u
	}
	s.Apply(objects...)
	return objects
}

// Update reads obj afresh, calls change to modify it, and writes it back. It starts over on a
// conflict, so change may run more than once.
func (s *Scenario) Update(obj client.Object, change func()) {
	s.t.Helper()
	kind, name := s.identify(obj)
	key := client.ObjectKeyFromObject(obj)
	for {
		latest := &unstructured.Unstructured{}
		latest.SetGroupVersionKind(kind)
		s.must("read "+name, s.Client.Get(s.ctx, key, latest))
		s.must("read "+name, fill(obj, latest))
		change()
		if err := s.Client.Update(s.ctx, obj, fieldOwner); !apierrors.IsConflict(err) {
			s.must("update "+name, err)
			return
		}
	}
}

// Delete asks for objects and their dependents to be deleted. [Scenario.WaitDeleted] waits for that.
func (s *Scenario) Delete(objects ...client.Object) {
	s.t.Helper()
	for _, obj := range objects {
		_, name := s.identify(obj)
		s.must("delete "+name, s.Client.Delete(s.ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
}

// identify defaults obj's namespace, and returns its kind and, for messages, its "Kind/name".
func (s *Scenario) identify(obj client.Object) (schema.GroupVersionKind, string) {
	s.t.Helper()
	kind, err := s.Client.GroupVersionKindFor(obj)
	if err != nil {
		s.fatalf("the kind of %T is unknown; pass its AddToScheme to e2e.Scheme: %v", obj, err)
	}
	if obj.GetName() == "" {
		s.fatalf("this %s has no name: set metadata.name", kind.Kind)
	}
	return kind, kind.Kind + "/" + s.defaultNamespace(obj).GetName()
}

// fill makes obj a copy of from. Decoding alone would keep the fields that from lacks.
func fill(obj client.Object, from *unstructured.Unstructured) error {
	if u, ok := obj.(runtime.Unstructured); ok {
		u.SetUnstructuredContent(from.DeepCopy().Object)
		return nil
	}
	reflect.ValueOf(obj).Elem().SetZero()
	return runtime.DefaultUnstructuredConverter.FromUnstructured(from.Object, obj)
}

func decodeDocuments(data []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for n := 1; ; n++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err == nil && string(document) == "null" {
			continue
		}
		u := &unstructured.Unstructured{}
		if err == nil {
			err = utilyaml.Unmarshal(document, &u.Object)
		}
		if err == nil && (u.GetKind() == "" || u.GetAPIVersion() == "") {
			err = errors.New("it needs an apiVersion and a kind")
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		objects = append(objects, u)
	}
}
