package scenario

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

const (
	// recordTimeout limits the wait for the loop's record of a test. Records arrive separately from the
	// test's output, and none arrives for a test that asked for no namespace.
	recordTimeout = 2 * time.Second
	// endTimeout limits the request that reports a test's end to the loop, which saves the evidence before it answers.
	endTimeout = 2 * time.Minute
)

// concludeEnded reports the tests of a library package that have ended while its process still runs.
// A test can print a fake result line, so the loop's record must agree. Other tests wait for concludeAll.
func (e *execution) concludeEnded(ctx context.Context) {
	for _, s := range e.scenarios {
		if s.Kind != Library || e.reported[s.Test] != "" || !e.log.hasEnded(s.Test) {
			continue
		}
		var outcomes []api.Outcome
		for test, record := range e.records {
			if topOf(test) == s.Test {
				outcomes = append(outcomes, record.Outcome)
			}
		}
		if len(outcomes) == 0 || slices.Contains(outcomes, "") {
			continue
		}
		result := e.log.verdict(s, e.iteration, ending{})
		if result.Status != NotRun && slices.Contains(outcomes, api.Failed) == (result.Status == Failed) && e.hasFinalRecords(result) {
			e.conclude(ctx, s, result)
		}
	}
}

// concludeAll reports the remaining results once the process has ended. It also corrects any result
// that later output contradicts, which can happen with -test.count.
func (e *execution) concludeAll(ctx context.Context, end ending) {
	library, deadline := e.scenarios[0].Kind == Library, time.Now().Add(recordTimeout)
	for _, s := range e.scenarios {
		result := e.judge(s, end)
		for library && !e.hasFinalRecords(result) && time.Now().Before(deadline) {
			time.Sleep(tick / 4)
			result = e.judge(s, end)
		}
		if result.Status != e.reported[s.Test] {
			e.conclude(ctx, s, result)
		}
	}
	explained := slices.Contains(slices.Collect(maps.Values(e.reported)), Failed)
	if library && !end.clean && end.stopped == "" && !explained {
		e.run.addProblems(fmt.Sprintf("%s failed outside its tests: %s", e.scenarios[0].Package, e.log.outsideTests(end)))
	}
}

// judge returns a scenario's result after its process has ended, using the loop's latest records.
func (e *execution) judge(s Scenario, end ending) Result {
	e.collect()
	for test, record := range e.records {
		if record.Outcome == "" || record.Outcome == api.Abandoned || end.debugged {
			end.active = append(end.active, test)
		}
	}
	return e.log.verdict(s, e.iteration, end)
}

// hasFinalRecords reports whether every record that is expected for a library scenario has arrived with its outcome.
func (e *execution) hasFinalRecords(result Result) bool {
	for _, c := range result.Cases() {
		known := false
		for _, test := range append(ancestors(c.Test), c.Test) {
			record, ok := e.records[test]
			known = known || ok
			if ok && record.Outcome == "" {
				return false
			}
		}
		if !known && (c.Status == Failed || c.Status == Passed && e.run.Keep == api.KeepAll) {
			return false
		}
	}
	return true
}

// conclude adds the loop's records to a result, and emits it. It first sends the loop each failure,
// and each outcome that the test did not send itself.
func (e *execution) conclude(ctx context.Context, s Scenario, result Result) {
	all := result.All()
	for i := range all {
		r := &all[i]
		record, ok := e.records[r.Test]
		if !ok {
			continue
		}
		if record.Outcome == "" || record.Outcome == api.Abandoned || r.Status == Failed {
			record = e.sendEnd(ctx, record, *r, all)
		}
		r.Namespace, r.Kept, r.Evidence, r.Timings = record.Namespace, record.Kept, record.Evidence, record.Timings
		r.Namespaces, r.KeptNamespaces, r.ReconcileError = record.Namespaces, record.KeptNamespaces, record.ReconcileError
		// Prefer the loop's duration: that of the testing package includes the wait for a hold.
		if record.Seconds > 0 {
			r.Seconds = record.Seconds
		}
	}
	result = all[0]
	result.Subtests = all[1:]
	// The testing package leaves parallel subtests out of their parent's duration.
	for _, sub := range result.Subtests {
		result.Seconds = max(result.Seconds, sub.Seconds)
	}
	e.reported[s.Test] = result.Status
	e.run.finish(result)
}

// sendEnd sends a test's outcome to the loop, and returns the updated record. family is the scenario with all its subtests.
func (e *execution) sendEnd(ctx context.Context, record api.Record, r Result, family []Result) api.Record {
	end := api.End{Outcome: api.Skipped}
	switch r.Status {
	case Passed:
		end.Outcome = api.Passed
	case Failed:
		end.Outcome, end.Output = api.Failed, fullOutput(r, family)
		// The loop redacts evidence, but cannot recognise a value that has been cut in two. On an
		// error, Apply leaves a note in place of the output.
		if strings.Contains(end.Output, cutNote) {
			_ = e.run.redactor.Apply(&end.Output)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	updated, err := e.run.loop.End(ctx, record.ID, end)
	if err != nil {
		e.run.notice(fmt.Sprintf("cannot send the result of %s to the loop: %v", r.Name, err))
		return record
	}
	return updated
}

// fullOutput returns the output and the failure reasons of a test and its subtests.
func fullOutput(r Result, family []Result) string {
	var text strings.Builder
	for _, member := range family {
		if strings.HasPrefix(member.Test, r.Test+"/") {
			_, _ = fmt.Fprintf(&text, "--- %s: %s\n", member.Status, member.Name)
		} else if member.Test != r.Test {
			continue
		}
		text.WriteString(member.Output)
		if member.Reason != "" && !strings.Contains(member.Output, member.Reason) {
			text.WriteString(member.Reason + "\n")
		}
	}
	return text.String()
}
