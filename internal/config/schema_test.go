package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

func compiledSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource(SchemaURL, doc); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile(SchemaURL)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func validate(t *testing.T, schema *jsonschema.Schema, text string) error {
	t.Helper()
	var doc any
	if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	encoded, err := json.Marshal(doc)
	if err == nil {
		doc, err = jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	}
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(doc)
}

// refusal is what the decoder has against a text.
func refusal(t *testing.T, text string) string {
	t.Helper()
	var doc yaml.Node
	if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
		t.Fatal(err)
	}
	if err := (&decoder{project: &Project{Dir: "/"}}).decode(doc.Content[0]); err != nil {
		return err.Error()
	}
	return ""
}

var offered = regexp.MustCompile(`^unknown .*[Uu]se one of (.*)$`)

// The decoder lists the keys, or the choices, that it has in a place when it is given another.
func TestSchemaHasTheDecodersKeys(t *testing.T) {
	var compare func(s *jsonschema.Schema, place string)
	compare = func(s *jsonschema.Schema, place string) {
		if len(s.AllOf) > 0 {
			s = s.AllOf[0]
		}
		if s.Ref != nil {
			s = s.Ref
		}
		within := func(shape string) string { return strings.Replace(place, "@", shape, 1) }
		same := func(probe string, want []string) {
			var got []string
			if match := offered.FindStringSubmatch(refusal(t, within(probe))); match != nil {
				got = strings.Split(match[1], ", ")
			}
			slices.Sort(got)
			if slices.Sort(want); !slices.Equal(got, want) {
				t.Errorf("at the @ of %s the decoder has %q, and schema.json %q", place, got, want)
			}
		}
		same("{no-such-key: 1}", slices.Collect(maps.Keys(s.Properties)))
		var choices []string
		if s.Enum != nil {
			for _, value := range s.Enum.Values {
				if choice, ok := value.(string); ok {
					choices = append(choices, choice)
				}
			}
		}
		same("no-such-choice", choices)
		if closed := s.AdditionalProperties == false; closed != (len(s.Properties) > 0) {
			t.Errorf("at the @ of %s, additionalProperties must be false just where there are properties", place)
		}
		for key, property := range s.Properties {
			if property.Description == "" {
				t.Errorf("%s has no description", within(key))
			}
			compare(property, within("{"+key+": @}"))
		}
		if item, ok := s.Items.(*jsonschema.Schema); ok {
			compare(item, within("[@]"))
		} else {
			same("[{no-such-key: 1}]", nil)
		}
		if entry, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
			compare(entry, within("{name: @}"))
		}
	}
	compare(compiledSchema(t), "@")
}

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	firstKey  = regexp.MustCompile(`(?m)^(\w+):`)
)

func TestSchemaAcceptsTheDocsAndExamples(t *testing.T) {
	schema, empty := compiledSchema(t), t.TempDir()
	texts := map[string]string{
		"init":     describe(empty, empty),
		"no value": "operator:\nx-env: &env {A: 1, B: true, C: }\nbuild: {env: *env}\nprofiles: {plain: }",
	}
	for _, pattern := range []string{FileName, "examples/*/" + FileName, "test/testdata/*/devloop.yaml", "README.md", "docs/*.md", "examples/*/README.md"} {
		paths, _ := filepath.Glob("../../" + pattern)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			} else if filepath.Ext(path) == ".yaml" {
				texts[path] = string(content)
			}
			for i, block := range yamlBlock.FindAllStringSubmatch(string(content), -1) {
				// The others are workflows, manifests and the like.
				if key := firstKey.FindStringSubmatch(block[1]); key != nil && schema.Properties[key[1]] != nil {
					texts[fmt.Sprintf("%s, block %d", path, i+1)] = block[1]
				}
			}
		}
	}
	if texts["../../"+FileName] == "" || texts["../../docs/configuration.md, block 1"] == "" {
		t.Errorf("found only %q", slices.Sorted(maps.Keys(texts)))
	}
	for name, text := range texts {
		if err := validate(t, schema, text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if !strings.HasPrefix(texts["init"], "# yaml-language-server: $schema="+SchemaURL+"\n") || !strings.Contains(Schema, `"$id": "`+SchemaURL+`"`) {
		t.Errorf("init, or the schema's $id, does not name %s", SchemaURL)
	}
}

func TestSchemaRefusesWhatTheDecoderDoes(t *testing.T) {
	schema := compiledSchema(t)
	for _, text := range []string{
		"[]", "operatr: {}", "version: 2", "operator: {mode: vm}", "operator: {args: --flag}", "operator: {env: {1A: b}}", "operator: {tap: maybe}",
		"operator: {debug: {port: 65536}}", "operator: {x-a: 1}", "cluster: {name: Big}", "cluster: {preload: [a b]}", "build: {tags: ['a,b']}",
		"manifests: []", "manifests: [{}]", "manifests: [{kustomize: a, files: b}]", "manifests: [{files: a, watch: [b]}]", "manifests: [{helm: {release: a}}]",
		"dependencies: [{command: []}]", "forward: [{service: a}]", "forward: [{namespace: a, port: 1}]", "prepare: [make]", "images: [{main: .}]",
		"generate: [{watch: [a]}]", "versions: {v1: {image: a}}", "scenarios: [{command: [a]}]", "scenarios: [{go: ., name: a}]",
		"scenarios: [{go: ., timeout: 10}]", "keep: {max: -1}",
	} {
		if schemaErr, said := validate(t, schema, text), refusal(t, text); schemaErr == nil || said == "" {
			t.Errorf("%s: the schema says %v, and the decoder %q", text, schemaErr, said)
		}
	}
}
