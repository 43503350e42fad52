package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/keep"
)

const (
	// newsDelay bounds the wait for the loop's word on a test, which comes by another way than
	// the test's output, and never for one that asked for no namespace.
	newsDelay = 2 * time.Second
	// endTimeout bounds the telling of one end, which includes the saving of evidence.
	endTimeout = 2 * time.Minute
)

// concludeEnded gives results to the tests of a library package as they end.
func (e *execution) concludeEnded(ctx context.Context) {
	for _, s := range e.scenarios {
		test := e.log.tests[s.Test]
		// A failure that is the latest word may be the start of a panic.
		if s.Kind != Library || e.done[s.Test] || test == nil || test.status == "" || topOf(e.log.justFailed) == s.Test {
			continue
		}
		if e.ended[s.Test].IsZero() {
			e.ended[s.Test] = time.Now()
		}
		if result := e.log.verdict(s, e.iteration, ending{}); e.informed(result) || time.Since(e.ended[s.Test]) > newsDelay {
			e.conclude(ctx, s, result)
		}
	}
}

// concludeAll gives the remaining results, once the process has ended.
func (e *execution) concludeAll(ctx context.Context, end ending) {
	library, deadline := e.scenarios[0].Kind == Library, time.Now().Add(newsDelay)
	for _, s := range e.scenarios {
		for !e.done[s.Test] {
			e.collect()
			end.active = nil
			for test, record := range e.records {
				if record.Outcome == "" || record.Outcome == keep.Abandoned || end.debugged {
					end.active = append(end.active, test)
				}
			}
			if result := e.log.verdict(s, e.iteration, end); !library || e.informed(result) || time.Now().After(deadline) {
				e.conclude(ctx, s, result)
			} else {
				time.Sleep(tick / 4)
			}
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	explained := slices.ContainsFunc(e.results, func(r Result) bool {
		_, ours := e.scenario(r.Test)
		return ours && r.Iteration == e.iteration && r.Package == e.scenarios[0].Package && r.Status == Failed
	})
	if library && !end.clean && end.stopped == "" && !explained {
		output := strings.TrimSpace(e.log.stray.String() + e.log.crash.String())
		e.problems = append(e.problems, strings.TrimSpace(fmt.Sprintf("%s failed outside its tests: %s\n%s", e.scenarios[0].Package, e.log.cause(end), output)))
	}
}

// informed reports whether the loop has told all that it is likely to of a library scenario.
func (e *execution) informed(result Result) bool {
	for _, c := range result.Cases() {
		known := false
		for _, test := range append(ancestors(c.Test), c.Test) {
			record, ok := e.records[test]
			if known = known || ok; ok && record.Outcome == "" {
				return false
			}
		}
		if !known && (c.Status == Failed || c.Status == Passed && e.Keep == keep.KeepAll) {
			return false
		}
	}
	return true
}

// conclude tells the loop what it does not know of a scenario's end, and emits the result.
func (e *execution) conclude(ctx context.Context, s Scenario, result Result) {
	all := result.All()
	for i := range all {
		r := &all[i]
		record, ok := e.records[r.Test]
		if !ok {
			continue
		}
		if record.Outcome == "" || record.Outcome == keep.Abandoned || r.Status == Failed {
			record = e.tellEnd(ctx, record, *r, all)
		}
		r.Namespace, r.Kept, r.Evidence, r.Timings = record.Namespace, record.Kept, record.Evidence, record.Timings
		// The testing package would count the wait for a hold.
		if record.Seconds > 0 {
			r.Seconds = record.Seconds
		}
	}
	result = all[0]
	result.Subtests = all[1:]
	// It does not count a parent's parallel subtests either.
	for _, sub := range result.Subtests {
		result.Seconds = max(result.Seconds, sub.Seconds)
	}
	e.done[s.Test] = true
	e.finish(result)
}

func (e *execution) tellEnd(ctx context.Context, record keep.Record, r Result, family []Result) keep.Record {
	end := keep.End{Outcome: keep.Skipped}
	switch r.Status {
	case Passed:
		end.Outcome = keep.Passed
	case Failed:
		end.Outcome, end.Output = keep.Failed, fullOutput(r, family)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	told, err := e.keeper.End(ctx, record.ID, end)
	if err != nil {
		e.emit(Event{Type: EventNotice, Text: fmt.Sprintf("the loop did not take the result of %s: %v", r.Name, err)})
		return record
	}
	return told
}

// fullOutput is that of a test and of its subtests, with the reasons.
func fullOutput(r Result, family []Result) string {
	var text strings.Builder
	for _, member := range family {
		if strings.HasPrefix(member.Test, r.Test+"/") {
			_, _ = fmt.Fprintf(&text, "--- %s: %s\n", member.Status, member.Name)
		} else if member.Test != r.Test {
			continue
		}
		if text.WriteString(member.Output); member.Reason != "" && !strings.Contains(member.Output, member.Reason) {
			text.WriteString(member.Reason + "\n")
		}
	}
	return text.String()
}
