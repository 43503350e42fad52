package ui

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/colour"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// shownLines is how much of a failure's output is printed. The evidence and the reports have more.
const shownLines = 200

// nameWidth is the most that a scenario's name adds to each line of its output, or to the other lines of a list.
const nameWidth = 60

var statusWords = map[scenario.Status]string{scenario.Passed: "PASS", scenario.Failed: "FAIL", scenario.Skipped: "SKIP", scenario.NotRun: "NOT RUN"}

// ScenarioLines shows a run as lines. A failure's output follows its result in one piece; with
// verbose, all output is also shown as it comes, prefixed with its scenario's name.
func ScenarioLines(results, progress io.Writer, verbose bool) func(scenario.Event) {
	// A scenario's result may be sent again with a correction, and must count only once.
	done, compiled := map[string]bool{}, map[string]bool{}
	return func(e scenario.Event) {
		switch e.Type {
		case scenario.EventCompiling:
			if !compiled[e.Text] {
				compiled[e.Text] = true
				Linef(progress, "compiling %s", e.Text)
			}
		case scenario.EventRunning:
			if e.Namespace == "" {
				Linef(progress, "running %s", OneLine(e.Name))
			} else {
				Linef(progress, "running %s in namespace %s", OneLine(e.Name), e.Namespace)
			}
		case scenario.EventOutput:
			if verbose {
				Linef(progress, "%s | %s", Shorten(OneLine(e.Name), nameWidth), e.Text)
			}
		case scenario.EventNotice:
			Linef(progress, "note: %s", e.Text)
		case scenario.EventPaused:
			if e.Paused {
				Linef(progress, "note: the operator is paused in the debugger, and so are the timeouts")
			} else {
				Linef(progress, "note: the operator runs again")
			}
		case scenario.EventDebugger:
			debuggerLines(progress, e)
		case scenario.EventCondition:
			Linef(progress, "to stop in Reconcile only for this namespace, use the condition: %s", e.Text)
		case scenario.EventResult:
			done[fmt.Sprint(e.Result.Iteration, " ", e.Scenario)] = true
			Linef(results, "%s", describeResult(*e.Result, fmt.Sprintf(" [%d/%d]", len(done), e.Total), verbose))
		}
	}
}

// debuggerLines says where editors attach to a scenario that waits for one.
func debuggerLines(w io.Writer, e scenario.Event) {
	Linef(w, "%s waits for a debugger at %s, with its timeouts off.", OneLine(e.Name),
		strings.Join(slices.DeleteFunc([]string{e.Address, e.OperatorAddress}, func(a string) bool { return a == "" }), " or "))
	if e.Address != "" {
		Linef(w, "    The test: the editor's \"attach to scenario\" from `devloop ide`, or dlv connect %s", e.Address)
	}
	if e.OperatorAddress != "" {
		Linef(w, "    The operator: the editor's \"attach to operator\" from `devloop ide`, or dlv connect %s", e.OperatorAddress)
	}
	if e.Text != "" {
		Linef(w, "    To stop in Reconcile only for this scenario, use the condition: %s", e.Text)
	}
	Linef(w, "    It starts once an editor has set its breakpoints and continued.")
}

// keptFailing says on one line that the operator kept returning an error, or returns "" for nil.
func keptFailing(repeated *api.ReconcileError) string {
	if repeated == nil {
		return ""
	}
	e := *repeated
	e.Message = Shorten(Inert(strings.Join(strings.Fields(e.Message), " ")), summaryWidth)
	return "the operator kept failing: " + OneLine(e.String())
}

// firstReconcileError returns that of the first failed result that has one, or nil.
func firstReconcileError(results ...scenario.Result) *api.ReconcileError {
	for _, r := range results {
		if r.Status == scenario.Failed && r.ReconcileError != nil {
			return r.ReconcileError
		}
	}
	return nil
}

// Cause says on one line what is known of why a result is not a pass. The operator's repeated error comes first.
func Cause(r scenario.Result) string {
	repeated := keptFailing(firstReconcileError(r.All()...))
	if repeated != "" && r.Reason != "" {
		repeated += "; "
	}
	return repeated + r.Reason
}

