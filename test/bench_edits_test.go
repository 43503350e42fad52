package test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

const widgetTypes = "api/v1/widget_types.go"

// An editKind changes a contender's source in one way, and has its operator write greeting from then on.
type editKind func(e *contender, greeting string)

// changeConstant leaves every declaration on its line, so the packages that import the controller see no change.
func changeConstant(e *contender, greeting string) { e.greetWidgets(greeting) }

// addLine moves the declarations below it. Export data holds their lines, so the controller's importers change too.
func addLine(e *contender, greeting string) {
	e.edit(widgetController, `const greeting = .*`, fmt.Sprintf("// Before %s.\nconst greeting = %[1]q", greeting))
}

// newImports are packages that the scaffold's binary lacks, each with an expression that uses it.
var newImports = []struct{ path, use string }{
	{"archive/tar", "tar.NewWriter(nil)"},
	{"hash/crc64", "crc64.MakeTable(crc64.ISO)"},
	{"index/suffixarray", "suffixarray.New([]byte(req.Name))"},
	{"compress/lzw", "lzw.NewReader(nil, lzw.LSB, 8)"},
	{"container/ring", "ring.New(len(req.Name))"},
	{"encoding/ascii85", "ascii85.NewEncoder(nil)"},
	{"image/color", "color.GrayModel.Convert(color.White)"},
}

// cacheNewImports keeps the side that imports a package first from compiling it for the other.
func (e *contender) cacheNewImports() {
	args := []string{"build"}
	for _, imported := range newImports {
		args = append(args, imported.path)
	}
	e.sh("go", args...)
}

// addImport has the controller call into the next of newImports before it writes.
func addImport(e *contender, greeting string) {
	imported := newImports[e.imports]
	e.imports++
	source := strings.Replace(e.read(widgetController), "import (", fmt.Sprintf("import (\n%q", imported.path), 1)
	use := fmt.Sprintf("logf.FromContext(ctx).V(9).Info(\"imported\", \"value\", %s)\n", imported.use)
	e.write(widgetController, replaceGreeting(source, use, greeting))
}

// replaceGreeting returns the controller's source with another greeting, and with lines before that.
func replaceGreeting(source, lines, greeting string) string {
	before, rest, _ := strings.Cut(source, "const greeting = ")
	_, after, _ := strings.Cut(rest, "\n")
	return fmt.Sprintf("%s%sconst greeting = %q\n%s", before, lines, greeting, after)
}

// addField adds a list to the Widget's spec, which changes both the CRD and the generated code. The type is saved
// first, so any build that has the greeting has the field.
func addField(e *contender, greeting string) {
	field := fieldOf(greeting)
	e.edit(widgetTypes, `type WidgetSpec struct \{`,
		fmt.Sprintf("type WidgetSpec struct {\n// +optional\n%s []string `json:\"%s,omitempty\"`\n", strings.ToUpper(field), field))
	e.greetWidgets(greeting)
}

// fieldOf returns the JSON name of the field that addField adds with greeting.
func fieldOf(greeting string) string { return strings.ReplaceAll(greeting, "-", "") }

// movingEdits returns a function that gives versions of source. Each has its marker, which mark puts in, and has its
// declarations on other lines than any earlier version.
func movingEdits(source string, mark func(source, marker string) string) func(marker string) string {
	return func(marker string) string {
		source = "\n" + source
		return mark(source, marker)
	}
}

// ownLines counts the lines of Go in the project, without those of tests.
func (e *contender) ownLines() (lines int) {
	must(e.b, fs.WalkDir(os.DirFS(e.dir), ".", func(name string, _ fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(name, "/")
		if (top == "api" || top == "cmd" || top == "internal") && path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") {
			lines += strings.Count(e.read(name), "\n")
		}
		return err
	}))
	return lines
}

// addAPIGroups adds API groups, each with a package of types and one of controllers that are copies of the Widget's.
// The first group's controllers join the Widget's package. All are linked, but they do not start, and their CRDs are
// not applied: the operator's start would otherwise hide the time of the reload.
func (e *contender) addAPIGroups(groups, kinds int) {
	module := "example.com/" + e.name
	info, types, controller := e.read("api/v1/groupversion_info.go"), e.read(widgetTypes), e.read(widgetController)
	for g := range groups {
		group := fmt.Sprint("group", g)
		apis, controllers := "api/"+group+"/v1", "internal/controller"
		if g > 0 {
			controllers += "/" + group
		}
		inGroup := strings.NewReplacer(e.group(), group+"."+e.group(), module+"/api/v1", module+"/"+apis)
		e.write(apis+"/groupversion_info.go", inGroup.Replace(info))
		setUp := fmt.Sprintf("package main\n\nimport types %q\nimport controllers %q\n\nfunc init() {\n", module+"/"+apis, module+"/"+controllers)
		setUp += "if err := types.AddToScheme(scheme); err != nil {\npanic(err)\n}\n"
		for k := range kinds {
			kind := fmt.Sprintf("Kind%dWidget", k)
			lower := strings.ToLower(kind)
			ofKind := strings.NewReplacer("Widget", kind, "widget", lower)
			e.write(apis+"/"+lower+"_types.go", ofKind.Replace(types))
			e.write(controllers+"/"+lower+"_controller.go", ofKind.Replace(inGroup.Replace(controller)))
			setUp += fmt.Sprintf("others = append(others, &controllers.%sReconciler{})\n", kind)
		}
		e.write("cmd/"+group+".go", setUp+"}\n")
	}
	e.edit("cmd/main.go", `var \(`, "var (\nothers []interface{ SetupWithManager(ctrl.Manager) error }")
	e.edit("cmd/main.go", `// \+kubebuilder:scaffold:builder`, `if os.Getenv("ALL_CONTROLLERS") != "" {
		for _, other := range others {
			utilruntime.Must(other.SetupWithManager(mgr))
		}
	}`)
}
