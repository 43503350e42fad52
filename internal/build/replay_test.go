package build

import (
	"context"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/relink"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// saver edits a project as a user does, and builds it as the loop does.
type saver struct {
	*Builder
	t       *testing.T
	log     string
	scanner *watch.Scanner
}

// The ways to a binary: the `go build` commands that ran, and how it was linked.
const (
	wayStock        = "stock"
	wayPatch        = "patch"
	wayPlannedStock = "plan stock"
	wayPlannedPatch = "plan patch"
	wayGo           = "build stock"
	wayPlannedGo    = "plan build stock"
)

const (
	opaqueWord = "//go:noinline\nfunc Word() string { return %q }"
	// failingWord has a failpoint, which prints its value.
	failingWord = "//go:noinline\nfunc Word() string {\n// gofail: var Here string\n// return Here\nreturn %q\n}"
	wordsMain   = `package main

import (
	"example.test/lib"
	"example.test/op/mid"
	"example.test/op/side"
)

var version = "unset"

func main() { println(version + " " + mid.Word() + side.Word + lib.Word()) }
`
)

func low(format string, args ...any) map[string]string {
	return map[string]string{"low/low.go": "package low\n\n" + fmt.Sprintf(format, args...) + "\n"}
}

// newSaver returns a project whose main package prints a word from each of low, side and a replaced module.
func newSaver(t *testing.T, env ...string) *saver {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux programs are patched")
	}
	t.Parallel()
	tools := t.TempDir()
	const loggingGo = `#!/bin/sh
case " $* " in " build "*" -n "*) printf 'plan ' >>"$0.log" ;; " build "*) printf 'build ' >>"$0.log" ;; esac
exec %q "$@"
`
	write(t, tools, map[string]string{"go": fmt.Sprintf(loggingGo, must(exec.LookPath("go"))(t))})
	b := project(t, map[string]string{
		"go.mod":       "module example.test/op\n\ngo 1.24\n\nrequire example.test/lib v0.0.0\n\nreplace example.test/lib => ./lib\n",
		"lib/go.mod":   "module example.test/lib\n\ngo 1.24\n",
		"lib/lib.go":   "package lib\n\nfunc Word() string { return \"x\" }\n",
		"mid/mid.go":   "package mid\n\nimport \"example.test/op/low\"\n\nfunc Word() string { return low.Word() }\n",
		"side/side.go": "package side\n\nconst Word = \"1\"\n",
		"cmd/main.go":  wordsMain,
	}, append(env, "PATH="+tools+":"+os.Getenv("PATH"))...)
	write(t, b.opts.Dir, low(opaqueWord, "a"))
	t.Cleanup(b.Close)
	// A small program needs few packages of the standard library, which may or may not be in the build cache.
	b.longBuild.packages = 100
	return &saver{Builder: b, t: t, log: filepath.Join(tools, "go.log"), scanner: watch.NewScanner()}
}

func (s *saver) scan() Request {
	r := request(s.t, s.Builder)
	r.Recipe.Ldflags = []string{"-buildid=same", "-X", `"main.version=it's $WORK"`}
	set := must(watch.GoInputs(s.t.Context(), watch.GoQuery{Dir: r.Recipe.Dir, Package: r.Recipe.Package, Env: s.GoEnv(r.Recipe, host)}))(s.t)
	seen := s.scanner.Scan(set)
	r.Sources, r.MayPatch = seen.Paths(), true
	r.Inputs = &Inputs{Set: set, Seen: seen, Unchanged: func() bool { return s.scanner.Scan(set).Untouched(seen) }}
	return r
}

// save writes files, and wants a binary that was made in that way and prints those words.
func (s *saver) save(files map[string]string, way, words string) Binary {
	s.t.Helper()
	write(s.t, s.opts.Dir, files)
	r := s.scan()
	_ = os.Remove(s.log)
	binary := must(s.Compile(s.t.Context(), r))(s.t)
	got, _ := os.ReadFile(s.log)
	if got := string(got) + map[bool]string{false: wayStock, true: wayPatch}[binary.Patch != nil]; got != way {
		s.t.Fatalf("the way to %q was %q, want %q (%s)", words, got, way, binary.NotPatched)
	}
	s.wantWords(binary, words)
	return binary
}

func (s *saver) wantWords(binary Binary, words string) {
	s.t.Helper()
	wantOutput(s.t, binary, "it's $WORK "+words)
}

