package testhook

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

var (
	plain = Package{
		ImportPath: "example.com/plain", Dir: disk.Absolute("testdata/plain"),
		GoFiles: []string{"plain.go"}, TestGoFiles: []string{"internal_test.go"}, XTestGoFiles: []string{"external_test.go"},
	}
	scratch string
)

func TestMain(m *testing.M) {
	var err error
	scratch, err = os.MkdirTemp("", "testhook-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

// compile builds a package's tests with the overlay as dir/tests, and returns the go command's output.
func compile(p Package, dir string, flags ...string) (string, error) {
	source, err := Read(p, goenv.Settings{}, flags)
	if err != nil {
		return "", err
	}
	overlay, err := source.Overlay(filepath.Join(dir, "overlay"))
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", append(append([]string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-o", filepath.Join(dir, "tests")}, flags...), overlay...)...)
	cmd.Dir = p.Dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var binary = sync.OnceValue(func() string {
	if output, err := compile(plain, scratch); err != nil {
		panic(fmt.Sprint(err, "\n", output))
	}
	return filepath.Join(scratch, "tests")
})

// follow runs one test, and returns what the runner saw, in order.
func follow(t *testing.T, program, test string, answer agent.Answer) (events []string) {
	t.Helper()
	var mu sync.Mutex
	note := func(words ...any) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, strings.TrimSpace(fmt.Sprintln(words...)))
	}
	processes := make(chan *Process, 3)
	var server *Server
	ready := make(chan struct{})
	server, err := Listen(1, func(p *Process) (agent.Setup, Handler) {
		<-ready
		processes <- p
		_, socket, _ := strings.Cut(server.Env(), "=")
		return agent.Setup{Env: map[string]string{"EARLY": "early", "COPY": socket}, Args: []string{"-added=flag"}}, Handler{
			Begin: func(test string) agent.Answer {
				note("begin", test)
				return answer
			},
			Failed: func(f agent.Failure) { note("failed", f.Test) },
			Ended:  func(r agent.Report) { note("ended", r.Test, r.State) },
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	close(ready)
	defer server.Close()
	cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.parallel=2", "-test.run=^"+test+"$")
	cmd.Env = append(os.Environ(), server.Env())
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	process := sync.OnceValue(func() *Process { return <-processes })
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); strings.HasPrefix(line, "saw") || strings.Contains(line, "because") {
			note(strings.ReplaceAll(line, plain.Dir, "DIR"))
		} else if strings.HasPrefix(line, "delete") {
			switch f, _ := process().Failed(t.Context(), true); {
			case f == nil:
				note(line)
			case f.Panicking && !f.Shared:
				note(line, "(panicking)")
			case f.Shared:
				note(line, "(shared)")
			default:
				note(line, "(failed)")
			}
			_, _ = in.Write([]byte("\n"))
		}
	}
	_ = cmd.Wait()
	<-process().Done()
	note("exit", cmd.ProcessState.ExitCode())
	return events
}

