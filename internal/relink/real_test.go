package relink

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A package's test binary has that package, and each that imports it, in another version than the base has.
func TestStandardLibraryPassesAsAPatch(t *testing.T) {
	if *stdTests == "" {
		t.Skip("set -relink.std, or run `make relink`")
	}
	t.Parallel()
	native.emulator(t)
	x := native.build(t, "testdata/std").index(t)
	for path := range strings.SplitSeq(*stdTests, ",") {
		t.Run(path, func(t *testing.T) {
			b := native.tryBuild(t, "testdata/std", "test -c -vet=off", path)
			if b.failure != "" {
				t.Fatal(b.failure)
			}
			patched, patch := b.patch(t, x)
			if !slices.Contains(patch.Packages, path) {
				t.Fatalf("the patch has only %v", patch.Packages)
			}
			// That test of reflect expects a program to have one module, and so one sorted list of types.
			cmd := exec.CommandContext(t.Context(), patched, "-test.short", "-test.v", "-test.skip=^TestTypelinksSorted$")
			cmd.Dir = strings.TrimSpace(native.run(t, "", "list", "-f", "{{.Dir}}", path))
			out, err := cmd.CombinedOutput()
			passed := strings.Count(string(out), "\n--- PASS")
			if err != nil || passed == 0 {
				t.Fatalf("%v\n%s", err, regexp.MustCompile(`(?m)^ *(=== |--- PASS).*\n`).ReplaceAll(out, nil))
			}
			t.Logf("%d tests passed, with %d packages in a patch of %d kB", passed, len(patch.Packages), patchBytes(patch)>>10)
		})
	}
}

// This measures any program, and adds a file to its main package without touching its folder.
func TestOutsideProgram(t *testing.T) {
	if *outside == "" {
		t.Skip("set -relink.main to the folder of a main package")
	}
	dir, err := filepath.Abs(*outside)
	check(t, err)
	// The patched program exits in its last initialiser, so it does none of its own work.
	added, overlay := filepath.Join(t.TempDir(), "added.go"), filepath.Join(t.TempDir(), "overlay.json")
	writeFile(t, added, "package main\n\nimport \"os\"\n\nfunc init() { println(\"patched\"); os.Exit(0) }\n")
	text, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(dir, "zzz_added.go"): added}})
	check(t, err)
	writeFile(t, overlay, string(text))
	base, edited := native.build(t, dir), native.build(t, dir, "-overlay="+overlay)

	measure := func(name string, work func()) {
		var before, after syscall.Rusage
		check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
		start := time.Now()
		work()
		check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
		cpu := time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
		t.Logf("%s: %v, and %v of CPU", name, time.Since(start).Round(time.Millisecond), cpu.Round(time.Millisecond))
	}
	var x *Index
	measure("index", func() { x = base.index(t) })
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	info, err := x.store.file.Stat()
	check(t, err)
	t.Logf("%d packages, %d symbols verified; heap %d MB, at most %d MB; temporary file %d MB",
		len(x.known.packages), x.Verified, memory.HeapAlloc>>20, memory.HeapSys>>20, info.Sys().(*syscall.Stat_t).Blocks>>11)
	var patch *Patch
	for _, name := range []string{"first patch", "second patch"} {
		measure(name, func() { patch, err = x.Patch(t.Context(), edited.call) })
		check(t, err)
	}
	t.Logf("%d kB in %d writes, for %v", patchBytes(patch)>>10, len(patch.Writes), patch.Packages)
	patched := apply(t, x, patch)
	edited.compareSymbols(t, x, patched)
	if output := edited.compare(t, patched); !strings.Contains(output, "patched") {
		t.Errorf("the program printed %q", output)
	}
}
