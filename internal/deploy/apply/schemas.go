package apply

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// crdSchemas is the part of a CRD that decides what the API server keeps of its objects.
type crdSchemas struct {
	byVersion map[string]*structural.Structural
	// served lists the versions that can be read, and stored those in which objects may be stored.
	served, stored []string
	storage        string
	// converts is set if a webhook converts between versions.
	converts bool
}

func schemasOf(object *unstructured.Unstructured) (crdSchemas, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd); err != nil {
		return crdSchemas{}, err
	}
	s := crdSchemas{byVersion: map[string]*structural.Structural{}, stored: crd.Status.StoredVersions,
		converts: crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter}
	for _, version := range crd.Spec.Versions {
		if version.Storage {
			s.storage = version.Name
		}
		if version.Served {
			s.served = append(s.served, version.Name)
		}
		var props apiextensions.JSONSchemaProps
		if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &props, nil); err != nil {
				return s, err
			}
		}
		schema, err := structural.NewStructural(&props)
		if err != nil {
			return s, fmt.Errorf("version %s: %w", version.Name, err)
		}
		s.byVersion[version.Name] = schema
	}
	return s, nil
}

// narrowing is a version in which objects may be stored, together with the new schemas that may strip fields from those objects.
type narrowing struct {
	version string
	schemas []*structural.Structural
}

// narrowings returns the stored versions whose objects may lose fields when next replaces live. dropped are the
// stored versions that next lacks.
func narrowings(live, next crdSchemas, dropped []string) []narrowing {
	var found []narrowing
	for _, version := range live.stored {
		// When the API server reads an object, it prunes it by the schema of the version in which it was stored.
		schemas := []*structural.Structural{next.byVersion[version]}
		// Without a conversion webhook, the next write also prunes the object by the storage version's schema. If that was
		// already so, the narrowing of the storage version itself covers the change.
		unconverted := !next.converts && (live.converts || next.storage != live.storage)
		if unconverted || slices.Contains(dropped, version) {
			schemas = append(schemas, next.byVersion[next.storage])
		}
		schemas = slices.DeleteFunc(schemas, func(s *structural.Structural) bool { return s == nil || keepsAll(s, live.byVersion[version]) })
		if len(schemas) > 0 {
			found = append(found, narrowing{version, schemas})
		}
	}
	return found
}

// keepsAll reports whether pruning by next keeps every field that pruning by old keeps. If so, no object has to be
// read, which could need a conversion webhook that is not running.
func keepsAll(next, old *structural.Structural) bool {
	if next == nil || old == nil {
		return next == old
	}
	if next.XPreserveUnknownFields != old.XPreserveUnknownFields || next.XEmbeddedResource != old.XEmbeddedResource || old.Nullable && !next.Nullable {
		return false
	}
	if (next.AdditionalProperties == nil) != (old.AdditionalProperties == nil) ||
		old.AdditionalProperties != nil && !keepsAll(next.AdditionalProperties.Structural, old.AdditionalProperties.Structural) {
		return false
	}
	// Where old kept unknown fields, a newly declared property may lose the fields below it.
	if (old.XPreserveUnknownFields || old.AdditionalProperties != nil) && len(next.Properties) != len(old.Properties) {
		return false
	}
	for name, was := range old.Properties {
		if is, ok := next.Properties[name]; !ok || !keepsAll(&is, &was) {
			return false
		}
	}
	if old.XPreserveUnknownFields && old.Items != nil {
		// The items of such a list keep their unknown fields too.
		was, is := *old.Items, structural.Structural{}
		if next.Items != nil {
			is = *next.Items
		}
		was.XPreserveUnknownFields, is.XPreserveUnknownFields = true, true
		return keepsAll(&is, &was)
	}
	return keepsAll(next.Items, old.Items)
}

// strippedFields returns the paths of what the API server would take out of an object under a schema.
func strippedFields(object map[string]any, schema *structural.Structural) []string {
	object = runtime.DeepCopyJSON(object)
	paths := pruning.PruneWithOptions(object, schema, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	delete(object, "metadata")
	return append(paths, coercedFields(object, schema, "")...)
}

// coercedFields returns the paths of what the API server drops after pruning: nulls that the schema
// does not allow, and what an embedded resource has in its metadata beyond ObjectMeta. The API
// server's packages for those two steps would link most of the server into devloop.
func coercedFields(value any, schema *structural.Structural, path string) (paths []string) {
	if schema == nil {
		return nil
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			paths = append(paths, coercedFields(item, schema.Items, fmt.Sprintf("%s[%d]", path, i))...)
		}
	case map[string]any:
		for name, field := range value {
			var below *structural.Structural
			if property, ok := schema.Properties[name]; ok {
				below = &property
			} else if schema.AdditionalProperties != nil {
				below = schema.AdditionalProperties.Structural
			}
			at := strings.TrimPrefix(path+"."+name, ".")
			if field == nil && below != nil && !below.Nullable || schema.XEmbeddedResource && !fitsResource(name, field) {
				paths = append(paths, at)
			} else {
				paths = append(paths, coercedFields(field, below, at)...)
			}
		}
	}
	return paths
}

// fitsResource reports whether the API server keeps a top-level field of an embedded resource unchanged.
func fitsResource(name string, field any) bool {
	switch name {
	case "apiVersion", "kind":
		_, ok := field.(string)
		return ok
	case "metadata":
		content, ok := field.(map[string]any)
		return ok && runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(content, &metav1.ObjectMeta{}, true) == nil
	}
	return true
}
