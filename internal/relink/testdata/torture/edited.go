//go:build edited

// What this program prints must not depend on the linker.
package main

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"text/template"
	"unique"

	"torture/dep"
	_ "torture/early"
	"torture/hook"
	_ "torture/late"
	"torture/lib"
	renamed "torture/renamed"
	"torture/user"
)

var version = "unset"

//go:embed go.mod lib/*.go
var files embed.FS

var thing dep.User = &dep.Thing{N: 4}

func init() { dep.Order = append(dep.Order, "main") }

func show(name string, values ...any) { fmt.Println(append([]any{name + ":"}, values...)...) }

type shrinks struct{ A int }

func (shrinks) Used() int { return 2 }

type embeds struct{ *dep.Thing }

type codeError struct{ code int }

func (e codeError) Error() string { return fmt.Sprint("code ", e.code) }

func count(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ {
		}
	}
}

func linker() {
	show("order of initialisation", dep.Order)
	show("-X", version, dep.Version, dep.Changed, dep.Added, dep.Removed, dep.Unused)
	info, _ := debug.ReadBuildInfo()
	show("build information", runtime.Version(), runtime.GOROOT(), info)
	show("dropped map initialiser", len(dep.Letters), dep.Letters["z"])
	show("linkname", hook.Call())
	show("unchanged importer", user.Report())
	show("value of no size", dep.Empty == &empty, &empty == new(struct{}))
	show("memory profile", runtime.MemProfileRate)
	show("larger zero value", map[int][5000]byte{}[1] == [5000]byte{}, dep.Missing() == [2000]byte{})
	show("FIPS module", sha256.Sum256([]byte("a")))
	entries, _ := fs.Glob(files, "lib/*")
	text, _ := files.ReadFile("go.mod")
	show("embedded files", entries, string(text))
	func() {
		defer func() { show("GODEBUG default", recover()) }()
		panic(nil)
	}()
}

var empty struct{}

func methods() {
	show("dropped method, in the base's itab", dep.NewBoth(2).Dropped())
	show("dropped method, in a new itab", dep.NewAny(3).(interface{ Dropped() string }).Dropped(), dep.Hidden(dep.NewAny(3)))
	show("method by name", reflect.ValueOf(dep.NewAny(4)).MethodByName("ByName").Call(nil)[0])
	template.Must(template.New("").Parse("template: {{.Dropped}} {{.InTemplate}}\n")).Execute(os.Stdout, dep.NewAny(5))
	show("newly boxed", dep.NeverBoxed{}, embeds{&dep.Thing{N: 1}}.Dropped())
	// The base has itabs for these, which hold the old methods.
	show("dropped itabs", dep.AsUser(shrinks{}).Used(), dep.AsUser(lib.Key{}).Used())
	show("method value", reflect.ValueOf(&lib.Spec{}).Method(0).Interface().(func() string)())
}

func types() {
	box, same := dep.IntBox().(*dep.Box[int])
	show("generics", same, box.Get(), dep.IntBox().(interface{ Get() int }).Get(), (&dep.Box[lib.Spec]{}).Get().Size, dep.Largest(3, 4))
	_, same = dep.Pairs().([][2]int8)
	show("type of a dropped package", same)
	spec := reflect.TypeFor[lib.Spec]()
	show("types from reflect", dep.SliceOf(lib.Spec{}) == reflect.TypeOf([]lib.Spec{}), dep.SliceOf(dep.Plain{}) == reflect.TypeOf([]dep.Plain{}),
		reflect.PointerTo(reflect.TypeOf(dep.Strings())) == reflect.TypeOf(new([][3]string)),
		reflect.MapOf(reflect.TypeOf(""), reflect.TypeOf([]*lib.Spec{})) == reflect.TypeOf(lib.Spec{}.Tags),
		reflect.FuncOf(nil, []reflect.Type{reflect.TypeOf(node{})}, false) == reflect.TypeOf(func() (n node) { return }),
		reflect.ArrayOf(3, spec) == reflect.TypeOf([3]lib.Spec{}))
	show("type made of no other", reflect.FuncOf(nil, nil, false) == reflect.TypeOf(func() {}), reflect.StructOf(nil) == reflect.TypeOf(struct{}{}))
	// Only the base has these types, and their sizes are out of date.
	show("dropped types", reflect.ArrayOf(2, reflect.ArrayOf(3, spec)).Size(), reflect.StructOf([]reflect.StructField{{Name: "S", Type: spec}}).Size(),
		reflect.FuncOf([]reflect.Type{spec}, nil, false).In(0) == spec, reflect.MapOf(reflect.TypeFor[lib.Key](), reflect.TypeOf(0)).Key().Size())
	array := reflect.New(reflect.ArrayOf(2, reflect.TypeFor[lib.Swapped]())).Elem()
	array.Index(1).Set(reflect.ValueOf(lib.Swapped{B: &[64]int{7}}))
	runtime.GC()
	show("dropped type with other pointers", array.Index(1).Interface().(lib.Swapped).B[0])
	show("renamed package", reflect.TypeOf([]renamed.T{}), dep.SliceOf(renamed.T{}) == reflect.TypeOf([]renamed.T{}))
	set := reflect.TypeOf(dep.NewSet())
	show("underlying type", reflect.MapOf(set.Key(), set.Elem()) == reflect.TypeOf(map[dep.Plain]bool{}))
	byType := map[any]int{dep.IntBox(): 1, reflect.TypeOf(dep.Strings()): 2, [3]string{}: 3}
	show("map keys", byType[reflect.TypeOf([][3]string{})], byType[reflect.Zero(reflect.TypeOf(dep.Strings()).Elem()).Interface()])
	for _, u := range []dep.User{dep.AsUser(dep.NewAny(1)), dep.AsUser(&embeds{}), dep.AsUser(lib.Spec{})} {
		switch u.(type) {
		case *dep.Thing:
			show("type switch", "thing", dep.AsUser(thing) == thing)
		case *embeds, lib.Spec:
			show("type switch", reflect.TypeOf(u))
		}
	}
	var decoded lib.Spec
	err := json.Unmarshal([]byte(`{"name":"a","size":2,"Tags":{"k":[{"size":3}]}}`), &decoded)
	text, _ := json.Marshal(decoded)
	show("changed type", err, string(bytes.ToUpper(text)), &decoded)
	var target codeError
	show("errors.As", errors.As(fmt.Errorf("w: %w", codeError{3}), &target), target)
	next, stop := iter.Pull(count(3))
	defer stop()
	first, _ := next()
	show("iterators", first, slices.Sorted(maps.Keys(map[string]int{"b": 1, "a": 2})), unique.Make("a") == unique.Make("a"))
}

func main() {
	linker()
	methods()
	types()
	tracebacks()
	collector()
	dep.Call(func() { panic(codeError{9}) })
}

var shared = " new variable"

func hooked() string { return "new function" }
