package scenario

import (
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestARecordGoesToTheProcessThatRunsItsTest(t *testing.T) {
	r := &run{}
	library := &libraryRun{job: &job{run: r, scenarios: []Scenario{{Test: "TestBackup", Dir: "/e2e", Kind: Library}}}}
	second := &libraryRun{job: &job{run: r, scenarios: []Scenario{{Test: "TestBackup", Dir: "/e2e", Kind: Library, Variant: 2}}}}
	r.libraries = []*libraryRun{library, second}
	r.update(api.RunUpdate{Busy: true})
	if !library.collect() {
		t.Error("a scenario that waits for its turn counts as stuck")
	}
	r.update(api.RunUpdate{Scenario: &api.Record{ID: "plain", Test: "TestBackup", Dir: "/legacy"}})
	r.update(api.RunUpdate{Scenario: &api.Record{ID: "own", Test: "TestBackup/size=1", Dir: "/elsewhere", Timeout: "0s"}})
	if len(library.inbox) != 1 || library.inbox[0].ID != "own" {
		t.Errorf("the inbox has %+v", library.inbox)
	}
	r.update(api.RunUpdate{Scenario: &api.Record{ID: "second", Test: "TestBackup", Variant: "#2", Dir: "/e2e", Timeout: "0s"}})
	if len(library.inbox) != 1 || len(second.inbox) != 1 || second.inbox[0].ID != "second" {
		t.Errorf("the variants' inboxes have %+v and %+v", library.inbox, second.inbox)
	}
}

func TestTheClockCountsNeitherPausesNorStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clock
		pass := func(ticks int) time.Duration {
			for range ticks {
				c.now()
				time.Sleep(tick)
			}
			return c.now()
		}
		running := pass(500)
		c.pause(true)
		paused := pass(500)
		c.pause(false)
		// Nothing reads the clock while devloop is stopped.
		time.Sleep(time.Hour)
		if stopped := c.now(); running != 500*tick || paused != running || stopped > running+longestStep {
			t.Errorf("the clock shows %v, after a pause %v, and after a stop %v", running, paused, stopped)
		}
	})
}

func TestABlockedViewDelaysNoTestAndLosesNoResult(t *testing.T) {
	blocked, unblock := make(chan struct{}), make(chan struct{})
	counts := map[EventType]int{}
	q := newEventQueue(func(e Event) {
		if e.Type == EventStarted {
			close(blocked)
			<-unblock
		}
		counts[e.Type]++
	})
	q.add(Event{Type: EventStarted})
	<-blocked
	const lines = 2 * longestBacklog / longestFrame
	line := strings.Repeat("x", longestFrame)
	for range lines {
		q.add(Event{Type: EventOutput, Text: line})
		q.add(Event{Type: EventResult})
	}
	close(unblock)
	q.close()
	if counts[EventResult] != lines || counts[EventOutput] == 0 || counts[EventOutput] > lines/2 || counts[EventNotice] != 1 {
		t.Errorf("of %d lines and as many results, the view got %v", lines, counts)
	}
}

func TestALaterResultReplacesTheEarlier(t *testing.T) {
	r := &run{events: newEventQueue(func(Event) {})}
	defer r.events.close()
	s := Scenario{Test: "TestA", Kind: Library, source: &config.Scenarios{}}
	e := &libraryRun{job: &job{run: r, scenarios: []Scenario{s}}, log: newTranscript([]Scenario{s}, false, ignoreOutput), reported: map[string]Status{}}
	e.records = map[string]api.Record{"TestA": {Outcome: api.Passed}}

	// A result that the loop contradicts is not reported.
	say(t, e.log, "\x16=== RUN   TestA\n\x16--- FAIL: TestA (0.00s)\n\x16=== NAME  TestA\n")
	e.concludeEnded(t.Context())
	if len(r.results) != 0 {
		t.Fatalf("the results are %+v", r.results)
	}
	say(t, e.log, "\x16--- PASS: TestA (0.00s)\n")
	e.concludeEnded(t.Context())
	if len(r.results) != 1 || r.results[0].Status != Passed {
		t.Fatalf("the results are %+v", r.results)
	}

	r.loop.client = api.NewSocketClient(filepath.Join(t.TempDir(), "no-loop"))
	say(t, e.log, "\x16=== RUN   TestA\n\x16--- FAIL: TestA (0.00s)\n\x16FAIL\n")
	e.concludeAll(t.Context(), ending{exit: "exit status 1"})
	if len(r.results) != 1 || r.results[0].Status != Failed || len(r.problems) != 0 {
		t.Errorf("after a second run the results are %+v and %q", r.results, r.problems)
	}
}