func (s *saver) prepare() {
	s.t.Helper()
	if why := s.Prepare(s.t.Context(), s.scan()); why != "" {
		s.t.Fatal(why)
	}
}

// goBuild returns the go command's binary of the files on disk.
func (s *saver) goBuild() Binary {
	r, plain := s.scan(), s.opts
	r.Inputs, plain.StateDir = nil, s.t.TempDir()
	return must(New(plain).Compile(s.t.Context(), r))(s.t)
}

func (s *saver) wantStock(binary, want Binary) {
	s.t.Helper()
	if stock := must(s.Stock(s.t.Context(), binary))(s.t); stock.Sum != want.Sum || stock.Patch != nil || stock.Platform != host {
		s.t.Fatalf("the stock binary %+v is not the go command's", stock)
	}
}

// TestSavesRunWhatGoBuildMakes edits a program in ways that a plan covers and in ways that it does not. Each patched
// program must print the edit, and its stock binary must be the go command's, byte for byte.
func TestSavesRunWhatGoBuildMakes(t *testing.T) {
	s := newSaver(t)
	first := s.save(nil, wayGo, "a1x")
	s.prepare()
	const embedding = "package side\n\nimport _ \"embed\"\n\n//go:embed word.*\nvar source string\n\nvar Word = source[len(source)-1:]\n"
	const debugMain = "//go:debug panicnil=1\n\n" + wordsMain + "func init() { defer func() { if recover() == nil { lib.Mark() } }(); panic(nil) }\n"
	for _, step := range []struct {
		what       string
		files      map[string]string
		way, words string
	}{
		{"a first edit", low(opaqueWord, "b"), wayPatch, "b1x"},
		{"a body that importers inline", low(`func Word() string { return "c" }`), wayPatch, "c1x"},
		{"another package", map[string]string{"side/side.go": "package side\n\nconst Word = \"2\"\n"}, wayPatch, "c2x"},
		{"a replaced module", map[string]string{"lib/lib.go": "package lib\n\nvar w = \"y\"\n\nfunc Word() string { return w }\n\nfunc Mark() { w = \"z\" }\n"}, wayPatch, "c2y"},
		{"a compile error", low(`func Word() string { return 1 }`), "", "low/low.go:3"},
		{"its fix", low(opaqueWord, "d"), wayPatch, "d2y"},
		{"a library that is new to the build", low("import \"unicode/utf16\"\n\nfunc Word() string { return string(utf16.Decode([]uint16{'e'})) }"), wayPlannedPatch, "e2y"},
		{"a new package and a new file", map[string]string{
			"low/more.go":  "package low\n\nimport _ \"example.test/op/deep\"\n",
			"deep/deep.go": "package deep\n\nimport \"example.test/lib\"\n\nfunc init() { lib.Mark() }\n",
		}, wayPlannedPatch, "e2z"},
		{"a removed import", map[string]string{"low/more.go": "package low\n"}, wayPlannedPatch, "e2y"},
		{"a runtime setting", map[string]string{"cmd/main.go": debugMain}, wayPlannedPatch, "e2z"},
		{"a package outside the new plan", low(opaqueWord, "f"), wayPlannedPatch, "f2z"},
		{"an embedded Go file", map[string]string{"side/side.go": embedding, "side/word.go": "package side //3"}, wayPlannedPatch, "f3z"},
		{"an edit of the embedded file", map[string]string{"side/word.go": "package side //4"}, wayPlannedPatch, "f4z"},
	} {
		t.Log(step.what)
		if step.way == "" {
			write(t, s.opts.Dir, step.files)
			_, err := s.Compile(t.Context(), s.scan())
			wantError(t, err, step.words)
			continue
		}
		binary := s.save(step.files, step.way, step.words)
		if binary.Patch.BaseSum != first.Sum {
			t.Fatal("the base is not the first binary")
		}
		// The plain build comes second, since it fills the build cache.
		s.wantStock(binary, s.goBuild())
	}
}