func headline(r scenario.Result) string {
	line := fmt.Sprintf("%-7s %s", statusWords[r.Status], r.Name)
	if r.Status == scenario.Passed || r.Status == scenario.Failed {
		line += " (" + Seconds(r.Seconds) + ")"
	}
	if r.Reason != "" {
		line += ": " + r.Reason
	}
	return OneLine(line)
}

func describeResult(result scenario.Result, position string, verbose bool) string {
	var lines []string
	for i, r := range result.All() {
		margin := "    "
		if i == 0 {
			lines = append(lines, headline(r)+position)
		} else if verbose || r.Status != scenario.Passed || r.Kept || len(r.Timings) > 0 {
			lines, margin = append(lines, margin+headline(r)), margin+margin
		}
		if repeated := firstReconcileError(r); repeated != nil {
			lines = append(lines, margin+keptFailing(repeated))
		}
		r.Output = withoutPointers(r.Output, r.Namespace, r.Evidence)
		if r.Output != "" && (r.Status == scenario.Failed || r.Status == scenario.NotRun && i == 0) {
			lines = append(lines, indent(abridge(r.Output), margin+"| "))
		}
		for _, timing := range r.Timings {
			lines = append(lines, margin+"timing "+timing.Name+": "+Seconds(timing.Seconds))
		}
		for _, namespace := range r.AllKept() {
			lines = append(lines, margin+"kept namespace: "+namespace)
		}
		if r.Evidence != "" {
			lines = append(lines, margin+"evidence: "+r.Evidence)
		}
	}
	return strings.Join(lines, "\n")
}

