package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"go.yaml.in/yaml/v3"
)

// firstViolation turns the validator's tree of errors into one *Error, about the first invalid value.
func firstViolation(invalid *jsonschema.ValidationError, visited []location) error {
	all := violations(invalid)
	// A misspelt key explains why a required one is missing, so it is reported first.
	slices.SortStableFunc(all, func(a, b *jsonschema.ValidationError) int { return priority(b) - priority(a) })
	for _, at := range visited {
		for _, violation := range all {
			if slices.Equal(violation.InstanceLocation, at.path) {
				return at.explain(violation.ErrorKind)
			}
		}
	}
	return errorf("%s is not valid: %v", FileName, invalid)
}

// violations returns the errors below those that only group others.
func violations(invalid *jsonschema.ValidationError) []*jsonschema.ValidationError {
	switch invalid.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		var all []*jsonschema.ValidationError
		for _, cause := range invalid.Causes {
			all = append(all, violations(cause)...)
		}
		return all
	}
	return []*jsonschema.ValidationError{invalid}
}

func priority(violation *jsonschema.ValidationError) int {
	switch violation.ErrorKind.(type) {
	case *kind.AdditionalProperties:
		return 2
	case *kind.OneOf:
		return 1
	}
	return 0
}

// explain words one violation for the user.
func (at location) explain(violation jsonschema.ErrorKind) error {
	want, example := expectation(at.schema)
	switch v := violation.(type) {
	case *kind.AdditionalProperties:
		for pair := range slices.Chunk(at.node.Content, 2) {
			if name := pair[0].Value; slices.Contains(v.Properties, name) {
				key := at.named(name, pair[0])
				return key.errorf("unknown key %.80q; %s", key.key, advise(name, slices.Sorted(maps.Keys(at.schema.Properties))))
			}
		}
	case *kind.Enum:
		if at.schema.Title != "" {
			break
		}
		var choices []string
		for _, choice := range v.Want {
			name, _ := choice.(string)
			choices = append(choices, name)
		}
		if at.node.Kind != yaml.ScalarNode {
			return at.mustBe("text", choices[0])
		}
		return at.errorf("unknown %s %.80q; %s", at.key, at.node.Value, advise(at.node.Value, choices))
	case *kind.Required:
		return at.errorf("%s has no %s; write it like %s", at.key, v.Missing[0], example)
	case *kind.Dependency:
		return at.errorf("%[1]s has %[2]s but no %[3]s; add %[3]s, or remove %[2]s", at.key, v.Prop, v.Missing[0])
	case *kind.OneOf:
		return at.errorf("%s needs exactly one of %s; write it like %s", at.key, requiredKeys(at.schema.OneOf, ", "), example)
	case *kind.AnyOf:
		return at.errorf("%s needs %s; write it like %s", at.key, requiredKeys(at.schema.AnyOf, " or "), example)
	case *kind.MinLength, *kind.MinItems:
		return at.errorf("%s is empty; write it like %s, or remove it", at.key, example)
	}
	return at.mustBe(want, example)
}

func requiredKeys(alternatives []*jsonschema.Schema, separator string) string {
	var keys []string
	for _, alternative := range alternatives {
		keys = append(keys, alternative.Required...)
	}
	return strings.Join(keys, separator)
}

// expectation describes the values that a schema accepts. It prefers the schema's own title and example.
func expectation(schema *jsonschema.Schema) (want, example string) {
	switch mainType(schema) {
	case "object":
		want, example = "a map", "{key: value}"
		if len(schema.Properties) > 0 {
			example += ", with keys among " + strings.Join(slices.Sorted(maps.Keys(schema.Properties)), ", ")
		}
	case "array":
		want, example = "a list", `["one", "two"]`
		if item, ok := schema.Items.(*jsonschema.Schema); ok {
			_, one := expectation(definition(item))
			example = "[" + one + "]"
		}
	case "boolean":
		want, example = "true or false", "true"
	default:
		want, example = "text", `"some text"`
	}
	if len(schema.Examples) > 0 {
		encoded, _ := json.Marshal(schema.Examples[0]) // It was decoded from JSON.
		example = strings.NewReplacer(`":`, `": `, `,"`, `, "`).Replace(string(encoded))
	}
	return cmp.Or(schema.Title, want), example
}
