package cli

// This file generates the tables of docs/reference.md. Of a command's help and of a key's description it takes
// only the first paragraph, so details for --help and for editors go into later ones.

import (
	"cmp"
	"flag"
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/spf13/pflag"

	"github.com/devloop-k8s/devloop/internal/config"
)

var update = flag.Bool("update", false, "rewrite the generated parts of docs/reference.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	committed, err := os.ReadFile(path)
	must(t, err)
	page := string(committed)
	for name, text := range map[string]string{"commands": commandReference(), "keys": keyReference(t), "JSON": jsonReference(t)} {
		begin, end := "<!-- make docs: "+name+" -->\n", "<!-- end -->\n"
		before, rest, _ := strings.Cut(page, begin)
		_, after, ok := strings.Cut(rest, end)
		if !ok {
			t.Fatalf("%s has no part from %q to %q", path, begin, end)
		}
		page = before + begin + text + "\n" + end + after
	}
	if *update {
		must(t, os.WriteFile(path, []byte(page), 0o644))
	} else if diff := gocmp.Diff(string(committed), page); diff != "" {
		t.Errorf("docs/reference.md is out of date; run `make docs`:\n%s", diff)
	}
}

var markdownEscapes = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`)

// firstParagraph returns the first paragraph of text as one line of Markdown.
func firstParagraph(text string) string {
	first, _, _ := strings.Cut(text, "\n\n")
	return markdownEscapes.Replace(strings.Join(strings.Fields(first), " "))
}

func tableRow(cells ...string) string {
	return strings.TrimSuffix(strings.Join(cells, " | "), " | ") + "\n"
}

func tableHead(titles ...string) string {
	return "\n" + tableRow(titles...) + "---" + strings.Repeat("|---", len(titles)-1) + "\n"
}

func commandReference() string {
	root := newRootCommand(&environment{})
	root.InitDefaultCompletionCmd()
	text := flagTable(root.PersistentFlags())
	for _, cmd := range root.Commands() {
		use, about := cmd.Use, cmp.Or(cmd.Long, cmd.Short+".")
		if cmd.Name() == "completion" {
			use, about = "completion bash|zsh|fish", "Print a completion script. `devloop completion bash --help` says how to load it."
		}
		text += fmt.Sprintf("\n### `devloop %s`\n\n%s\n%s", use, firstParagraph(about), flagTable(cmd.LocalFlags()))
	}
	return text
}

func flagTable(flags *pflag.FlagSet) (table string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		placeholder, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + placeholder)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default `" + f.DefValue + "`)"
		}
		table = cmp.Or(table, tableHead("Flag", "Effect")) + tableRow("`"+markdownEscapes.Replace(name)+"`", firstParagraph(usage))
	})
	return table
}

func keyReference(t *testing.T) string {
	source, err := jsonschema.UnmarshalJSON(strings.NewReader(config.Schema))
	must(t, err)
	compiler := jsonschema.NewCompiler()
	must(t, compiler.AddResource(config.SchemaURL, source))
	return tableHead("Key", "Type", "Meaning") + keyRows("", compiler.MustCompile(config.SchemaURL))
}

// keyRows returns a row for each key below path.
func keyRows(path string, schema *jsonschema.Schema) (rows string) {
	if item, ok := schema.Items.(*jsonschema.Schema); ok {
		// Several keys hold a list of sources. Its keys are listed once.
		if item.Ref != nil && path != "manifests" {
			return ""
		}
		return keyRows(path+"[]", cmp.Or(item.Ref, item))
	}
	if entry, ok := schema.AdditionalProperties.(*jsonschema.Schema); ok {
		return keyRows(path+".NAME", entry)
	}
	for _, key := range slices.Sorted(maps.Keys(schema.Properties)) {
		name, property := strings.TrimPrefix(path+"."+key, "."), schema.Properties[key]
		meaning := firstParagraph(property.Description)
		if property.Default != nil {
			meaning += fmt.Sprintf(" Default `%v`.", *property.Default)
		} else if slices.Contains(schema.Required, key) {
			meaning += " Required."
		}
		// A map that only groups other keys, such as "cluster", needs no row.
		if kind := keyType(property); kind != "map" || property.AdditionalProperties != false {
			rows += tableRow("`"+name+"`", kind, meaning)
		}
		rows += keyRows(name, property)
	}
	return rows
}

func keyType(schema *jsonschema.Schema) string {
	if len(schema.AllOf) > 0 {
		schema = schema.AllOf[0].Ref
	}
	var choices []string
	if schema.Enum != nil {
		for _, value := range schema.Enum.Values {
			choices = append(choices, fmt.Sprintf("`%v`", value))
		}
		return cmp.Or(schema.Title, strings.Join(choices, ", "))
	}
	choices = slices.DeleteFunc(schema.Types.ToStrings(), func(name string) bool { return name == "null" })
	return strings.NewReplacer("array", "list", "object", "map").Replace(strings.Join(choices, ", "))
}

func jsonReference(t *testing.T) string {
	r := jsonTypes{all: map[string]*doc.Type{}, written: map[string]bool{}}
	for _, name := range []string{"api", "config", "doctor", "fault", "scenario"} {
		paths, err := filepath.Glob("../" + name + "/*.go")
		must(t, err)
		positions := token.NewFileSet()
		var files []*ast.File
		for _, path := range paths {
			file, err := parser.ParseFile(positions, path, nil, parser.ParseComments)
			must(t, err)
			files = append(files, file)
		}
		p, err := doc.NewFromFiles(positions, files, name)
		must(t, err)
		for _, typ := range p.Types {
			r.all[name+"."+typ.Name] = typ
		}
	}
	return r.tables("api.Status", "api.Event", "scenario.Report", "scenario.Scenario", "fault.SweepReport", "fault.StressReport", "doctor.Report", "api.Why")
}

// jsonTypes describes the JSON of Go types from their source. Its maps have keys such as "api.Status".
type jsonTypes struct {
	all     map[string]*doc.Type
	written map[string]bool
}

var (
	capitalized = regexp.MustCompile(`\b[A-Z]\w*\b`)
	jsonNames   = map[string]string{"bool": "boolean", "int": "integer", "uint64": "integer", "float64": "number", "time.Time": "time"}
)

// tables returns a table for each of the structs and for those within them, unless it has been written already.
func (r jsonTypes) tables(names ...string) (text string) {
	for _, name := range names {
		typ := r.all[name]
		if typ == nil || r.written[name] || fieldsOf(typ) == nil {
			continue
		}
		r.written[name] = true
		pkg, _, _ := strings.Cut(name, ".")
		keys := map[string]string{}
		for _, field := range fieldsOf(typ) {
			key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
			keys[field.Names[0].Name] = "`" + key + "`"
		}
		// A key with no notes joins a row of its type that has none either, or whose notes name it.
		type row struct{ keys, kind, notes string }
		var rows []row
		var nested []string
		for _, field := range fieldsOf(typ) {
			goName, goType := field.Names[0].Name, types.ExprString(field.Type)
			if keys[goName] == "`-`" {
				continue
			}
			element := strings.TrimLeft(goType, "[]*")
			if r.all[pkg+"."+element] != nil {
				element = pkg + "." + element
			}
			kind := r.describe(element)
			if strings.HasPrefix(goType, "[]") {
				kind += " list"
			}
			// A comment names fields as Go does, and the reader knows them by their keys.
			notes := capitalized.ReplaceAllStringFunc(firstParagraph(field.Doc.Text()), func(word string) string { return cmp.Or(keys[word], word) })
			fits := func(r row) bool { return r.kind == kind && (r.notes == "" || strings.Contains(r.notes, keys[goName])) }
			if i := slices.IndexFunc(rows, fits); i >= 0 && notes == "" {
				rows[i].keys += ", " + keys[goName]
			} else {
				rows = append(rows, row{keys[goName], kind, notes})
			}
			nested = append(nested, element)
		}
		text += "\n### " + name + "\n" + tableHead("Key", "Type", "Notes")
		for _, r := range rows {
			// A comment begins with its field's name, which the row has already.
			notes := strings.TrimPrefix(r.notes, r.keys+" ")
			if notes != r.notes && !strings.HasPrefix(notes, "and ") {
				r.notes = strings.TrimPrefix(strings.TrimPrefix(notes, "is "), "are ")
			}
			text += tableRow(r.keys, r.kind, r.notes)
		}
		text += r.tables(nested...)
	}
	return text
}

// describe returns a link for a struct, the values of a type that has constants, and otherwise JSON's name for the type.
func (r jsonTypes) describe(name string) string {
	typ := r.all[name]
	if typ == nil {
		return cmp.Or(jsonNames[name], name)
	} else if fieldsOf(typ) != nil {
		return fmt.Sprintf("[%s](#%s)", typ.Name, strings.ToLower(strings.ReplaceAll(name, ".", "")))
	}
	var values []string
	for _, group := range typ.Consts {
		for _, spec := range group.Decl.Specs {
			values = append(values, strings.ReplaceAll(types.ExprString(spec.(*ast.ValueSpec).Values[0]), `"`, "`"))
		}
	}
	return strings.Join(values, ", ")
}

// fieldsOf returns the exported fields of a struct, and nil for any other type.
func fieldsOf(typ *doc.Type) []*ast.Field {
	if structure, ok := typ.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); ok {
		// The comment of a field says which struct is embedded beside it.
		return slices.DeleteFunc(slices.Clone(structure.Fields.List), func(field *ast.Field) bool { return field.Names == nil })
	}
	return nil
}
