package scenario

import (
	"fmt"
	"testing"
	"time"
)

func TestAShardIgnoresProblemsOfTheWholeSuite(t *testing.T) {
	axes, skipped := []string{"tls=on"}, []Result{{Status: Skipped}}
	whole := NewReport(time.Now(), skipped, unmatchedAxes(axes, skipped)...)
	if shard := whole.AsShard(axes); len(whole.Problems) != 2 || !shard.OK {
		t.Errorf("the problems are %q, and as a shard %q", whole.Problems, shard.Problems)
	}
	for _, bad := range []Report{
		NewReport(time.Now(), skipped, "no compile"),
		NewReport(time.Now(), []Result{{Status: Failed}}),
		NewReport(time.Now(), []Result{{Status: NotRun}}),
	} {
		if bad.AsShard(nil).OK {
			t.Errorf("as a shard, this passes: %+v", bad)
		}
	}
}

func TestUnbegunIterationsAreCounted(t *testing.T) {
	var got []string
	for _, r := range unbegun(Options{Scenarios: catalogue[:2], Count: 4}, []Result{{Iteration: 2}, {Iteration: 1}}, "why") {
		got = append(got, fmt.Sprint(r.Name, " ", r.Iteration, " ", r.Status))
	}
	if fmt.Sprint(got) != "[scale-up 3 not-run scale-up-twice 3 not-run scale-up 4 not-run scale-up-twice 4 not-run]" {
		t.Error(got)
	}
}
