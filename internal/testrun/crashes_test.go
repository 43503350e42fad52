package testrun

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
)

func (b *fixture) crash(message string) {
	b.locked(func() {
		b.crashes = append(b.crashes, Crash{Time: time.Now(), Reason: "the operator crashed (exit status 2)", Output: []string{"panic: " + message, "\tmain.go:7"}})
	})
}

func testCrashWhileRunning(t *testing.T, b *fixture) {
	b.crash("earlier")
	run, _, err := b.client.Run(t.Context(), api.Run{})
	must(t, err)
	same(t, b.end(b.begin(t.Context(), api.Begin{Run: run.ID, Test: "TestBefore"}), api.End{Outcome: api.Passed}).Outcome, api.Passed)
	inRun, byHand := b.begin(t.Context(), api.Begin{Run: run.ID, Test: "TestDuring"}), b.begin(t.Context(), api.Begin{Test: "TestByHand"})
	b.crash("nil map")
	b.crash("nil map")
	b.server.TellRuns("during this run, the operator crashed (exit status 2)")
	b.server.TellRuns("a hot loop")
	b.server.TellRuns("a hot loop")
	const want = "the operator crashed (exit status 2), 2 times\npanic: nil map\n\tmain.go:7"
	var record api.Record
	for _, g := range []api.Grant{byHand, inRun} {
		record = b.end(g, api.End{Outcome: api.Passed})
		if record.Outcome != api.Failed || !record.Kept || record.Evidence == "" {
			t.Errorf("want a kept failure with evidence, got %+v", record)
		}
		same(t, record.Unmet, []string{want})
	}
	same(t, b.end(b.begin(t.Context(), api.Begin{Run: run.ID, Test: "TestAfter"}), api.End{Outcome: api.Passed}).Outcome, api.Passed)
	conclusion, err := b.client.Conclude(t.Context(), run.ID)
	must(t, err)
	same(t, conclusion.Problems, []string{want + "\nevidence: " + record.Evidence})
	if notes := strings.Join(conclusion.Notes, "\n"); strings.Count(notes, "a hot loop") != 1 || strings.Contains(notes, "crashed") {
		t.Errorf("want the note once, and not the crash, in:\n%s", notes)
	}
}

func testCrashAtTheEnd(t *testing.T, b *fixture) {
	run, _, err := b.client.Run(t.Context(), api.Run{})
	must(t, err)
	b.end(b.begin(t.Context(), api.Begin{Run: run.ID, Test: "TestLast"}), api.End{Outcome: api.Passed})
	conclusion, err := b.client.Conclude(t.Context(), run.ID)
	must(t, err)
	same(t, conclusion.Problems, nil)

	b.crash("in a finalizer")
	conclusion, err = b.client.Conclude(t.Context(), run.ID)
	must(t, err)
	problem, dir, _ := strings.Cut(strings.Join(conclusion.Problems, ""), "\nevidence: ")
	wantText(t, problem, "panic: in a finalizer")
	sections, err := evidence.Sections(api.Record{Evidence: dir})
	must(t, err)
	wantText(t, fmt.Sprint(sections), "panic: in a finalizer")
}

func testOlderBuild(t *testing.T, b *fixture) {
	b.locked(func() { b.stale = "the new build waits" })
	g := b.begin(t.Context(), api.Begin{Test: "TestByHand"})
	wantText(t, g.Stale, "3f9a1c is older than the code on disk: the new build waits")
	record := b.end(g, api.End{Outcome: api.Passed})
	same(t, record.Outcome, api.Failed)
	same(t, record.Unmet, []string{g.Stale})
}

func TestOnlyAFailpointsOwnPanicIsExpected(t *testing.T) {
	since := time.Now()
	var crashes []Crash
	for _, line := range []string{"panic: failpoint Armed: full", "panic: failpoint Unknown", "panic: nil map", "failpoint Armed"} {
		crashes = append(crashes, Crash{Time: since.Add(time.Second), Output: []string{line}})
	}
	same(t, unexpected(crashes, since, map[string]string{"Armed": "string"}), crashes[1:])
}
