package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// validateAsEditor validates with the types that YAML gives the scalars, as an editor does.
func validateAsEditor(t *testing.T, schema *jsonschema.Schema, text string) error {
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

// refusal returns the decoder's error for a text, or "" if it accepts the text.
func refusal(t *testing.T, text string) string {
	t.Helper()
	var doc yaml.Node
	if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
		t.Fatal(err)
	}
	if _, err := newDecoder(project(t, nil)).decode(doc.Content[0]); err != nil {
		return err.Error()
	}
	return ""
}

// A key that the schema allows but that has no field would be ignored without an error.
func TestEveryKeyOfTheSchemaHasAField(t *testing.T) {
	readByResolve := []string{"version", "operator.tap", "operators.tap", "build.shortcuts"}
	var compare func(s *jsonschema.Schema, goType reflect.Type, path string)
	compare = func(s *jsonschema.Schema, goType reflect.Type, path string) {
		s = definition(s)
		if goType.Kind() == reflect.Pointer {
			goType = goType.Elem()
		}
		if closed := s.AdditionalProperties == false; closed != (len(s.Properties) > 0) {
			t.Errorf("%s: additionalProperties must be false if, and only if, there are properties", path)
		}
		for key, property := range s.Properties {
			name := strings.TrimPrefix(path+"."+key, ".")
			if property.Description == "" {
				t.Errorf("%s has no description", name)
			}
			fields := reflect.VisibleFields(goType)
			at := slices.IndexFunc(fields, func(f reflect.StructField) bool {
				return f.Tag.Get("yaml") == key || strings.ToLower(f.Name) == key
			})
			if at >= 0 {
				compare(property, fields[at].Type, name)
			} else if !slices.Contains(readByResolve, name) {
				t.Errorf("%s has no field in %s", name, goType)
			}
		}
		for _, element := range []any{s.Items, s.AdditionalProperties} {
			if schema, ok := element.(*jsonschema.Schema); ok {
				compare(schema, goType.Elem(), path)
			}
		}
	}
	compare(compiledSchema(), reflect.TypeFor[Project](), "")
}

func TestSchemaAndFlagsHaveTheSameChoices(t *testing.T) {
	_, mode := ParseMode("?")
	_, reload := ParseReload("?")
	_, provider := ParseProvider("?")
	for text, flagErr := range map[string]error{
		"operator: {mode: '?'}": mode, "operator: {reload: '?'}": reload, "cluster: {provider: '?'}": provider,
	} {
		_, want, _ := strings.Cut(flagErr.Error(), "; ")
		_, got, _ := strings.Cut(refusal(t, text), "; ")
		same(t, got, want)
	}
}

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	firstKey  = regexp.MustCompile(`(?m)^(\w+):`)
)

func TestSchemaAcceptsTheDocsAndExamples(t *testing.T) {
	schema, empty := compiledSchema(), t.TempDir()
	texts := map[string]string{
		"init":     initialFile(empty, empty, "", nil, nil),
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
	if texts["../../"+FileName] == "" || texts["../../docs/project.md, block 1"] == "" {
		t.Errorf("found only %q", slices.Sorted(maps.Keys(texts)))
	}
	for name, text := range texts {
		if err := validateAsEditor(t, schema, text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if !strings.HasPrefix(texts["init"], "# yaml-language-server: $schema="+SchemaURL+"\n") || !strings.Contains(Schema, `"$id": "`+SchemaURL+`"`) {
		t.Errorf("init, or the schema's $id, does not name %s", SchemaURL)
	}
}

func TestSchemaRefusesWhatTheDecoderDoes(t *testing.T) {
	schema := compiledSchema()
	for _, text := range []string{
		"[]", "operatr: {}", "version: 2", "operator: {mode: vm}", "operator: {args: --flag}", "operator: {env: {1A: b}}", "operator: {tap: maybe}",
		"operator: {debug: {port: 65536}}", "operator: {x-a: 1}", "cluster: {name: Big}", "cluster: {preload: [a b]}", "build: {tags: ['a,b']}",
		"manifests: []", "manifests: [{}]", "manifests: [{kustomize: a, files: b}]", "manifests: [{files: a, watch: [b]}]", "manifests: [{helm: {release: a}}]",
		"dependencies: [{command: []}]", "forward: [{service: a}]", "forward: [{namespace: a, port: 1}]", "prepare: [make]", "images: [{main: .}]",
		"generate: [{watch: [a]}]", "versions: {v1: {image: a}}", "scenarios: [{command: [a]}]", "scenarios: [{go: ., name: a}]",
		"scenarios: [{go: ., timeout: 10}]", "keep: {max: -1}", "build: {env: {CGO_ENABLED: 2}}",
	} {
		if schemaErr, said := validateAsEditor(t, schema, text), refusal(t, text); schemaErr == nil || said == "" {
			t.Errorf("%s: the schema says %v, and the decoder %q", text, schemaErr, said)
		}
	}
}
