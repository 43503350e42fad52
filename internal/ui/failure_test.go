package ui

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

var noDisk = &api.ReconcileError{Message: "no\ndisk", Count: 7, Controller: "widget", Object: "shop/one"}

// inOrder fails the test unless text has the parts in their order, and no escape sequence, spelled out or not.
func inOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		_, after, found := strings.Cut(rest, part)
		if !found {
			t.Fatalf("%q is missing from, or too early in:\n%s", part, text)
		}
		rest = after
	}
	if strings.Contains(text, "\x1b") || strings.Contains(text, "x1b") {
		t.Errorf("there is an escape sequence in %q", text)
	}
}

func TestFailureLeadsWithTheReconcileError(t *testing.T) {
	const lead = "the operator kept failing: no disk (7 times, controller widget, shop/one)"
	failed := scenario.Result{
		Name: "a", Test: "a", Status: scenario.Failed, Reason: "\x1b[1mtimed out", Output: "\x1b[31mnot ready\x1b[0m\n", ReconcileError: noDisk,
		Namespace: "shop", Kept: true, KeptNamespaces: []string{"shop", "depot"},
	}
	report := scenario.NewReport(time.Now(), []scenario.Result{failed})
	written := func(write func(io.Writer, scenario.Report) error) string {
		var text strings.Builder
		if err := write(&text, report); err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	inOrder(t, written(JUnit), `message="`+lead+`; timed out">`+lead, "not ready", "kept namespace: shop", "kept namespace: depot")
	inOrder(t, written(Markdown), "| failed: "+lead+"; timed out |")

	var lines, terminal strings.Builder
	ScenarioLines(&lines, &lines, false)(scenario.Event{Type: scenario.EventResult, Result: &failed})
	ScenarioSummary(&lines, report)
	inOrder(t, lines.String(), "\n    "+lead+"\n    | not ready\n", "kept namespace: shop", "kept namespace: depot", "failed: a\n    "+lead)
	ScenarioLines(ColourTerminal{&terminal}, nil, false)(scenario.Event{Type: scenario.EventResult, Result: &failed})
	if !strings.Contains(terminal.String(), "| \x1b[31mnot ready\x1b[0m") {
		t.Errorf("a terminal gets %q", &terminal)
	}
}

func TestEvidenceIsReadable(t *testing.T) {
	r := api.Record{Scenario: "a", Outcome: api.Failed, Namespace: "shop", Evidence: t.TempDir(), ReconcileError: noDisk}
	for name, content := range map[string]string{
		"summary.json": `{"version": 1}`,
		"output.log":   strings.Repeat("\x1b[31m.\x1b[0m", 100) + "not ready\n",
		"operator.log": "2026-01-02T03:04:05Z\tERROR\tReconciler error\t" +
			`{"controller": "widget", "namespace": "shop", "name": "one", "reconcileID": "6a1f", "error": "no disk"}` + "\nmain.reconcile\n\t/src/main.go:1\n" +
			`E0102 03:04:06.7 1 a.go:9] "Failed" err=<` + "\n\tfirst\n\tsecond\n > namespace=\"shop\"\n" +
			"panic: boom\n\ngoroutine 1 [running]:\n" + strings.Repeat("main.crash()\n\t/src/main.go:2\n", 5),
	} {
		if err := os.WriteFile(filepath.Join(r.Evidence, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var text strings.Builder
	if err := Evidence(&text, r, nil); err != nil {
		t.Fatal(err)
	}
	inOrder(t, text.String(), "kept failing: no disk", "namespace  shop", ".not ready",
		`  03:04:05 ERR widget shop/one Reconciler error error="no disk" [+2 lines]`+"\n", "\tsecond\n", "panic: boom", "\t/src/main.go:2 [+6 lines]")
}

func TestStatusShowsRuns(t *testing.T) {
	run := api.RunStatus{PID: 42, Began: time.Now(), Total: 5, Passed: 1, Failed: 1, Running: []api.ScenarioStatus{{Scenario: "c", Began: time.Now()}},
		Ended: []api.ScenarioStatus{{Scenario: "a", Outcome: api.Passed}, {Scenario: "b", Outcome: api.Failed}}}
	inOrder(t, Status(api.Status{Running: true, Runs: []api.RunStatus{run}}), "test run  2 of 5 done, 1 failed", "(pid 42)", "  running c, for ", "  failed  b\n")
}

func TestLongNameWidensOnlyItsOwnLine(t *testing.T) {
	long := strings.Repeat("long-", 30)
	var list strings.Builder
	ScenarioList(&list, []scenario.Scenario{
		{Name: "a", ID: "e2e:TestA", Kind: scenario.Plain, Labels: []string{"slow"}}, {Name: "smoke", Kind: scenario.Command},
		{Name: long, ID: "e2e:" + long, Kind: "ginkgo", Package: "e2e"},
	})
	if want := fmt.Sprintf("a      e2e:TestA   slow\nsmoke  command\n%s  ginkgo e2e\n", long); list.String() != want {
		t.Errorf("the list is:\n%s", &list)
	}
}

func TestShortenedGinkgoReportKeepsItsMessage(t *testing.T) {
	const n = 12
	for _, dump := range []int{0, 40} {
		report := "---\n[FAILED]\nWidget [It] grows\nw_test.go:38\n\n  \x1b[1mTimeline >>\x1b[0m\n" + strings.Repeat("  log\n", 50) +
			"  << Timeline\n\n  [FAILED] Unexpected error:\n  <*StatusError>:\n  no disk\n" + strings.Repeat("  field\n", dump) + "  In [It] at: w_test.go:47"
		lines := keepEnds(strings.Split(report, "\n"), n)
		if len(lines) != 2*n+1 {
			t.Errorf("%d lines are shown, want %d", len(lines), 2*n+1)
		}
		inOrder(t, strings.Join(lines[n/2:], "\n"), "lines are left out", "Unexpected error", "no disk", "w_test.go:47")
	}
}

func TestStackDumpShowsWhereTheTestWaited(t *testing.T) {
	const park = "runtime.gopark(0x1?)\n\t/go/src/runtime/proc.go:462 +0xce fp=0x1 sp=0x2 pc=0x3\n"
	idle := "SIGQUIT: quit\n\n" + strings.Repeat("goroutine 2 gp=0x1 m=nil [idle]:\n"+park+"\n", 3)
	waiting := "goroutine 9 gp=0x2 m=nil [select]:\n" + park + "e2e.TestGrow(0x1)\n\t/p/grow_test.go:12 +0x4 fp=0x1\n\n"
	registers := strings.Repeat("rax    0xca\n", 20)
	want := "SIGQUIT: quit\n\ngoroutine 9 gp=0x2 m=nil [select]:\ne2e.TestGrow(0x1)\n\t/p/grow_test.go:12\n[stack frames outside test files are left out]"
	if got := abridge(idle + waiting + registers); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if got := abridge(idle + registers); got+"\n" != idle+registers {
		t.Errorf("a dump with no test's frame has changed:\n%s", got)
	}
}

func TestShortenedChainsawLogKeepsItsError(t *testing.T) {
	log := strings.Repeat("- Setting\n", 40) + "| step-00 | ASSERT | ERROR |\n   === ERROR\n   * status: Required value\n" + strings.Repeat("| DELETE | OK |\n", 40) + "FAIL"
	inOrder(t, strings.Join(keepEnds(strings.Split(log, "\n"), 12), "\n"), "[40 lines", "step-00", "Required value", "lines are left out", "FAIL")
}
