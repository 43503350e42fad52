package ui

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/devloop-k8s/devloop/internal/scenario"
)

// shownLines is how much of a failure's output is printed. The evidence and the reports have more.
const shownLines = 200

var statusWords = map[scenario.Status]string{scenario.Passed: "PASS", scenario.Failed: "FAIL", scenario.Skipped: "SKIP", scenario.NotRun: "NOT RUN"}

func printLine(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, Inert(fmt.Sprintf(format, args...)))
}

// ScenarioLines shows a run as lines. A failure's output follows its result in one piece; with
// verbose, all output is also shown as it comes, behind its scenario's name. total is the number
// of results to expect.
func ScenarioLines(results, progress io.Writer, total int, verbose bool) func(scenario.Event) {
	done := 0
	return func(e scenario.Event) {
		switch e.Type {
		case scenario.EventCompiling:
			printLine(progress, "compiling %s", e.Text)
		case scenario.EventRunning:
			printLine(progress, "running %s in namespace %s", OneLine(e.Name), e.Namespace)
		case scenario.EventOutput:
			if verbose {
				printLine(progress, "%s | %s", OneLine(e.Name), e.Text)
			}
		case scenario.EventNotice:
			printLine(progress, "note: %s", e.Text)
		case scenario.EventPaused:
			if e.Paused {
				printLine(progress, "note: the operator is paused in the debugger, and so are the timeouts")
			} else {
				printLine(progress, "note: the operator runs again")
			}
		case scenario.EventDebugger:
			printLine(progress, "%s waits for a debugger at %s, with its timeouts off.\n"+
				"    In an editor, start the scenario configuration that `devloop ide` writes.\n"+
				"    In a terminal: dlv connect %s", OneLine(e.Name), e.Address, e.Address)
		case scenario.EventResult:
			done++
			printLine(results, "%s", describeResult(*e.Result, fmt.Sprintf(" [%d/%d]", done, total), verbose))
		}
	}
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
		if r.Output = withoutPointers(r.Output, r.Namespace, r.Evidence); r.Output != "" && (r.Status == scenario.Failed || r.Status == scenario.NotRun && i == 0) {
			lines = append(lines, indent(abridge(r.Output), margin+"| "))
		}
		for _, timing := range r.Timings {
			lines = append(lines, margin+"timing "+timing.Name+": "+Seconds(timing.Seconds))
		}
		if r.Kept {
			lines = append(lines, margin+"kept namespace: "+r.Namespace)
		}
		if r.Evidence != "" {
			lines = append(lines, margin+"evidence: "+r.Evidence)
		}
	}
	return strings.Join(lines, "\n")
}

// abridge keeps both ends of a long output: a stack dump says most at its start, and a log at its end.
func abridge(output string) string {
	lines := strings.Split(strings.TrimRight(output, "\n"), "\n")
	if extra := len(lines) - shownLines; extra > 0 {
		note := fmt.Sprintf("[%d lines are left out]", extra)
		lines = append(append(lines[:shownLines/2:shownLines/2], note), lines[shownLines/2+extra:]...)
	}
	return strings.Join(lines, "\n")
}

// ScenarioSummary writes the end of a run: its matrices, its problems, what failed, and the counts.
func ScenarioSummary(out io.Writer, report scenario.Report) {
	if tables := matrixTables(report); tables != "" {
		printLine(out, "\n%s", strings.TrimSpace(tables))
	}
	printLine(out, "")
	for _, problem := range report.Problems {
		printLine(out, "error: %s", strings.TrimSpace(problem))
	}
	for _, result := range report.Results {
		for _, r := range result.All() {
			if r.Status == scenario.Failed && r.Evidence != "" {
				printLine(out, "failed: %s; see `devloop inspect %s`", OneLine(r.Name), r.Namespace)
			} else if r.Status == scenario.Failed && r.Test == result.Test && !hasEvidence(result.Subtests) {
				printLine(out, "failed: %s", OneLine(r.Name))
			}
		}
	}
	printLine(out, "%s", Tally(report))
}

func hasEvidence(results []scenario.Result) bool {
	return slices.ContainsFunc(results, func(r scenario.Result) bool { return r.Evidence != "" })
}

// Tally is the last line of a run: its verdict, its counts and its time.
func Tally(r scenario.Report) string {
	verdict := "FAILED"
	if r.OK {
		verdict = "OK"
	}
	counts := []string{fmt.Sprint(r.Passed, " passed")}
	for _, count := range []struct {
		n    int
		word string
	}{{r.Failed, " failed"}, {r.Skipped, " skipped"}, {r.NotRun, " not run"}} {
		if count.n > 0 {
			counts = append(counts, fmt.Sprint(count.n, count.word))
		}
	}
	return fmt.Sprintf("%s: %s in %s", verdict, strings.Join(counts, ", "), Seconds(r.Seconds))
}

// ScenarioList writes one scenario a line: its name, where it is defined, and its labels.
func ScenarioList(out io.Writer, scenarios []scenario.Scenario) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, s := range scenarios {
		where := OneLine(s.ID)
		if s.Kind == scenario.Command {
			where = "command"
		}
		if len(s.Labels) > 0 {
			where += "\t" + OneLine(strings.Join(s.Labels, ","))
		}
		printLine(table, "%s\t%s", OneLine(s.Name), where)
	}
	_ = table.Flush()
}

// ScenarioResult describes a result and its subtests. The text may hold control characters.
func ScenarioResult(r scenario.Result) string { return describeResult(r, "", true) }
