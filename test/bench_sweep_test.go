package test

import (
	"encoding/json"
	"flag"
	"fmt"
	"testing"

	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var sweepBaseline = flag.String("sweep.baseline", "", "the devloop that BenchmarkSweep compares with")

// BenchmarkSweep times a crash sweep of the etcd example's scale-up, with its clean runs, against an earlier devloop's. The
// sides take turns, since one can keep two cores busy. Each has a new cluster, and has run the scenario once.
func BenchmarkSweep(b *testing.B) {
	if *sweepBaseline == "" {
		b.Skip("it takes an hour; `make bench-sweep` runs it")
	}
	testenv.RequireKind(b)
	const row = "scale-out/tls-before=off,tls-after=off"
	sweep := func(devloop string) (took samples) {
		p := newExample(b, "etcd")
		defer p.sh(devloop, "down")
		p.sh(devloop, "up", "--detach")
		p.sh(devloop, "test", row)
		awaitQuietMachine(b)
		var r result
		took.time(func() { r = p.exec(devloop, "test", "--json", "--crash-sweep", row) })
		var report fault.SweepReport
		if err := json.Unmarshal([]byte(r.stdout), &report); err != nil || report.Problem != "" || len(report.Points) != report.Planned {
			b.Fatalf("the sweep was not completed: %s", r)
		}
		fmt.Print(r.stderr)
		return took
	}
	compare(b, "a crash sweep", sweep(devloopPath()), "the baseline's", sweep(*sweepBaseline), 0.6)
}
