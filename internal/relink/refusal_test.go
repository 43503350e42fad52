package relink

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// smallProgram writes a module whose main function prints the result of lib.F.
func smallProgram(t *testing.T, changes map[string]string) string {
	t.Helper()
	native.emulator(t)
	files := map[string]string{
		"go.mod":     "module small\n\ngo 1.25\n",
		"main.go":    "package main\n\nimport \"small/lib\"\n\nvar number int\n\nfunc main() { println(lib.F(), number) }\n",
		"lib/lib.go": "package lib\n\n//go:noinline\nfunc F() string { return \"first text\" }\n",
	}
	maps.Copy(files, changes)
	dir := t.TempDir()
	for name, text := range files {
		writeFile(t, filepath.Join(dir, name), text)
	}
	return dir
}

// with returns the call with further flags.
func (c Call) with(flags ...string) Call {
	c.Args = slices.Insert(slices.Clone(c.Args), len(c.Args)-1, flags...)
	return c
}

// withArchive returns the call with a changed copy of a package's archive, and the copy's path.
func (c Call) withArchive(t *testing.T, path string, change func([]byte) []byte) (Call, string) {
	t.Helper()
	parsed, err := parseCall(c)
	check(t, err)
	archive := filepath.Join(t.TempDir(), "copy.a")
	writeFile(t, archive, string(change(readFile(t, parsed.archives[path]))))
	if path == "main" {
		c.Args = append(slices.Clone(c.Args[:len(c.Args)-1]), archive)
		return c, archive
	}
	writeFile(t, archive+".cfg", "packagefile "+path+"="+archive+"\n")
	return c.with("-importcfg", archive+".cfg"), archive
}

func replacing(old, replacement string) func([]byte) []byte {
	return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(replacement)) }
}

func TestIndexRefuses(t *testing.T) {
	t.Parallel()
	b := native.build(t, smallProgram(t, nil))
	refuses := func(t *testing.T, binary string, call Call, reason string) {
		t.Helper()
		_, err := NewIndex(t.Context(), binary, call, t.TempDir())
		wantRefusal(t, err, reason)
	}

	t.Run("flags", func(t *testing.T) {
		for flags, reason := range map[string]string{
			"-race":                                "flag -race is not supported",
			"-fipso fips.o":                        "flag -fipso is not supported",
			"-buildmode=pie":                       "flag -buildmode=pie is not supported",
			"-linkmode external":                   "flag -linkmode=external is not supported",
			"-w=false":                             "flag -w=false is not supported",
			"-X=runtime.godebugDefault=fips140=on": "FIPS 140 mode",
			"-X main.number=1":                     "not a string variable",
			"-X nonsense":                          "not of the form",
			"-importcfg missing":                   "list of packages is unreadable",
			"-X runtime.godebugDefault=other=1":    "runtime.godebugDefault of package runtime is not in the binary",
		} {
			refuses(t, b.binary, b.call.with(strings.Fields(flags)...), reason)
		}
		unstripped := b.call
		unstripped.Args = slices.DeleteFunc(slices.Clone(b.call.Args), func(arg string) bool { return arg == "-s" })
		refuses(t, b.binary, unstripped, "debugging information")
		refuses(t, b.binary, Call{}, "no arguments")
	})

	t.Run("toolchains", func(t *testing.T) {
		for _, c := range []struct{ old, replacement, reason string }{
			{" go1.2", " go1.9", "the Go release go1.9"},
			{"go object linux", "go object plan9", "the platform plan9/"},
			{"regabiargs", "fieldtrack", "GOEXPERIMENT"},
			{"go object ", "\x7fELF      ", "not a Go object"},
		} {
			call, _ := b.call.withArchive(t, "main", replacing(c.old, c.replacement))
			refuses(t, b.binary, call, c.reason)
		}
		for _, version := range []string{"go1.27rc1", "go1.24.9", "devel go1.28-abc", "go1.26.3 (vendor)"} {
			_, err := newTarget("go object linux amd64 "+version+" GOAMD64=v1 X:regabiargs", "")
			wantRefusal(t, err, "the Go release "+version+" is not supported")
		}
	})

	t.Run("damaged base", func(t *testing.T) {
		whole := readFile(t, b.binary)
		f, err := elf.NewFile(bytes.NewReader(whole))
		check(t, err)
		text := f.Section(".text")
		for name, offset := range map[string]int{
			"code":            int(f.Entry - text.Addr + text.Offset),
			"constant":        bytes.Index(whole, []byte("first text")),
			"function's name": bytes.Index(whole, []byte("small/lib.F\x00")),
			"file's name":     bytes.Index(whole, []byte("lib/lib.go\x00")),
			"FIPS checksum":   int(f.Section(".go.fipsinfo").Offset) + 20,
		} {
			damaged, path := slices.Clone(whole), filepath.Join(t.TempDir(), name)
			damaged[offset]++
			writeFile(t, path, string(damaged))
			refuses(t, path, b.call, "is not in the binary as it was expected to be")
		}
		for _, content := range [][]byte{nil, []byte("#!/bin/sh\n"), whole[:len(whole)/2]} {
			path := filepath.Join(t.TempDir(), "base")
			writeFile(t, path, string(content))
			refuses(t, path, b.call, "")
		}
	})

	t.Run("archive of another build", func(t *testing.T) {
		call, _ := b.call.withArchive(t, "small/lib", replacing("first text", "other text"))
		refuses(t, b.binary, call, "is not in the binary as it was expected to be")
	})
}