func TestAPatchMakesItsBinaryFromItsBase(t *testing.T) {
	s := newSaver(t, "GOFLAGS=-trimpath")
	s.save(nil, wayGo, "a1x")
	s.prepare()
	binary := s.save(low(opaqueWord, "b"), wayPatch, "b1x")
	f := must(os.Create(filepath.Join(t.TempDir(), "copy")))(t)
	defer func() { _ = f.Close() }()
	must(f.Write(must(os.ReadFile(binary.Patch.BasePath))(t)))(t)
	if err := (&relink.Patch{Size: binary.Patch.Size, Writes: binary.Patch.Writes}).Apply(f); err != nil {
		t.Fatal(err)
	}
	if must(fileSum(f.Name()))(t) != must(fileSum(binary.Path))(t) || crc32.ChecksumIEEE(must(os.ReadFile(f.Name()))(t)) != binary.Patch.CRC {
		t.Error("the writes or the CRC do not fit the binary")
	}

	// The stock binary is that of the patch's code, whatever has been compiled since.
	want, later := s.goBuild(), s.save(low(opaqueWord, "c"), wayPatch, "c1x")
	s.Prune([]string{binary.Sum, later.Sum})
	s.wantStock(binary, want)
	s.save(low(opaqueWord, "d"), wayPatch, "d1x")
	if undone := s.save(low(opaqueWord, "c"), wayPatch, "c1x"); undone.Sum != later.Sum || later.Sum == binary.Sum {
		t.Error("the sums do not follow the code")
	}
}

func TestFailpointsArePatchedIn(t *testing.T) {
	s := newSaver(t)
	write(t, s.opts.Dir, map[string]string{"cmd/os.go": "package main\n\nimport _ \"os\"\n"})
	s.save(low(failingWord, "a"), wayGo, "a1x")
	s.prepare()
	binary := s.save(low(failingWord, "b"), wayPatch, "b1x")
	if binary.Failpoints["Here"] != "string" {
		t.Errorf("got the failpoints %v", binary.Failpoints)
	}
	s.wantStock(binary, s.goBuild())
	s.wantStock(s.save(low(opaqueWord, "c"), wayPlannedPatch, "c1x"), s.goBuild())
}

func TestReplaysWithoutPrepare(t *testing.T) {
	s := newSaver(t)
	s.save(nil, wayGo, "a1x")
	s.save(low(opaqueWord, "b"), wayPlannedStock, "b1x")
	binary := s.save(low(opaqueWord, "c"), wayStock, "c1x")
	s.wantStock(binary, s.goBuild())
	s.Close()
	wantNoScratch(t, s.Builder)

	// A new loop finds that binary, and can make it the base.
	s.Builder = New(s.opts)
	defer s.Close()
	s.save(nil, wayStock, "c1x")
	cancelled, cancel := context.WithCancel(t.Context())
	r := s.scan()
	r.Inputs.Unchanged = func() bool {
		if got, _ := os.ReadFile(s.log); string(got) == "plan plan " {
			cancel()
		}
		return true
	}
	s.Prepare(cancelled, r)
	s.save(low(opaqueWord, "d"), wayStock, "d1x")
	s.prepare()
	s.save(low(opaqueWord, "e"), wayPatch, "e1x")
}

func TestDoubtsEndInTheStockLinker(t *testing.T) {
	s := newSaver(t)
	s.save(nil, wayGo, "a1x")
	s.prepare()
	wantReason := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("got the reason %q, want %q", got, want)
		}
	}

	// The compiler reads a save that is undone before the build ends.
	write(t, s.opts.Dir, low(opaqueWord, "b"))
	r := s.scan()
	write(t, s.opts.Dir, low(opaqueWord, "undone"))
	must(s.Compile(t.Context(), r))(t)
	patched := s.save(low(opaqueWord, "b"), wayPatch, "b1x")

	// The base is damaged.
	write(t, filepath.Dir(patched.Patch.BasePath), map[string]string{"cmd": "damaged"})
	wantReason(s.save(low(opaqueWord, "c"), wayStock, "c1x").NotPatched, "damaged")
	s.prepare()
	patched = s.save(low(opaqueWord, "d"), wayPatch, "d1x")

	// A patch has crashed.
	s.Distrust(patched.Patch.BaseSum)
	wantReason(s.save(low(opaqueWord, "b"), wayStock, "b1x").NotPatched, "crashed")
	s.prepare()
	patched = s.save(low(opaqueWord, "d"), wayPatch, "d1x")

	// The state folder is deleted.
	want := s.goBuild()
	if err := os.RemoveAll(s.opts.StateDir); err != nil {
		t.Fatal(err)
	}
	s.wantStock(patched, want)
	s.save(low(opaqueWord, "e"), wayPlannedStock, "e1x")
	s.prepare()

	// A package has assembly. Its fingerprint of low is checked, since no plan compiles it.
	wantReason(s.save(map[string]string{"mid/empty.s": "\n"}, wayPlannedGo, "e1x").NotPatched, "example.test/op/mid needs more")
	s.prepare()
	s.save(low(opaqueWord, "f"), wayPatch, "f1x")
	s.save(low(`func Word() string { return "g" }`), wayGo, "g1x")

	// A setting rules patches out.
	write(t, s.opts.Dir, map[string]string{"goenv": "GOFLAGS=-ldflags=-R=4096\n"})
	must(s.Compile(t.Context(), s.scan()))(t)
	wantReason(s.Prepare(t.Context(), s.scan()), "-R")
	wantReason(s.save(low(`func Word() string { return "g" } //`), wayStock, "g1x").NotPatched, "-R")
	write(t, s.opts.Dir, map[string]string{"goenv": "GOFLAGS=-pgo=off\n"})
	wantReason(s.Prepare(t.Context(), s.scan()), "-pgo")
	wantReason(s.save(nil, wayGo, "g1x").NotPatched, "-pgo")
}

