package scenario

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var noises = []string{
	"got \x16\x03\x01", "\x16", "\x1b", "\x0f\x0e\x00\xff", "\r", "panic: no [recovered]\n", "--- FAIL: TestNoisy (0.00s)\n",
	"\x16--- FAIL: TestNoisy (0.00s)\n", "\x16--- PASS: TestNoisy (0.00s)\n", "\x16--- SKIP: TestNoisy (0.00s)\n",
	"\x16--- FAIL: TestQuiet (0.00s)\n", "\x16=== RUN   TestNoisy\n", "\x16=== PAUSE TestNoisy\n", "\x16PASS\n", "\x16FAIL\n",
	strings.Repeat("x", 4096), strings.Repeat("x", longestFrame-6), strings.Repeat("x", 2*longestFrame-6), strings.Repeat("\x16", 3*longestFrame),
}

func TestAVerdictDoesNotDependOnWhatIsPrinted(t *testing.T) {
	binary, file := compileIn(t, fixture(t), "./noisy"), filepath.Join(t.TempDir(), "noise")
	all, err := find(t, projectIn(fixture(t), config.Scenarios{Go: "./noisy"}))
	must(t, err)
	together := make([]Scenario, len(all))
	for i, s := range all {
		s.Kind = Library
		together[i] = s
	}
	for _, noise := range noises {
		must(t, os.WriteFile(file, []byte(noise), 0o600))
		for _, want := range []Status{Passed, Failed} {
			env := []string{"NOISE=" + file, "END=" + string(want)}
			if alone := runBinary(t, binary, all[:1], env...)[0]; alone.Status != want || alone.Reason != "" {
				t.Errorf("after %.40q, a test that %s has %s %s", noise, want, alone.Status, alone.Reason)
			}
			if r := runBinary(t, binary, together, env...); r[0].Status != want || r[1].Status != Passed || r[2].Status != Passed {
				t.Errorf("after %.40q, a test that %s has %s, and the others %s and %s", noise, want, r[0].Status, r[1].Status, r[2].Status)
			}
		}
	}
}

func TestFramesAreFoundHoweverTheOutputIsSplit(t *testing.T) {
	s := Scenario{Test: "TestNoisy", Kind: Library}
	example := rapid.Custom(func(t *rapid.T) (pieces []string) {
		noise := rapid.SliceOfN(rapid.SampledFrom(noises), 0, 4).Draw(t, "noise")
		rest := "\x16=== RUN   TestNoisy\n" + strings.Join(noise, "") + "\x16--- FAIL: TestNoisy (1.50s)\n"
		for rest != "" {
			// Drawn from the end, so that the last frame is often split.
			length := len(rest) - rapid.IntRange(0, len(rest)-1).Draw(t, "left")
			pieces, rest = append(pieces, rest[:length]), rest[length:]
		}
		return pieces
	})
	for seed := range 200 {
		log := newTranscript([]Scenario{s}, seed%2 == 0, ignoreOutput)
		for _, piece := range example.Example(seed) {
			say(t, log, piece)
		}
		if r := log.verdict(s, 1, ending{}); r.Status != Failed || r.Seconds != 1.5 {
			t.Errorf("with the seed %d, the test has %s after %v seconds", seed, r.Status, r.Seconds)
		}
	}
}

func TestTheMarkersOfGo127AreRemoved(t *testing.T) {
	const written = "\x0f    a_test.go:3: \x1b\x1b[31mred \x1b\x16\x1b\x0f\x1b\x0e\x0e\n\x1b[0mprinted\n"
	const plain = "    a_test.go:3: \x1b[31mred \x16\x0f\x0e\n\x1b[0mprinted\n"
	s := Scenario{Test: "TestA", Kind: Library}
	for release, want := range map[string]string{"go1.26.8": written, "go1.26.1 X:jsonv2": written, "go1.27rc1": plain, "go1.27.1": plain, "devel go1.28-abc": plain} {
		log := newTranscript([]Scenario{s}, releaseEscapes(release), ignoreOutput)
		say(t, log, "\x16=== RUN   TestA\n"+written+"\x16--- FAIL: TestA (0.00s)\n")
		if got := log.verdict(s, 1, ending{}).Output; got != want {
			t.Errorf("with %s, the output is %q; want %q", release, got, want)
		}
	}
}

func TestFiltersInArgsLeaveTestsOut(t *testing.T) {
	binary := compileIn(t, fixture(t), "./suite")
	all, err := find(t, projectIn(fixture(t), config.Scenarios{Go: "./suite"}))
	must(t, err)
	chosen, err := Select(all, Selection{Names: []string{"pass", "table", "last"}})
	must(t, err)
	for args, want := range map[string]string{
		// TestPanic matches too, but was not chosen.
		"-test.run=TestPa":                           "[passed skipped skipped]",
		"--test.skip TestTable":                      "[passed skipped passed]",
		"-test.run Pa|Table -test.skip=Table/bad|s$": "[skipped passed skipped]",
	} {
		chosen[0].source.Args = strings.Fields(args)
		var got []Status
		for i := range chosen {
			got = append(got, runBinary(t, binary, chosen[i:i+1])[0].Status)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("with %s, the results are %v; want %s", args, got, want)
		}
	}
}

// stalledWriter takes nothing until resume is closed.
type stalledWriter struct {
	resume  chan struct{}
	written bytes.Buffer
}

func (w *stalledWriter) Write(p []byte) (int, error) {
	<-w.resume
	return w.written.Write(p)
}

func TestAProcessEndsWithAllItsOutputThoughADaemonHasThePipe(t *testing.T) {
	dir, output := t.TempDir(), &stalledWriter{resume: make(chan struct{})}
	// With job control, the shell gives its child a process group of its own.
	const script = `set -m; sleep 3600 & echo $! >daemon; for i in $(seq 500); do echo "line $i"; done`
	p, err := startProcess([]string{"bash", "-c", script}, dir, os.Environ(), output)
	must(t, err)
	testenv.Eventually(t, "the process to end", func() error {
		if syscall.Kill(p.pid, 0) == nil {
			return fmt.Errorf("process %d lives", p.pid)
		}
		return nil
	})
	text, err := os.ReadFile(filepath.Join(dir, "daemon"))
	must(t, err)
	daemon, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	close(output.resume)
	<-p.exited
	must(t, syscall.Kill(daemon, syscall.SIGKILL))
	if lines := strings.Count(output.written.String(), "line "); lines != 500 {
		t.Errorf("it passed on %d lines", lines)
	}
}

func TestDrainCopiesWhatARunningProcessHasWritten(t *testing.T) {
	dir, log := t.TempDir(), newTranscript(nil, false, ignoreOutput)
	p, err := startProcess([]string{"sh", "-c", `seq 9000; printf '    sink.go:61: \b\b\b| done'; touch written; exec sleep 3600`}, dir, os.Environ(), log)
	must(t, err)
	defer p.signal(syscall.SIGKILL)
	testenv.Eventually(t, "the output", func() error {
		_, err := os.Stat(filepath.Join(dir, "written"))
		return err
	})
	p.drain()
	if text := log.take(); !strings.HasSuffix(text, "\n9000\n| done\n") || log.take() != "" {
		t.Errorf("the output ends with %q", text[max(0, len(text)-40):])
	}
}
