package tap

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestParseLoad(t *testing.T) {
	const idle = `# HELP controller_runtime_reconcile_total Total
controller_runtime_active_workers{controller="a"} 0
controller_runtime_reconcile_total{controller="a",result="error"} 3
controller_runtime_reconcile_total{controller="a",result="requeue"} 4
controller_runtime_reconcile_total{controller="a",result="requeue_after"} 5
controller_runtime_reconcile_total{controller="a",result="success"} 1e+06
controller_runtime_terminal_reconcile_errors_total{controller="a"} 1
controller_runtime_reconcile_panics_total{controller="a"} 2
controller_runtime_webhook_panics_total 1
`
	want := map[string]counts{"a": {succeeded: 1e6, requeued: 4, requeuedAfter: 5, failed: 3, terminal: 1}}
	for more, busy := range map[string]string{
		"": "",
		`workqueue_depth{controller="b",name="b",priority="-100"} 1`: "controller b has work in its queue",
		`workqueue_depth{name="old"} 1`:                              "controller old has work in its queue",
		`controller_runtime_active_workers{controller="b"} 2`:        "controller b is in the middle of a reconcile",
	} {
		if got := parseLoad([]byte(idle + more)); !got.hasWorkers || got.busy != busy || got.panics != 3 || !maps.Equal(got.counts, want) {
			t.Errorf("with %q: got %+v", more, got)
		}
	}
	if got := parseLoad([]byte("go_goroutines 3\nworkqueue_depth{name=\"a\"} 0\n")); got.hasWorkers || got.isControllerRuntime {
		t.Errorf("another program's metrics gave %+v", got)
	}
}

// history feeds a process the reconciles of the controller "c". Its times are from the scenario's start.
type history struct {
	*process
	counts counts
	active time.Duration
}

const failedText = "Reconciler error"

var scenarioStart = time.Unix(1000, 0)

func newHistory() *history { return &history{process: newProcess(1)} }

// count adds results to the metrics, and reads them.
func (s *history) count(at time.Duration, more counts) *history {
	c := s.counts
	s.counts = counts{c.succeeded + more.succeeded, c.requeued + more.requeued, c.requeuedAfter + more.requeuedAfter, c.failed + more.failed, c.terminal + more.terminal}
	s.readings.add(reading{scenarioStart.Add(at), map[string]counts{"c": s.counts}})
	return s
}

func (s *history) log(at time.Duration, times int, message, namespace string) *history {
	ended, _ := logline.ParseReconcile(fmt.Sprintf("msg=%q controller=c namespace=%q name=a", message, namespace))
	for range times {
		s.failures.add(ended, scenarioStart.Add(at), scenarioStart.Add(at))
	}
	return s
}

func (s *history) write(at time.Duration) *history {
	s.failures.wrote(Write{Target: wire.Target{Namespace: "ns", Name: "a"}}, scenarioStart.Add(at))
	return s
}

func (s *history) pending(at time.Duration) error {
	now := scenarioStart.Add(at)
	return s.pendingRetry(window{namespaces: []string{"another", "ns"}, since: scenarioStart, asked: scenarioStart, active: scenarioStart.Add(s.active), now: now, supervisorNow: now})
}