// The stock linker rejects each of these programs, so a patch must not run it.
func TestPatchRefusesWhatDoesNotLink(t *testing.T) {
	eachToolchain(t, false, func(t *testing.T, c toolchain) {
		x := c.build(t, smallProgram(t, nil)).index(t)
		const header = "package lib\n\nimport _ \"unsafe\"\n\n"
		for reason, source := range map[string]string{
			"needs a symbol that no package defines": "//go:linkname F nowhere.F\nfunc F() string\n",
			"is defined twice":                       "//go:linkname F runtime.GOROOT\nfunc F() string { return \"\" }\n",
			"new reference to runtime.gcenable":      "//go:linkname enable runtime.gcenable\nfunc enable()\n\nfunc F() string { enable(); return \"\" }\n",
			"might need too much stack":              "var N int\n\n//go:nosplit\n//go:noinline\nfunc F() string { var b [2000]byte; b[N] = 1; N = int(b[N+1]); return \"\" }\n",
		} {
			b := c.tryBuild(t, smallProgram(t, map[string]string{"lib/lib.go": header + source}), "build")
			if b.failure == "" {
				t.Errorf("the stock linker accepts\n%s", source)
			}
			_, err := x.Patch(t.Context(), b.call)
			wantRefusal(t, err, reason)
		}
	})
}

func TestPatchTrustsOnlyContent(t *testing.T) {
	t.Parallel()
	dir := smallProgram(t, nil)
	base := native.build(t, dir)
	x := base.index(t)
	check(t, os.RemoveAll(base.work))
	writeFile(t, filepath.Join(dir, "lib/lib.go"), "package lib\n\n//go:noinline\nfunc F() string { return \"other text\" }\n")
	edited := native.build(t, dir)
	prints := func(call Call, want string) {
		t.Helper()
		patch, err := x.Patch(t.Context(), call)
		check(t, err)
		if got := native.output(t, apply(t, x, patch)); !strings.HasPrefix(got, want) || !slices.Equal(patch.Packages, []string{"small/lib"}) {
			t.Errorf("a patch of %v prints %q, want one of small/lib that prints %q", patch.Packages, got, want)
		}
	}
	refuses := func(call Call, reason string) {
		t.Helper()
		_, err := x.Patch(t.Context(), call)
		wantRefusal(t, err, reason)
	}

	// The go command has compiled main again, but to the same object.
	call, archive := edited.call.withArchive(t, "small/lib", bytes.Clone)
	prints(call, "other text")

	// The archive is overwritten in place, and keeps its size and its time of modification.
	writeFile(t, filepath.Join(dir, "lib/lib.go"), "package lib\n\n//go:noinline\nfunc F() string { return \"third text\" }\n")
	_, third := native.build(t, dir).call.withArchive(t, "small/lib", bytes.Clone)
	info, err := os.Stat(archive)
	check(t, err)
	writeFile(t, archive, string(readFile(t, third)))
	check(t, os.Chtimes(archive, info.ModTime(), info.ModTime()))
	prints(call, "third text")

	whole := readFile(t, archive)
	objects, err := goobj.Parse(whole)
	check(t, err)
	writeFile(t, archive, string(replacing(string(objects[0].Bytes()[:16]), string(objects[0].Bytes()[:8])+"outdated")(whole)))
	refuses(call, "package main was compiled against another version of small/lib")
	check(t, os.Truncate(archive, int64(len(whole)/2)))
	refuses(call, "package small/lib: the archive is cut short")
	check(t, os.Remove(archive))
	refuses(call, "no such file")
	refuses(edited.call.with("-checklinkname=0"), "flags have changed")
	changedRuntime, _ := edited.call.withArchive(t, "runtime", replacing("out of memory", "OUT OF MEMORY"))
	refuses(changedRuntime, "runtime has changed")
	prints(edited.call, "other text")

	original := readFile(t, base.binary)
	writeFile(t, base.binary, string(replacing("first text", "FIRST TEXT")(original)))
	refuses(edited.call, "has changed since it was linked")
	writeFile(t, base.binary, string(original))
	prints(edited.call, "other text")

	closed, err := NewIndex(t.Context(), edited.binary, edited.call, "")
	check(t, err)
	check(t, closed.Close())
	_, err = closed.Patch(t.Context(), edited.call)
	wantRefusal(t, err, "the index is unreadable")
}

