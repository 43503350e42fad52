package runner

import (
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestFindingsAreThoseOfTheExpectedProcesses(t *testing.T) {
	findings, events := &Findings{}, []wire.Event{}
	reader := findingsReader{findings: findings, operator: config.FirstOperator}
	send := func(run int, e wire.Event) {
		e.Run, e.Seq = run, uint64(len(events)+1)
		events = append(events, e)
		reader.observe(e, 1)
	}
	start := func(run int, sum string) {
		send(run, wire.Event{Status: &wire.Status{State: wire.Running, Build: sum}})
	}
	say := func(run int, lines ...string) {
		for _, line := range lines {
			send(run, wire.Event{Line: line})
		}
	}
	const edge, warning = "==================", "WARNING: DATA RACE"
	end := func(run int, file string) {
		send(run, wire.Event{Coverage: map[string][]byte{file: {1}}})
		send(run, wire.Event{Status: &wire.Status{State: wire.Stopped}})
	}
	instrumented := &release.Release{Operators: []release.Operator{
		{Program: release.Program{Binary: build.Binary{Sum: "a", Variant: config.Variant{Race: true, Cover: true}}}},
	}}

	findings.Expect(instrumented)
	start(1, "a")
	findings.Expect(instrumented)
	say(1, edge, warning, "of the run before", edge)
	end(1, "covcounters.before")
	start(2, "a")
	say(2, "log", edge, warning, "Write at 0x1", "", "Previous read at 0x1", edge, "log")
	end(2, "covcounters.kept")
	start(3, "another version")
	start(4, "a")
	say(4, edge, warning, "cut off by a crash")
	end(4, "covmeta.only")
	findings.Seal()
	start(5, "a")
	say(5, edge, warning, "after the run", edge)
	// A new connection repeats the events.
	reader = findingsReader{findings: findings}
	for _, e := range events[7:] {
		reader.observe(e, 1)
	}

	want := [][]string{{warning, "Write at 0x1", "", "Previous read at 0x1"}, {warning, "cut off by a crash"}}
	if got := findings.Races(); !slices.EqualFunc(got, want, func(c Crash, lines []string) bool { return slices.Equal(c.Output, lines) }) {
		t.Errorf("the races are %q", got)
	}
	if got := findings.Counters(); got.Lost != 1 || len(got.Files) != 2 || got.Files["covcounters.kept"] == nil {
		t.Errorf("the counters are %+v", got)
	}
}
