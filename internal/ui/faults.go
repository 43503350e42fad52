package ui

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/devloop-k8s/devloop/internal/fault"
)

// shownDifferences bounds what is printed of one end state. The evidence and --json have all.
const shownDifferences = 20

var verdictWords = map[fault.Verdict]string{
	fault.Survived: "ok", fault.Failed: "FAILED", fault.Differs: "DIFFERS", fault.Unsettled: "UNSETTLED", fault.NotReached: "NOT REACHED",
}

// FaultProgress shows the steps of a sweep or a stress, a line for each.
func FaultProgress(out io.Writer) func(fault.Progress) {
	return func(p fault.Progress) {
		left := ""
		if p.Done < p.Total {
			left = "; about " + Seconds(p.Left.Seconds()) + " left"
		}
		switch {
		case p.Note != "" && p.Total > 0:
			printLine(out, "%s (%d in all%s)", p.Note, p.Total, left)
		case p.Note != "":
			printLine(out, "%s", p.Note)
		case p.Point != nil:
			printLine(out, "%-11s %s %s [%d/%d%s]", verdictWords[p.Point.Verdict], OneLine(p.Point.Name), p.Point.Point, p.Done, p.Total, left)
		default:
			printLine(out, "ok [%d/%d%s]", p.Done, p.Total, left)
		}
	}
}

// SweepSummary writes each point that was not survived, and the counts.
func SweepSummary(out io.Writer, r fault.SweepReport) {
	if r.CleanFailure != nil {
		printLine(out, "\nFAIL %s, with no crash", OneLine(r.Scenario))
		printFailure(out, r.CleanFailure)
		return
	}
	for _, p := range r.Points {
		if p.Verdict == fault.Survived {
			continue
		}
		printLine(out, "\n%s %s, with a crash just %s: %s", verdictWords[p.Verdict], OneLine(p.Name), p.Moment, p.Write)
		switch {
		case p.Unanswered:
			printLine(out, "    The scenario needed the operator's webhook during the restart, so nothing is known of this point; have it try such a request again.")
		case p.Verdict == fault.NotReached && p.Failure != nil:
			printLine(out, "    The run went wrong without that write, and so with no crash; `--stress` looks for such races.")
		case p.Verdict == fault.NotReached:
			printLine(out, "    The operator did not make that write in these runs, so nothing is known of a crash there.")
		case p.Verdict == fault.Differs:
			printLine(out, "    The scenario passed, but did not end as a clean run does:")
		case p.CutShort > 0:
			printLine(out, "    It was given %s (--patience); the replay gives it its full timeout.", Seconds(p.CutShort))
		}
		for i, d := range p.Differences {
			if i == shownDifferences {
				printLine(out, "      and %d more", len(p.Differences)-i)
				break
			}
			printLine(out, "      %s", d)
		}
		if p.Failure != nil {
			printFailure(out, p.Failure)
		}
		printLine(out, "    replay: %s", p.Replay)
	}
	if r.Planned == 0 {
		return
	}
	if printLine(out, ""); len(r.Varying) > 0 {
		shown := r.Varying[:min(len(r.Varying), shownDifferences)]
		printLine(out, "varying by themselves, so not compared (%d): %s", len(r.Varying), strings.Join(shown, ", "))
	}
	verdict := "INCOMPLETE"
	if r.OK {
		verdict = "OK"
	} else if r.Findings > 0 {
		verdict = "FAILED"
	}
	counts := fmt.Sprintf("%d of %d crash points survived", r.Survived, r.Planned)
	for _, count := range []struct {
		n    int
		word string
	}{{r.Findings, "did not"}, {r.NotReached, "not reached"}, {r.Planned - len(r.Points), "not tried"}} {
		if count.n > 0 {
			counts += fmt.Sprintf(", %d %s", count.n, count.word)
		}
	}
	printLine(out, "%s: %s, in %s", verdict, counts, Seconds(r.Seconds))
}

func printFailure(out io.Writer, f *fault.Failure) {
	if f.Reason != "" {
		printLine(out, "    %s", f.Reason)
	}
	if f.Output != "" {
		printLine(out, "%s", indent(abridge(withoutPointers(f.Output, f.Namespace, f.Evidence)), "    | "))
	}
	if f.Kept {
		printLine(out, "    kept namespace: %s; see `devloop inspect %[1]s`", f.Namespace)
	}
	if f.Evidence != "" {
		printLine(out, "    evidence: %s", f.Evidence)
	}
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
		printLine(out, "\nFAIL %s, in run %d, with %s", OneLine(r.Scenario), r.Runs, delays)
		printFailure(out, r.Failure)
		printLine(out, "    replay: %s", r.Replay)
	}
	verdict := map[fault.Stability]string{fault.Steady: "OK: ", fault.Flaky: "FLAKY: ", fault.Broken: "FAILED: it fails with no delays too; ", "": "INCOMPLETE: "}[r.Verdict]
	if r.Verdict == fault.Flaky && r.Passed == 0 {
		verdict += "it passes with no delays; "
	}
	// A bound is rounded up, so that it stays one.
	printLine(out, "\n%s%d of %d stressed runs failed, in %s\nfailure rate under stress: %.3g%%, and at most %.2f%% with %.0f%% confidence",
		verdict, r.Runs-r.Passed, r.Runs, Seconds(r.Seconds), 100*r.Rate, math.Ceil(1e4*r.RateAtMost)/100, 100*r.Confidence)
}