// withoutPointers drops the lines in which package e2e names the kept namespace and the evidence.
// Those lines are for users of plain `go test`; the callers here print the same facts themselves.
func withoutPointers(output, namespace, evidence string) string {
	var kept strings.Builder
	for line := range strings.Lines(output) {
		_, message, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if message != "kept namespace "+namespace+"; look at it with `devloop inspect`" && message != "evidence: "+evidence {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// abridge keeps both ends of a long output: a stack dump says most at its start, and a log at its end.
func abridge(output string) string {
	lines := strings.Split(strings.TrimRight(output, "\n"), "\n")
	return strings.Join(keepEnds(lines, shownLines/2), "\n")
}

// dumpPart matches a goroutine, or the registers, in the dump that a Go program prints on SIGQUIT.
var dumpPart = regexp.MustCompile(`(?m)^(?:goroutine \d+ gp=.*\n(?:.*\n\t.*\n)+\n?|(?:\w{2,6} +0x[0-9a-f]+\n){8,})`)

// withTestStacks reduces such a dump to the frames in test files, which say where a test that timed out was waiting.
// A dump with no such frame stays whole.
func withTestStacks(lines []string) []string {
	found := false
	text := dumpPart.ReplaceAllStringFunc(strings.Join(lines, "\n")+"\n", func(part string) (kept string) {
		stack := strings.Split(part, "\n")
		for i, line := range stack {
			if i > 0 && strings.Contains(line, "_test.go:") {
				place, _, _ := strings.Cut(line, " +0x")
				kept, found = kept+stack[i-1]+"\n"+place+"\n", true
			}
		}
		if kept == "" {
			return ""
		}
		return stack[0] + "\n" + kept
	})
	if !found {
		return lines
	}
	return append(strings.Split(strings.TrimRight(text, "\n"), "\n"), "[stack frames outside test files are left out]")
}

// keepEnds replaces all but the first n and the last n lines with a note. It first shortens a Ginkgo report's
// timeline, or what chainsaw logs before its first error, because the failure's message follows those.
func keepEnds(lines []string, n int) []string {
	lines = withTestStacks(lines)
	find := func(mark string) int {
		return slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(colour.Drop(line)) == mark })
	}
	leaveOut := func(from, count int) {
		if count > 1 {
			lines = slices.Replace(lines, from, from+count, fmt.Sprintf("[%d lines are left out]", count))
		}
	}
	if start, end := find("Timeline >>")+1, find("<< Timeline"); start > 0 {
		leaveOut(start, min(end-start, len(lines)-2*n))
	} else if step := find("=== ERROR") - 1; step > 0 {
		leaveOut(0, min(step, len(lines)-2*n))
	}
	leaveOut(n, len(lines)-2*n)
	return lines
}

// ScenarioSummary writes the end of a run: its matrices, its problems, what failed, and the counts.
func ScenarioSummary(out io.Writer, report scenario.Report) {
	if tables := matrixTables(report); tables != "" {
		Linef(out, "\n%s", strings.TrimSpace(tables))
	}
	Linef(out, "")
	for _, problem := range report.Problems {
		Linef(out, "error: %s", strings.TrimSpace(problem))
	}
	for _, result := range report.Results {
		subtestHasEvidence := slices.ContainsFunc(result.Subtests, func(r scenario.Result) bool { return r.Evidence != "" })
		for _, r := range result.All() {
			if r.Status == scenario.Failed && r.Evidence != "" {
				Linef(out, "failed: %s; see `devloop inspect %s`", OneLine(r.Name), inspectWord(report, r))
			} else if r.Status == scenario.Failed && r.Test == result.Test && !subtestHasEvidence {
				Linef(out, "failed: %s", OneLine(r.Name))
			}
			if repeated := firstReconcileError(r); repeated != nil {
				Linef(out, "    %s", keptFailing(repeated))
			}
		}
	}
	CoverageSummary(out, report.Coverage)
	Linef(out, "%s", Tally(report))
}

// inspectWord names a failure for `devloop inspect`: by its namespace, unless it has none, or another scenario
// of the run used that too.
func inspectWord(report scenario.Report, r scenario.Result) string {
	shares := func(other scenario.Result) bool {
		return other.ID != r.ID && (other.Namespace == r.Namespace || slices.Contains(other.Namespaces, r.Namespace))
	}
	if r.Namespace == "" || slices.ContainsFunc(report.Results, shares) {
		return OneLine(shell.Command(r.Name))
	}
	return r.Namespace
}

// Tally is the last line of a run: its verdict, its counts and its time.
func Tally(r scenario.Report) string {
	verdict := "FAILED"
	if r.OK {
		verdict = "OK"
	}
	others := count(r.Failed, "failed") + count(r.Skipped, "skipped") + count(r.NotRun, "not run")
	return fmt.Sprintf("%s: %d passed%s in %s", verdict, r.Passed, others, Seconds(r.Seconds))
}

// count formats a further item of a list of counts, or nothing if n is not positive.
func count(n int, what string) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf(", %d %s", n, what)
}

// ScenarioList writes one scenario a line: its name, where it is defined, and its labels. Names stay whole, but a
// long one does not widen its column.
func ScenarioList(out io.Writer, scenarios []scenario.Scenario) {
	var rows [][3]string
	var widths [2]int
	for _, s := range scenarios {
		// The IDs of other kinds than Go's tests repeat the name.
		where := s.ID
		if s.Kind == scenario.Command {
			where = "command"
		} else if s.Kind != scenario.Library && s.Kind != scenario.Plain {
			where = strings.TrimSpace(string(s.Kind) + " " + s.Package)
		}
		row := [3]string{OneLine(s.Name), OneLine(where), OneLine(strings.Join(s.Labels, ","))}
		for i := range widths {
			if width := utf8.RuneCountInString(row[i]); width <= nameWidth {
				widths[i] = max(widths[i], width)
			}
		}
		rows = append(rows, row)
	}
	for _, row := range rows {
		Linef(out, "%s", strings.TrimRight(fmt.Sprintf("%-*s  %-*s  %s", widths[0], row[0], widths[1], row[1], row[2]), " "))
	}
}

// ScenarioResult describes a result and its subtests. The text may contain control characters.
func ScenarioResult(r scenario.Result) string { return describeResult(r, "", true) }
