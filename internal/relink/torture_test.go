package relink

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestPatchedProgramPrintsWhatTheStockOneDoes(t *testing.T) {
	eachToolchain(t, true, func(t *testing.T, c toolchain) {
		const dir, common = "testdata/torture", "-ldflags=-s -w -X torture/dep.Version=same"
		base := c.build(t, dir, common+" -X torture/dep.Changed=old -X torture/dep.Removed=old")
		edited := c.build(t, dir, "-tags=edited", common+" -X torture/dep.Changed=new -X torture/dep.Added=new -X torture/dep.Unused=new -X main.version=v2")
		x := base.index(t)

		patched, patch := edited.patch(t, x)
		// With clobberfree, a pointer that the collector misses shows at once. fips140 has the program check its own bytes.
		output := edited.compare(t, patched, "GODEBUG=clobberfree=1,fips140=on")
		for _, want := range []string{"[dep early late new lib user main]", "-X: v2 same new new none new", "GODEBUG default: <nil>", "profiles: true true true", "panic: code 9"} {
			if !strings.Contains(output, want) {
				t.Errorf("the stock linker's program does not print %q:\n%s", want, output)
			}
		}
		own := slices.DeleteFunc(slices.Clone(patch.Packages), func(path string) bool { return !strings.HasPrefix(path, "torture/") })
		if want := []string{"torture/body", "torture/early", "torture/late", "torture/lib", "torture/renamed"}; !slices.Equal(own, want) {
			t.Errorf("the patch has the packages %v, want %v", own, want)
		}
		if info, err := os.Stat(patched); err != nil || info.Size() != patch.Size || patch.Size > 16<<20 {
			t.Errorf("the patched file has %d bytes, so it holds zeroed variables (%v)", patch.Size, err)
		}
		for _, other := range []*Index{x, base.index(t)} {
			if again, err := other.Patch(t.Context(), edited.call); err != nil || !reflect.DeepEqual(again, patch) {
				t.Errorf("a second patch differs from the first (%v)", err)
			}
		}

		undone, patch := base.patch(t, x)
		base.compare(t, undone)
		if len(patch.Packages) > 0 {
			t.Errorf("with the edit undone, the base differs from itself in %v", patch.Packages)
		}

		// The way back drops packages and types, and adds none of the standard library.
		back, _ := base.patch(t, edited.index(t))
		got, want := c.output(t, back), c.output(t, base.binary)
		// A base that can read the memory profile keeps it on.
		if strings.Replace(got, " 524288 ", " 0 ", 1) != want {
			t.Errorf("patched back, the program prints\n%s\nwant\n%s", got, want)
		}
	})
}

// Each of these looks like something that a patch must refuse.
func TestOrdinaryEditsAreNotRefused(t *testing.T) {
	t.Parallel()
	const module = "module runtime.example.com/small\n\ngo 1.25\n"
	program := func(source string) string {
		return smallProgram(t, map[string]string{"go.mod": module, "lib/lib.go": "package lib\n\n" + source,
			"main.go": "package main\n\nimport \"runtime.example.com/small/lib\"\n\nfunc main() { println(lib.F()) }\n"})
	}
	x := native.build(t, program("func F() int { return 1 }\n")).index(t)
	b := native.build(t, program(`import (
	"runtime"
	"sync/atomic"
)

// The name of this variable's symbol begins as the runtime's do.
var N atomic.Int64

// The compiler marks the wrappers of this type's methods as go:nosplit.
type counter struct{ *atomic.Int64 }

var adder interface{ Add(int64) int64 } = counter{&N}

func F() int64 {
	// This package defines the instantiation, under a name of the runtime's.
	runtime.AddCleanup(new([9]int), func(counter) {}, counter{})
	return adder.Add(2)
}
`))
	patched, _ := b.patch(t, x)
	if output := b.compare(t, patched); !strings.HasPrefix(output, "2\n") {
		t.Errorf("the program printed %q", output)
	}
}

// Libraries such as modern-go/reflect2 find a type by its name in this way.
func TestALibraryThatListsTypesFindsNewOnes(t *testing.T) {
	const source = `package lib

import (
	"reflect"
	"unsafe"
)

//go:linkname typelinks reflect.typelinks
func typelinks() ([]unsafe.Pointer, [][]int32)

//go:linkname resolveTypeOff reflect.resolveTypeOff
func resolveTypeOff(unsafe.Pointer, int32) unsafe.Pointer

type Old struct{}

func F() string {
	want := reflect.TypeOf([]Old{})
	sections, offsets := typelinks()
	for i, section := range sections {
		for _, offset := range offsets[i] {
			if resolveTypeOff(section, offset) == reflect.ValueOf(want).UnsafePointer() {
				return "found " + want.String()
			}
		}
	}
	return "not found"
}
`
	eachToolchain(t, false, func(t *testing.T, c toolchain) {
		x := c.build(t, smallProgram(t, map[string]string{"lib/lib.go": source})).index(t)
		edited := c.build(t, smallProgram(t, map[string]string{"lib/lib.go": strings.ReplaceAll(source, "Old", "New")}))
		if !x.known.target.linkTables {
			_, err := x.Patch(t.Context(), edited.call)
			wantRefusal(t, err, "lists all types")
			return
		}
		patched, _ := edited.patch(t, x)
		if output := edited.compare(t, patched); !strings.HasPrefix(output, "found []lib.New") {
			t.Errorf("the program printed %q", output)
		}
	})
}

func TestFIPSChecksumCoversRelocatedCode(t *testing.T) {
	t.Parallel()
	b := native.build(t, smallProgram(t, map[string]string{
		"lib/lib.go": "package lib\n\nimport \"crypto/sha256\"\n\nfunc F() byte { return sha256.Sum256(nil)[0] }\n",
	}))
	x := b.index(t)
	// The package's functions move, so the rest of the FIPS module calls them at new addresses.
	b.call, _ = b.call.withArchive(t, "crypto/internal/fips140", replacing("invalid self-test", "INVALID SELF-TEST"))
	patch, err := x.Patch(t.Context(), b.call)
	check(t, err)
	if output := b.compare(t, apply(t, x, patch), "GODEBUG=fips140=debug"); !strings.Contains(output, "verified code+data") || len(patch.Packages) != 1 {
		t.Errorf("with a patch of %v, the program prints\n%s", patch.Packages, output)
	}
}
