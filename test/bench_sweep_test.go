package test

import (
	"encoding/json"
	"flag"
	"fmt"
	"sync"
	"testing"

	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var sweepBaseline = flag.String("sweep.baseline", "", "the devloop that BenchmarkSweep compares with")

// BenchmarkSweep times a crash sweep of the etcd example's scale-up, with its clean runs, against an earlier devloop's. Each
// side has a new cluster, and has run the scenario once. Both start at the same time, so the quicker one has the other's
// load throughout.
func BenchmarkSweep(b *testing.B) {
	if *sweepBaseline == "" {
		b.Skip("it takes most of an hour; `make bench-sweep` runs it")
	}
	testenv.RequireKind(b)
	const row = "scale-out/tls-before=off,tls-after=off"
	type side struct {
		name, devloop string
		*project
		took   samples
		result result
	}
	ours, theirs := &side{name: "this build", devloop: devloopPath()}, &side{name: "the baseline", devloop: *sweepBaseline}
	sides := []*side{ours, theirs}
	for _, s := range sides {
		s.project = newExample(b, "etcd")
		b.Cleanup(func() { s.sh(s.devloop, "down") })
		s.sh(s.devloop, "up", "--detach")
		s.sh(s.devloop, "test", row)
	}
	awaitQuietMachine(b)
	var sweeping sync.WaitGroup
	for _, s := range sides {
		sweeping.Go(func() {
			s.took.time(func() { s.result = s.exec(s.devloop, "test", "--json", "--crash-sweep", row) })
			fmt.Printf("%s:\n%s", s.name, s.result.stderr)
		})
	}
	sweeping.Wait()
	for _, s := range sides {
		var report fault.SweepReport
		if err := json.Unmarshal([]byte(s.result.stdout), &report); err != nil || report.Problem != "" || len(report.Points) != report.Planned {
			b.Fatalf("the sweep of %s was not completed: %s", s.name, s.result.stdout)
		}
	}
	compare(b, "a crash sweep", ours.took, "the baseline's", theirs.took, 0.6)
}
