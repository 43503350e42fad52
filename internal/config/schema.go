package config

import (
	"cmp"
	_ "embed" // For schema.json.
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// SchemaURL is where editors fetch the Schema. Users' files name it, so schema.json must not move.
const SchemaURL = "https://raw.githubusercontent.com/devloop-k8s/devloop/main/internal/config/schema.json"

// Schema is the JSON Schema of the configuration files. Editors and Load both validate against it,
// and Load's errors quote its titles and examples.
//
//go:embed schema.json
var Schema string

// compiledSchema compiles on first use, because many commands never load a configuration.
var compiledSchema = sync.OnceValue(func() *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema))
	if err == nil {
		err = compiler.AddResource(SchemaURL, doc)
	}
	if err != nil {
		panic(err)
	}
	return compiler.MustCompile(SchemaURL)
})

// validate checks a document against the schema. It returns a copy that is ready to be decoded
// into a Project, or else the error for the first invalid value.
func validate(doc value) (*yaml.Node, error) {
	var c converter
	typed, err := c.convert(doc, compiledSchema(), nil)
	if err != nil {
		return nil, err
	}
	var instance any
	if err := typed.Decode(&instance); err != nil {
		return nil, doc.errorf("cannot read the configuration: %v", err)
	}
	err = compiledSchema().Validate(instance)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return nil, firstViolation(invalid, c.visited)
	}
	return typed, err
}

// converter gives each scalar the type that the schema asks for, whatever type YAML would guess.
// So text such as 1.10 or 0755 keeps its digits, and a quoted port is still a number.
type converter struct {
	// visited lists the values in the order of the file, each map or list after its content.
	visited []location
}

// location is a value with its schema, and with the path by which the validator refers to it.
type location struct {
	value
	schema *jsonschema.Schema
	path   []string
}

// convert returns a typed copy of v. Content that has no schema, such as inline Helm values, becomes null.
func (c *converter) convert(v value, schema *jsonschema.Schema, path []string) (typed *yaml.Node, err error) {
	switch {
	case schema == nil:
		return scalar("!!null", ""), nil
	case v.node.Kind == yaml.MappingNode:
		typed, err = c.convertMap(v, schema, path)
	case v.node.Kind == yaml.SequenceNode:
		typed, err = c.convertList(v, definition(schema), path)
	case strings.ContainsRune(v.node.Value, 0):
		err = v.errorf("%s contains a NUL character; remove it", v.key)
	default:
		typed = convertScalar(v, definition(schema))
	}
	c.visited = append(c.visited, location{v, definition(schema), path})
	return typed, err
}

func (c *converter) convertMap(v value, schema *jsonschema.Schema, path []string) (*yaml.Node, error) {
	typed, rules := &yaml.Node{Kind: yaml.MappingNode}, definition(schema)
	anyKey, _ := rules.AdditionalProperties.(*jsonschema.Schema)
	for pair := range slices.Chunk(v.node.Content, 2) {
		name := pair[0].Value
		// Names are checked here because the validator reports a wrong path for propertyNames.
		if rules.PropertyNames != nil && rules.PropertyNames.Validate(name) != nil {
			return nil, v.named(name, pair[0]).errorf("%s: %.80q is not a valid name; use %s", v.key, name, rules.PropertyNames.Title)
		}
		item := v.named(name, pair[1])
		if !item.isSet() && rules.Properties[name] != nil {
			continue // A key with no value counts as absent.
		}
		itemSchema := cmp.Or(schema.Properties[name], rules.Properties[name], anyKey)
		content, err := c.convert(item, itemSchema, append(slices.Clip(path), name))
		if err != nil {
			return nil, err
		}
		if !item.isSet() {
			content = scalar("!!null", "")
		}
		typed.Content = append(typed.Content, scalar("!!str", name), content)
	}
	return typed, nil
}

func (c *converter) convertList(v value, schema *jsonschema.Schema, path []string) (*yaml.Node, error) {
	typed := &yaml.Node{Kind: yaml.SequenceNode}
	itemSchema, _ := schema.Items.(*jsonschema.Schema)
	for i, item := range v.items() {
		content, err := c.convert(item, itemSchema, append(slices.Clip(path), strconv.Itoa(i)))
		if err != nil {
			return nil, err
		}
		typed.Content = append(typed.Content, content)
	}
	return typed, nil
}

// convertScalar returns text if the scalar does not have the wanted type, for the validator to refuse.
func convertScalar(v value, schema *jsonschema.Schema) *yaml.Node {
	text := v.node.Value
	on, isBool := parseBool(text)
	number, numberErr := strconv.Atoi(text)
	switch wanted := mainType(schema); {
	case text == "" && !v.isSet():
		return scalar("!!null", "")
	case wanted == "boolean" && isBool:
		return scalar("!!bool", strconv.FormatBool(on))
	case wanted == "integer" && numberErr == nil:
		return scalar("!!int", strconv.Itoa(number))
	case isBool && schema.Enum != nil && slices.Contains(schema.Enum.Values, "true"):
		return scalar("!!str", strconv.FormatBool(on))
	case schema.MinLength != nil && strings.TrimSpace(text) == "":
		return scalar("!!str", "") // Blank text counts as empty.
	}
	return scalar("!!str", text)
}

func scalar(tag, text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: text}
}

// definition follows a reference to the definitions of schema.json. A reference that has a
// description is wrapped in allOf, because draft 7 ignores the keywords beside $ref.
func definition(schema *jsonschema.Schema) *jsonschema.Schema {
	if len(schema.AllOf) > 0 {
		schema = schema.AllOf[0]
	}
	return cmp.Or(schema.Ref, schema)
}

// mainType returns the JSON type that a schema asks for. Text wins if the schema allows several.
func mainType(schema *jsonschema.Schema) string {
	for _, name := range []string{"string", "object", "array", "integer", "boolean"} {
		if schema.Types != nil && slices.Contains(schema.Types.ToStrings(), name) {
			return name
		}
	}
	return "string"
}
