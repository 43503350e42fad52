package ui

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

const awkward = "a|b <i>]]>\x1b[2J\x00\xff"

func mixedReport() scenario.Report {
	result := func(name string, status scenario.Status, reason string) scenario.Result {
		return scenario.Result{Name: name, Test: name, Package: "e2e", Status: status, Reason: reason, Seconds: 1.5}
	}
	matrix, bad := result("grid", scenario.Failed, ""), result("grid/size=2,tls=on", scenario.Failed, "")
	bad.Output, bad.Namespace, bad.Kept, bad.Evidence = awkward+"\n", "grid-x7k2", true, "/evidence"
	matrix.Subtests = []scenario.Result{result("grid/size=1,tls=on", scenario.Passed, ""), bad, result("grid/size=2,tls=off", scenario.Skipped, awkward)}
	report := scenario.NewReport(time.Now(), []scenario.Result{matrix, result(awkward, scenario.NotRun, "a panic")}, "no compile:\n"+awkward)
	report.Seconds = 2
	return report
}

func TestJUnit(t *testing.T) {
	var text strings.Builder
	var read junitReport
	if err := JUnit(&text, mixedReport()); err != nil {
		t.Fatal(err)
	} else if err := xml.Unmarshal([]byte(text.String()), &read); err != nil {
		t.Fatalf("%v\n%s", err, &text)
	}
	if want := (junitCounts{Tests: 5, Failures: 1, Errors: 2, Skipped: 1, Time: "2.000"}); read.junitCounts != want {
		t.Errorf("the counts are %+v", read.junitCounts)
	}
	cases := read.Suites[0].Cases
	if want := Inert(awkward) + "\nkept namespace: grid-x7k2\nevidence: /evidence\n"; cases[1].Failure.Text != want {
		t.Errorf("the failure is %q", cases[1].Failure.Text)
	}
	if cases[3].Name != Inert(awkward) || cases[3].Error.Message != "not run: a panic" {
		t.Errorf("what was not run is %+v", cases[3])
	}
}

func TestMarkdown(t *testing.T) {
	var text strings.Builder
	if err := Markdown(&text, mixedReport()); err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf(`FAILED: 0 passed, 1 failed, 1 not run in 2.0s

| Scenario | Result | Time |
|---|---|---|
| grid | failed | 1.5s |
| %[1]s | not run: a panic |  |

### grid

| size | tls | Result | Time |
|---|---|---|---|
| 1 | on | passed | 1.5s |
| 2 | on | failed | 1.5s |
| 2 | off | skipped: %[1]s |  |

Error:

    no compile:
    %[2]s
`, `a\|b \<i\>\]\]\>\\x1b\[2J\\x00\\ufffd`, Inert(awkward))
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Error(diff)
	}
}

func TestScenarioLines(t *testing.T) {
	var text strings.Builder
	report, view := mixedReport(), ScenarioLines(&text, &text, true)
	view(scenario.Event{Type: scenario.EventOutput, Name: "grid", Text: awkward})
	for _, r := range report.Results {
		view(scenario.Event{Type: scenario.EventResult, Result: &r, Total: 2})
	}
	ScenarioSummary(&text, report)
	for _, part := range []string{"grid | a|b", "FAIL    grid (1.5s) [1/2]", "        | a|b", "kept namespace: grid-x7k2", "NOT RUN a|b", "`devloop inspect grid-x7k2`"} {
		if !strings.Contains(text.String(), part) {
			t.Errorf("%q is missing from:\n%s", part, &text)
		}
	}
	if strings.ContainsAny(text.String(), "\x1b\x00") {
		t.Errorf("a control character got through: %q", &text)
	}
}

func TestMarkdownMentionsNobody(t *testing.T) {
	for text, want := range map[string]string{
		"ask @org/team-a, *now*": "ask `@org/team-a`, \\*now\\*",
		"@a@b#12 #x":             "`@a@b#12` \\#x",
		"`@a`|\\@b":              "\\``@a`\\`\\|\\\\`@b`",
	} {
		if got := cell(text); got != want {
			t.Errorf("%s becomes %s; want %s", text, got, want)
		}
	}
}

func TestReportsHaveCrashesAndNotes(t *testing.T) {
	report := scenario.NewReport(time.Now(), []scenario.Result{{Name: "fine", Status: scenario.Passed}}, "the operator crashed\nmain.reconcile()")
	report.Notes = []string{"a finalizer is stuck"}
	for name, write := range map[string]func(io.Writer, scenario.Report) error{`errors="1"`: JUnit, "FAILED:": Markdown} {
		var text strings.Builder
		if err := write(&text, report); err != nil {
			t.Fatal(err)
		}
		for _, part := range []string{name, "main.reconcile()", "a finalizer is stuck"} {
			if !strings.Contains(text.String(), part) {
				t.Errorf("%q is missing from:\n%s", part, &text)
			}
		}
	}
}
