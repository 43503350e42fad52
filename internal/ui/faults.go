package ui

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// shownDifferences limits the differences that are printed for one point. The evidence and --json have all of them.
const shownDifferences = 20

var verdictWords = map[fault.Verdict]string{
	fault.Survived: "ok", fault.Failed: "FAILED", fault.Differs: "DIFFERS", fault.Unsettled: "UNSETTLED", fault.NotReached: "NOT REACHED",
	fault.Skipped: "skipped",
}

// FaultProgress shows the steps of a sweep or a stress, a line for each. A finding also gets its cause and its replay command.
func FaultProgress(out io.Writer) func(fault.Progress) {
	return func(p fault.Progress) {
		left := ""
		if p.Done < p.Total {
			left = "; about " + Seconds(p.Left.Seconds()) + " left"
		}
		switch {
		case p.Note != "" && p.Total > 0:
			Linef(out, "%s (%d in all%s)", p.Note, p.Total, left)
		case p.Note != "":
			Linef(out, "%s", p.Note)
		case p.Point != nil:
			Linef(out, "%-11s %s %s [%d/%d%s]", verdictWords[p.Point.Verdict], OneLine(p.Point.Name), p.Point.Point, p.Done, p.Total, left)
			if p.Point.Verdict.IsFinding() && p.Done < p.Total {
				printPoint(out, *p.Point, false)
			}
		default:
			Linef(out, "ok [%d/%d%s]", p.Done, p.Total, left)
		}
	}
}

// SweepSummary writes each point that the operator did not survive, and the counts.
func SweepSummary(out io.Writer, r fault.SweepReport) {
	if r.CleanFailure != nil {
		Linef(out, "\nFAIL %s, with no %s", OneLine(r.Scenario), r.Noun())
		printFailure(out, r.CleanFailure)
		return
	}
	same := 0
	for _, p := range r.Points {
		if p.Same != "" {
			same++
		}
		if p.Verdict != fault.Survived {
			Linef(out, "\n%s %s, with %s", verdictWords[p.Verdict], OneLine(p.Name), p.Injected())
			printPoint(out, p, true)
		}
	}
	if r.Planned == 0 && r.Problem != "" {
		return
	}
	Linef(out, "")
	for _, p := range r.Skipped {
		Linef(out, "skipped %s %s: %s", OneLine(p.Name), p.Point, OneLine(p.Why))
	}
	for _, note := range r.Notes {
		Linef(out, "note: %s", note)
	}
	if same > 0 {
		Linef(out, "not tried, because they leave the same state as the crash before the next write: %d more points", same)
	}
	if len(r.Varying) > 0 {
		shown := r.Varying[:min(len(r.Varying), shownDifferences)]
		Linef(out, "not compared, because they vary even without a %s (%d): %s", r.Noun(), len(r.Varying), strings.Join(shown, ", "))
	}
	verdict := "INCOMPLETE"
	if r.OK {
		verdict = "OK"
	} else if r.Findings > 0 {
		verdict = "FAILED"
	}
	others := count(r.Findings, "did not") + count(r.NotReached, "not reached") + count(r.Planned-len(r.Points), "not tried")
	Linef(out, "%s: %d of %d %s points survived%s, in %s", verdict, r.Survived, r.Planned, r.Noun(), others, Seconds(r.Seconds))
	if r.Planned > len(r.Points) {
		Linef(out, "The same command with --resume tries the rest.")
	}
}

// printPoint explains a verdict. Unless it is to be complete, it leaves out the test's output.
func printPoint(out io.Writer, p fault.PointResult, complete bool) {
	switch {
	case p.Unanswered:
		Linef(out, "    The scenario needed the operator's webhook during the restart, "+
			"so this point was not tested; make the scenario retry such requests.")
	case p.Why != "":
		Linef(out, "    This was not tested: %s.", OneLine(p.Why))
	case p.Verdict == fault.NotReached && p.Failure != nil:
		Linef(out, "    The run failed without that write, so no fault caused the failure; `--stress` looks for such races.")
	case p.Verdict == fault.NotReached:
		Linef(out, "    The operator did not make that write in these runs, so a fault there was not tested.")
	case p.Verdict == fault.Differs:
		Linef(out, "    The scenario passed, but did not end as a clean run does:")
	case p.CutShort > 0:
		Linef(out, "    The scenario was stopped after %s (--patience); the replay allows its full timeout.", Seconds(p.CutShort))
	}
	for i, d := range p.Differences {
		if i == shownDifferences {
			Linef(out, "      and %d more", len(p.Differences)-i)
			break
		}
		Linef(out, "      %s", d)
	}
	if p.Failure != nil {
		failure := *p.Failure
		if !complete {
			failure.Output = ""
		}
		printFailure(out, &failure)
	}
	if p.Same != "" {
		Linef(out, "    same state as: %s", p.Same)
	}
	Linef(out, "    replay: %s", p.Replay)
}

func printFailure(out io.Writer, f *fault.Failure) {
	if f.ReconcileError != nil {
		Linef(out, "    %s", keptFailing(f.ReconcileError))
	}
	if f.Reason != "" {
		Linef(out, "    %s", f.Reason)
	}
	if f.Output != "" {
		Linef(out, "%s", indent(abridge(withoutPointers(f.Output, f.Namespace, f.Evidence)), "    | "))
	}
	for _, namespace := range (scenario.Result{Namespace: f.Namespace, Kept: f.Kept, KeptNamespaces: f.KeptNamespaces}).AllKept() {
		Linef(out, "    kept namespace: %s; see `devloop inspect %[1]s`", namespace)
	}
	if f.Evidence != "" {
		Linef(out, "    evidence: %s", f.Evidence)
	}
}

var stressVerdictWords = map[fault.StressVerdict]string{
	fault.StressPassed: "OK: ",
	fault.StressFlaky:  "FLAKY: ",
	fault.StressFailed: "FAILED: it fails with no delays too; ",
	"":                 "INCOMPLETE: ",
}

// StressSummary writes the run that failed, if one did, and the failure rate.
func StressSummary(out io.Writer, r fault.StressReport) {
	if r.Runs == 0 {
		return
	}
	if r.Failure != nil {
		delays := fmt.Sprint("seed ", r.Seed)
		if r.Delay != "" {
			delays = "a delay of " + r.Delay
		}
		Linef(out, "\nFAIL %s, in run %d, with %s", OneLine(r.Scenario), r.Runs, delays)
		printFailure(out, r.Failure)
		Linef(out, "    replay: %s", r.Replay)
	}
	verdict := stressVerdictWords[r.Verdict]
	if r.Verdict == fault.StressFlaky && r.Passed == 0 {
		verdict += "it passes with no delays; "
	}
	// Round the upper bound up, so that the printed number is still an upper bound.
	Linef(out, "\n%s%d of %d stressed runs failed, in %s\nfailure rate under stress: %.3g%%, and at most %.2f%% with %.0f%% confidence",
		verdict, r.Runs-r.Passed, r.Runs, Seconds(r.Seconds), 100*r.Rate, math.Ceil(1e4*r.RateAtMost)/100, 100*r.Confidence)
}