func TestTheRunnerFollowsAGoTest(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		test   string
		answer agent.Answer
		want   string
	}{
		{"TestUnnamed", agent.Answer{}, "begin T; ended T passed; delete after all; exit 0"},
		{"TestBlank", agent.Answer{}, "begin T; delete blank; ended T passed; delete after all; exit 0"},
		{"TestSettings", agent.Answer{Env: map[string]string{"LATE": "late"}},
			"begin T; saw early late flag DIR/external_test.go:25 original; delete settings; ended T passed; delete after all; exit 0"},
		{"TestFatal", agent.Answer{},
			"begin T; delete before; failed T; delete defer (failed); delete cleanup (failed); ended T failed; delete after all; exit 1"},
		{"TestCleanupOnly", agent.Answer{}, "begin T; failed T; delete cleanup (failed); ended T failed; delete after all; exit 1"},
		{"TestSkips", agent.Answer{}, "begin T; delete defer; ended T skipped; delete after all; exit 0"},
		{"TestPanics", agent.Answer{}, "begin T; failed T; delete defer (panicking); failed T; ended T failed; exit 2"},
		{"TestSiblings", agent.Answer{}, "begin T; failed T; delete bad (failed); delete good (shared); delete bad again (failed); " +
			"delete parent (failed); ended T failed; delete after all; exit 1"},
		{"TestParallelSiblings", agent.Answer{},
			"begin T; failed T; delete bad (shared); delete parent (failed); ended T failed; delete after all; exit 1"},
		{"TestCallsAnother", agent.Answer{},
			"begin T; saw early  flag DIR/external_test.go:25 original; delete settings; delete defer; ended T passed; delete after all; exit 0"},
		{"TestChildren", agent.Answer{}, "begin T; ended T passed; delete after all; exit 0"},
	} {
		t.Run(c.test, func(t *testing.T) {
			got := strings.ReplaceAll(strings.Join(follow(t, binary(), c.test, c.answer), "; "), c.test, "T")
			if got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestTheRunnerSkipsOrFailsATest(t *testing.T) {
	t.Parallel()
	for state, answer := range map[string]agent.Answer{"skipped": {Skip: "because"}, "failed": {Fail: "because"}} {
		got := strings.Join(follow(t, binary(), "TestFatal", answer), "; ")
		if !strings.Contains(got, "ended TestFatal "+state) || !strings.Contains(got, "external_test.go:30: because") || strings.Contains(got, "before") {
			t.Errorf("with %+v the runner saw: %s", answer, got)
		}
	}
}

func TestATestNeedsNoRunner(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(binary(), "-test.run=TestSettings")
	if output, err := cmd.CombinedOutput(); err != nil || !bytes.HasPrefix(output, []byte("saw    ")) {
		t.Errorf("without the variable: %v\n%s", err, output)
	}

	// This runner goes away while the test waits for its answer.
	path := filepath.Join(scratch, "socket")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		conn, err := listener.Accept()
		_ = listener.Close()
		if err != nil {
			return
		}
		lines := bufio.NewScanner(conn)
		lines.Scan()
		_, _ = fmt.Fprintln(conn, `{"Setup": {"Env": {"EARLY": "early"}}}`)
		lines.Scan()
		_ = conn.Close()
	}()
	for _, want := range []string{"(?s)^saw early.*PASS", "^the test cannot reach devloop"} {
		cmd = exec.CommandContext(t.Context(), binary(), "-test.run=TestSettings", "-test.timeout=1m")
		cmd.Env = append(os.Environ(), agent.Variable+"="+path)
		if output, _ := cmd.CombinedOutput(); !regexp.MustCompile(want).Match(output) {
			t.Errorf("the output does not match %s:\n%s", want, output)
		}
	}
}

func TestAQuestionEndsWithItsContext(t *testing.T) {
	p := &Process{encoder: json.NewEncoder(io.Discard), done: make(chan struct{})}
	defer close(p.done)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.Failed(ctx, false); !errors.Is(err, context.Canceled) {
		t.Errorf("a process that does not answer gave %v", err)
	}
}

func TestTheSocketFitsWithALongTemporaryFolder(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 120))
	write(t, filepath.Join(long, "file"), "")
	t.Setenv("TMPDIR", long)
	server, err := Listen(1, nil)
	if err != nil {
		t.Fatal(err)
	}
	server.Close()
	if _, path, _ := strings.Cut(server.Env(), "="); disk.Exists(filepath.Dir(path)) {
		t.Errorf("Close has left the folder of %s", path)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := update(path, []byte(text)); err != nil {
		t.Fatal(err)
	}
}

// One build has a workspace, a vendor folder, the user's own overlay, and a file as Windows saves it.
func TestTheOverlayFitsAnyProject(t *testing.T) {
	t.Parallel()
	root, p := t.TempDir(), plain
	p.Dir = filepath.Join(root, "my module")
	if err := os.CopyFS(p.Dir, os.DirFS(plain.Dir)); err != nil {
		t.Fatal(err)
	}
	original, err := os.ReadFile(filepath.Join(p.Dir, "external_test.go"))
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(root, "go.work"), "go 1.22\nuse \"./my module\"\n")
	write(t, filepath.Join(root, "vendor", "modules.txt"), "## workspace\n")
	write(t, filepath.Join(root, "other.txt"), "\ufeff"+strings.NewReplacer("original", "replaced", "\n", "\r\n").Replace(string(original)))
	write(t, filepath.Join(p.Dir, "broken.go"), "package plain\nvar _ int = ``\n")
	write(t, filepath.Join(root, "own.json"), `{"Replace": {"external_test.go": "../other.txt", "broken.go": ""}}`)

	var links []bool
	for range 2 {
		output, err := compile(p, root, "-x", "-overlay=../own.json")
		if err != nil {
			t.Fatal(err, output)
		}
		links = append(links, strings.Contains(output, "/link -o"))
	}
	if !links[0] || links[1] {
		t.Errorf("the two builds linked: %v; want only the first to", links)
	}
	got := follow(t, filepath.Join(root, "tests"), "TestSettings", agent.Answer{})
	if want := "saw early  flag " + p.Dir + "/external_test.go:25 replaced"; got[0] != "begin TestSettings" || got[1] != want {
		t.Errorf("the runner saw %q, want %q", got, want)
	}

	write(t, filepath.Join(p.Dir, "internal_test.go"), "package plain\nimport t \"testing\"\nfunc TestX(*t.T) { missing() }\n")
	if output, _ := compile(p, root, "-overlay=../own.json"); !strings.Contains(output, "./internal_test.go:3:20: undefined: missing") {
		t.Errorf("the error does not have the user's position:\n%s", output)
	}
	if _, err := compile(p, root, "-overlay=../other.txt"); err == nil || !strings.Contains(err.Error(), "read -overlay=../other.txt") {
		t.Errorf("a damaged overlay gave %v", err)
	}
}

func TestSomePackagesGetNoOverlay(t *testing.T) {
	leaky := Package{Dir: t.TempDir(), TestGoFiles: []string{"a_test.go"}}
	write(t, filepath.Join(leaky.Dir, "a_test.go"), `package a; import "go.uber.org/goleak"`)
	for _, p := range []Package{plain, leaky} {
		source, err := Read(p, goenv.Settings{"GOMODCACHE": filepath.Dir(plain.Dir)}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if flags, err := source.Overlay(t.TempDir()); flags != nil || err != nil || source.Hooked() {
			t.Errorf("%s: got %q, %v", p.Dir, flags, err)
		}
	}
}

func TestParallel(t *testing.T) {
	source, err := Read(plain, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	want, got := map[string]bool{"TestParallelSiblings": true, "TestChildren": false, "TestFatal": false, "TestUnnamed": false}, map[string]bool{}
	for test := range want {
		got[test] = source.Parallel(test)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