func TestATrimmedBuildCacheIsFilledAgain(t *testing.T) {
	s := newSaver(t)
	s.save(nil, wayGo, "a1x")
	s.prepare()
	// This archive belongs to this test alone, since it holds the project's path.
	trim := func() {
		side := must(s.goList("-export", "-f={{.Export}}", "./side"))(t)
		if err := os.Remove(side); err != nil {
			t.Fatal(err)
		}
	}
	patched := s.save(low(opaqueWord, "b"), wayPatch, "b1x")
	trim()
	s.wantWords(must(s.Stock(t.Context(), patched))(t), "b1x")
	trim()
	s.save(low(opaqueWord, "c"), wayGo, "c1x")
	s.prepare()
	patched = s.save(low(opaqueWord, "d"), wayPatch, "d1x")
	trim()
	write(t, s.opts.Dir, low(opaqueWord, "e"))
	_, err := s.Stock(t.Context(), patched)
	wantError(t, err, "devloop reload")
}

func (s *saver) goList(args ...string) (string, error) {
	recipe := request(s.t, s.Builder).Recipe
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Env = recipe.Dir, s.GoEnv(recipe, host)
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

func TestTheStoreStaysFlatAndAWornBaseIsRenewed(t *testing.T) {
	s := newSaver(t)
	parts := func(value int) map[string]string {
		files := map[string]string{"cmd/parts.go": "package main\n"}
		for i := range maxCarried + 1 {
			files[fmt.Sprintf("p%d/p.go", i)] = fmt.Sprintf("package p\n\nvar V = %d\n", value)
			files["cmd/parts.go"] += fmt.Sprintf("import _ \"example.test/op/p%d\"\n", i)
		}
		return files
	}
	first := s.save(parts(1), wayGo, "a1x")
	s.prepare()
	countFiles := func(keep Binary) (n int) {
		s.Prune([]string{keep.Sum})
		err := fs.WalkDir(os.DirFS(s.opts.StateDir), ".", func(_ string, _ fs.DirEntry, err error) error { n++; return err })
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	before := countFiles(s.save(low(opaqueWord, "b"), wayPatch, "b1x"))
	s.save(low(opaqueWord, "c"), wayPatch, "c1x")
	if after := countFiles(s.save(low(opaqueWord, "d"), wayPatch, "d1x")); after != before {
		t.Errorf("the store grew from %d to %d files", before, after)
	}

	// A wide edit alone leaves the base, since a new one would not make the same edit quicker.
	s.save(parts(2), wayPatch, "d1x")
	s.prepare()
	carrying := s.save(low(opaqueWord, "e"), wayPatch, "e1x")
	s.prepare()
	renewed := s.save(low(opaqueWord, "f"), wayPatch, "f1x")
	if carrying.Patch.BaseSum != first.Sum || renewed.Patch.BaseSum == first.Sum {
		t.Errorf("the bases of %s were %s and %s", first.Sum, carrying.Patch.BaseSum, renewed.Patch.BaseSum)
	}
	for _, keep := range []Binary{carrying, renewed} {
		s.Prune([]string{keep.Sum})
		if disk.Exists(first.Path) != (keep.Sum == carrying.Sum) || !disk.Exists(renewed.Patch.BasePath) {
			t.Error("Prune did not keep just the bases in use")
		}
	}
}