func TestPendingRetries(t *testing.T) {
	const ms, forever = time.Millisecond, 30 * time.Minute
	const requeue, success = "Reconcile done, requeueing", "Reconcile successful"
	for _, c := range []struct {
		name    string
		history *history
		// A retry must be pending at the time waiting, and not at the time settled. Zero is not checked.
		waiting, settled time.Duration
	}{
		{"a success", newHistory().count(ms, counts{succeeded: 1}), 0, 2 * ms},
		{"a Requeue and nothing since, with any rate limiter", newHistory().count(ms, counts{requeued: 1}), forever, 0},
		{"an error that is not logged", newHistory().count(ms, counts{failed: 1}), forever, 0},
		{"a terminal error", newHistory().count(ms, counts{failed: 1, terminal: 1}), 0, 2 * ms},
		{"a Requeue and then a success", newHistory().count(ms, counts{requeued: 1}).count(6*ms, counts{succeeded: 1}), 0, 100 * ms},
		{"ten Requeues beside another object's success", newHistory().count(ms, counts{requeued: 10, succeeded: 1}), 2560 * ms, 3000 * ms},
		{"the Requeues of many objects", newHistory().count(ms, counts{requeued: 40, succeeded: 40}), 5000 * ms, 6000 * ms},
		{"Requeues from before the scenario", newHistory().count(-ms, counts{requeued: 12}), 0, ms},
		{"a kept object's Requeue after this one's success",
			newHistory().count(-ms, counts{requeued: 12}).count(ms, counts{succeeded: 1}).count(50*ms, counts{requeued: 1}), 0, 200 * ms},
		{"eleven errors beside a success", newHistory().log(ms, 11, failedText, "ns").count(2*ms, counts{failed: 11, succeeded: 1}), 5120 * ms, 6000 * ms},
		{"an error and nothing since, with any rate limiter", newHistory().log(ms, 1, failedText, "ns").count(2*ms, counts{failed: 1}), forever, 0},
		{"and another controller's write to the object", newHistory().log(ms, 1, failedText, "ns").count(2*ms, counts{failed: 1}).write(3 * ms), forever, 0},
		{"errors and then a write", newHistory().log(ms, 11, failedText, "ns").write(2*ms).count(3*ms, counts{failed: 11, succeeded: 1}), 0, 4 * ms},
		{"errors and the failed reconcile's own write",
			newHistory().log(2*ms, 11, failedText, "ns").write(ms).count(3*ms, counts{failed: 11, succeeded: 1}), 5120 * ms, 0},
		{"errors in another namespace", newHistory().log(ms, 11, failedText, "other").count(2*ms, counts{failed: 11}), 0, 3 * ms},
		{"those after this one's retry",
			newHistory().log(ms, 1, failedText, "ns").count(10*ms, counts{failed: 1, succeeded: 1}).log(20*ms, 1, failedText, "other").count(30*ms, counts{failed: 1}), 0, 100 * ms},
		{"an error that the log has yet to name",
			newHistory().log(ms, 1, failedText, "other").count(2*ms, counts{failed: 2, succeeded: 1}), 100 * ms, 600 * ms},
		{"Requeues and then an error",
			newHistory().log(ms, 1, failedText, "ns").count(2*ms, counts{requeued: 9, failed: 1, succeeded: 1}), 2560 * ms, 3000 * ms},
		{"errors of a cluster-scoped object", newHistory().log(ms, 11, failedText, "").count(2*ms, counts{failed: 11, succeeded: 1}), 5120 * ms, 6000 * ms},
		{"of one that has failed since before the scenario",
			newHistory().log(-5000*ms, 11, failedText, "").log(120*ms, 1, failedText, "").count(130*ms, counts{failed: 12}), 0, 200 * ms},
		{"of an object that an earlier run left failing in the namespace",
			newHistory().log(-5000*ms, 11, failedText, "ns").log(120*ms, 1, failedText, "ns").count(130*ms, counts{failed: 12}), 0, 200 * ms},
		{"and that the scenario has changed",
			newHistory().log(-5000*ms, 11, failedText, "ns").log(10*ms, 1, failedText, "ns").count(20*ms, counts{failed: 12}), forever, 0},
		{"a logged Requeue", newHistory().log(ms, 1, requeue, "ns").count(2*ms, counts{requeued: 1, succeeded: 1}), forever, 0},
		{"and its logged success",
			newHistory().log(ms, 12, requeue, "ns").log(ms, 1, success, "ns").count(2*ms, counts{requeued: 12, succeeded: 1}), 0, 3 * ms},
		{"a Requeue after the operator's own log line about a success",
			newHistory().log(ms, 1, success, "ns").count(2*ms, counts{succeeded: 1}).count(3*ms, counts{requeued: 10}), 2560 * ms, 0},
		{"an error where every success is logged",
			newHistory().log(ms, 1, failedText, "ns").log(ms, 1, success, "other").count(2*ms, counts{failed: 1, succeeded: 1}), forever, 0},
		{"an error where the operator logs some successes itself",
			newHistory().log(ms, 1, success, "ns").log(ms, 1, failedText, "ns").count(10*ms, counts{failed: 1, succeeded: 2}), 0, 100 * ms},
		{"a logged Requeue in another namespace", newHistory().log(ms, 12, requeue, "other").count(2*ms, counts{requeued: 12}), 0, 3 * ms},
	} {
		if c.waiting > 0 && c.history.pending(c.waiting) == nil {
			t.Errorf("%s: it does not wait at %s", c.name, c.waiting)
		}
		if err := c.history.pending(c.settled); c.settled > 0 && err != nil {
			t.Errorf("%s: at %s, %v", c.name, c.settled, err)
		}
	}
}

// One object returns Requeue, with the default backoff, while other objects succeed at random.
func TestAChainOfRequeuesIsAwaitedToItsEnd(t *testing.T) {
	const step = 50 * time.Millisecond
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, requeues, writes := newHistory(), 1+random.IntN(14), random.IntN(2) == 0
		var now, due time.Duration
		for done := 0; done <= requeues; {
			now += step
			more := counts{succeeded: random.IntN(2)}
			for ; due <= now && done <= requeues; done++ {
				if done == requeues {
					more.succeeded++
					continue
				}
				more.requeued++
				if writes {
					s.active = due
				}
				due += backoff(done + 1)
			}
			if s.count(now, more).pending(now) == nil && done <= requeues {
				t.Fatalf("seed %d: settled at %s, after %d of %d Requeues", seed, now, done, requeues)
			}
		}
		if err := s.pending(2*now + 6*time.Second); err != nil {
			t.Fatalf("seed %d: long after its end at %s, %v", seed, now, err)
		}
	}
}

func TestBackoffStartsAgainOnceSettled(t *testing.T) {
	s := newHistory()
	for round := range 20 {
		at := time.Duration(round+1) * time.Second
		if s.log(at, 1, failedText, "ns").count(at, counts{failed: 1, succeeded: 1}).pending(at) == nil {
			t.Fatalf("round %d did not wait for its retry", round)
		}
		if err := s.pending(at + 100*time.Millisecond); err != nil {
			t.Fatalf("round %d waits for the failures of earlier ones: %v", round, err)
		}
		s.markSettled(window{namespaces: []string{"another", "ns"}}, scenarioStart.Add(at+100*time.Millisecond))
	}
}
