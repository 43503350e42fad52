package relink

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var (
	moreGo   = flag.String("relink.go", "", "test with these go commands, separated by commas, rather than the one in PATH")
	full     = flag.Bool("relink.full", false, "run the sequences of edits on both architectures")
	numSeeds = flag.Uint64("relink.seeds", 1, "the number of sequences of edits for each toolchain")
	stdTests = flag.String("relink.std", "", "run the tests of these standard packages, separated by commas, as patches")
	outside  = flag.String("relink.main", "", "index and patch the main package in this folder, and print the costs")
)

// toolchain is a go command, with the architecture that it builds for.
type toolchain struct{ goCommand, arch string }

var native = toolchain{"go", runtime.GOARCH}

// eachToolchain runs test for the native architecture, and for the other if cross is set.
func eachToolchain(t *testing.T, cross bool, test func(*testing.T, toolchain)) {
	if testing.Short() {
		t.Skip("the test builds many programs")
	}
	t.Parallel()
	for goCommand := range strings.SplitSeq(cmp.Or(*moreGo, "go"), ",") {
		for _, arch := range []string{"amd64", "arm64"} {
			if c := (toolchain{goCommand, arch}); cross || arch == runtime.GOARCH {
				t.Run(strings.TrimSpace(c.run(t, "", "env", "GOVERSION"))+"_"+arch, func(t *testing.T) {
					t.Parallel()
					c.emulator(t)
					test(t, c)
				})
			}
		}
	}
}

// emulator returns the words that come before a program to run it.
func (c toolchain) emulator(t *testing.T) []string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("patched programs run only on Linux")
	}
	if c.arch == runtime.GOARCH {
		return nil
	}
	qemu := map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[c.arch]
	if _, err := exec.LookPath(qemu); err != nil {
		stop := t.Skipf
		if os.Getenv("DEVLOOP_REQUIRE_KIND") == "1" || *full {
			stop = t.Fatalf
		}
		stop("%s is not in PATH; install the package qemu-user", qemu)
	}
	return []string{qemu}
}

func (c toolchain) command(t *testing.T, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), c.goCommand, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+c.arch, "GOROOT=", "GOFLAGS=-buildvcs=false", "GOWORK=off", "GOGC=400")
	if c.goCommand != "go" {
		cmd.Env = append(cmd.Env, "GOTOOLCHAIN=local")
	}
	return cmd
}

func (c toolchain) run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	out, err := c.command(t, dir, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// built is what one run of the go command made.
type built struct {
	toolchain
	binary string
	call   Call
	// work has the call's importcfg, and the archives that were not in the build cache.
	work string
	// failure is the go command's output, if the linker failed.
	failure string
}

// tryBuild runs `go build` or `go test -c`, and records its call of the linker.
func (c toolchain) tryBuild(t *testing.T, dir, verb string, args ...string) built {
	t.Helper()
	out := t.TempDir()
	b := built{toolchain: c, binary: filepath.Join(out, "stock"), work: t.TempDir()}
	script := filepath.Join(out, "record")
	writeFile(t, script, `case $1 in */link) printf '%s\000' "$PWD" "$GOROOT" "$@" >"$0.call";; esac; exec "$@"`)
	flags := []string{"-work", `-toolexec=/bin/sh "` + script + `"`, "-ldflags=-s -w", "-o", b.binary}
	if c.arch != runtime.GOARCH {
		// The standard library has to be compiled for this architecture anyway, so it is the one that tests -trimpath.
		flags = append(flags, "-trimpath")
	}
	cmd := c.command(t, dir, slices.Concat(strings.Fields(verb), flags, args)...)
	cmd.Env = append(cmd.Env, "GOTMPDIR="+b.work)
	output, err := cmd.CombinedOutput()
	if err != nil {
		b.failure = fmt.Sprintf("%v\n%s", err, output)
	}
	text, _ := os.ReadFile(script + ".call")
	words := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	if !slices.Contains(words, "-importcfg") {
		t.Fatalf("the go command did not link: %s", b.failure)
	}
	b.call = Call{Dir: words[0], GOROOT: words[1], Args: words[2:]}
	return b
}

func (c toolchain) build(t *testing.T, dir string, args ...string) built {
	t.Helper()
	b := c.tryBuild(t, dir, "build", args...)
	if b.failure != "" {
		t.Fatal(b.failure)
	}
	return b
}

func (b built) index(t *testing.T) *Index {
	t.Helper()
	x, err := NewIndex(t.Context(), b.binary, b.call, t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, x.Close()) })
	return x
}

// patch applies the patch for b to a copy of the index's base, compares the copy with b's binary, and returns its path.
func (b built) patch(t *testing.T, x *Index) (string, *Patch) {
	t.Helper()
	patch, err := x.Patch(t.Context(), b.call)
	check(t, err)
	path := apply(t, x, patch)
	b.compareSymbols(t, x, path)
	return path, patch
}

func apply(t *testing.T, x *Index, patch *Patch) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "patched")
	f, err := os.Create(path + ".tmp")
	check(t, err)
	_, err = f.Write(readFile(t, x.basePath))
	check(t, errors.Join(err, patch.Apply(f), f.Chmod(0o755), f.Close()))
	// A process that another test forks may still hold f open, and Linux does not run a file that is open for writing.
	check(t, exec.CommandContext(t.Context(), "cp", f.Name(), path).Run())
	return path
}

// unstable matches addresses, the arguments in tracebacks and the numbers of goroutines.
var unstable = regexp.MustCompile(`0x[0-9a-f]+\??|goroutine \d+`)

// output runs a program, and returns all that it wrote and its exit code.
func (c toolchain) output(t *testing.T, binary string, env ...string) string {
	t.Helper()
	args := append(c.emulator(t), binary)
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env = append([]string{"GOMAXPROCS=2"}, env...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return unstable.ReplaceAllString(string(out), "X") + cmd.ProcessState.String()
}

// compare checks that a patched program prints what b's binary does, and returns that.
func (b built) compare(t *testing.T, patched string, env ...string) string {
	t.Helper()
	want, got := b.output(t, b.binary, env...), b.output(t, patched, env...)
	wantLines, gotLines := strings.Split(want, "\n"), strings.Split(got, "\n")
	for i := range max(len(wantLines), len(gotLines)) {
		if i >= len(wantLines) || i >= len(gotLines) || wantLines[i] != gotLines[i] {
			from := func(lines []string) string {
				return strings.Join(lines[min(i, len(lines)):min(i+25, len(lines))], "\n")
			}
			t.Fatalf("with %v, from line %d the patched program prints\n%s\n\nand the stock linker's prints\n%s", env, i+1, from(gotLines), from(wantLines))
		}
	}
	return want
}

func wantRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	var refusal *Refusal
	if !errors.As(err, &refusal) || !strings.Contains(refusal.Reason, reason) {
		t.Errorf("got %v, want a refusal with %q", err, reason)
	}
}

func patchBytes(p *Patch) (n int) {
	for _, w := range p.Writes {
		n += len(w.Data)
	}
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	check(t, err)
	return b
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
}