func TestASettledFileIsReadAgainOnlyIfItChanges(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "file")
	var seen map[stamp]*content
	parsed := func(settled time.Duration) (called bool) {
		files := newFileSet(seen)
		defer files.close()
		files.settled = time.Now().Add(settled)
		_, _, err := files.read(path, unix.PROT_READ, func([]byte) (*content, error) {
			called = true
			return &content{}, nil
		})
		check(t, err)
		seen = files.seen
		return called
	}
	writeFile(t, path, "one")
	if got := []bool{parsed(-time.Hour), parsed(time.Hour), parsed(time.Hour)}; !slices.Equal(got, []bool{true, true, false}) {
		t.Errorf("a file that is young, then settled, then unchanged was parsed %v", got)
	}
	var before unix.Stat_t
	check(t, unix.Stat(path, &before))
	for now, modified := before, time.Unix(before.Mtim.Unix()); now.Ctim == before.Ctim; {
		writeFile(t, path, "two")
		check(t, os.Chtimes(path, modified, modified))
		check(t, unix.Stat(path, &now))
	}
	if !parsed(time.Hour) {
		t.Error("a file with new content, but the same size and time of modification, was not parsed again")
	}
}

// Every 13th byte of an object is damaged in turn. Any result will do, except a panic or another kind of error.
func TestDamagedObjectsNeverPanic(t *testing.T) {
	if testing.Short() {
		t.Skip("the test makes hundreds of patches")
	}
	t.Parallel()
	b := native.build(t, smallProgram(t, nil))
	x := b.index(t)
	call, archive := b.call.withArchive(t, "main", bytes.Clone)
	whole, refused := readFile(t, archive), 0
	for at := bytes.Index(whole, []byte("\x00go120ld")); at < len(whole); at += 13 {
		damaged := slices.Clone(whole)
		damaged[at] ^= 0x14
		writeFile(t, archive, string(damaged))
		if _, err := x.Patch(t.Context(), call); err != nil {
			wantRefusal(t, err, "")
			refused++
		}
	}
	if refused == 0 {
		t.Error("no damage was refused")
	}
}

// countdown is a context that is cancelled after a number of calls of Err.
type countdown struct {
	context.Context
	left *int
}

func (c countdown) Err() error {
	*c.left--
	if *c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestIndexStopsWhereverItIsCancelled(t *testing.T) {
	t.Parallel()
	b := native.build(t, smallProgram(t, nil))
	const plenty = 1 << 30
	left, dir := plenty, t.TempDir()
	x, err := NewIndex(countdown{t.Context(), &left}, b.binary, b.call, dir)
	check(t, err)
	check(t, x.Close())
	total := plenty - left
	if total < x.Verified {
		t.Errorf("the index looked at its context %d times for %d symbols", total, x.Verified)
	}
	for _, after := range []int{0, 5, total / 4, total / 2, total * 3 / 4, total * 9 / 10, total - 3} {
		left = after
		if _, err := NewIndex(countdown{t.Context(), &left}, b.binary, b.call, dir); !errors.Is(err, context.Canceled) || left < -3 {
			t.Errorf("cancelled at look %d of %d, the index looked %d more times and returned %v", after, total, -left, err)
		}
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("the indexes left %v behind (%v)", files, err)
	}
}
