package testrun

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/tap"
)

const (
	// settleTimeout is how long the operator may take to settle once a scenario has passed.
	settleTimeout = 20 * time.Second
	// groupSettleTimeout takes its place beside other runs, whose reconciles keep the operator busy until they too have ended.
	groupSettleTimeout = 50 * time.Second
	// checkpointTimeout is for the moment before a test's delete, which has to wait meanwhile.
	checkpointTimeout = 5 * time.Second
	// quietWithoutMetrics is the time without API traffic after which an operator with no metrics counts as settled.
	quietWithoutMetrics = time.Second
	// Settling does not cover a long RequeueAfter or the garbage collector. So an end state that is not
	// the expected one is read up to maxReads times, readInterval apart.
	maxReads     = 4
	readInterval = 500 * time.Millisecond
	// lateWriteWait is how long after the end of its test a scenario's group still waits for it to reach its point.
	lateWriteWait = time.Second
)

// checkEndState fails a scenario of a sweep that passed but left the wrong state. It runs before the
// namespace is removed, so that the failure can be kept, and before the faults are disarmed. The caller holds sc.mu.
func (sc *scenario) checkEndState(end api.End) api.End {
	t := sc.trial
	if !inSweep(sc) || end.Outcome != api.Passed || sc.record.Outcome != "" {
		return end
	}
	// The operator cannot settle while others of the group wait at their points, so they must not wait for this scenario.
	defer time.AfterFunc(lateWriteWait, sc.injector.giveUp).Stop()
	if earlier := sc.ending; len(earlier.Differences) == 0 {
		timeout := settleTimeout
		if t.group != nil {
			timeout = groupSettleTimeout
		}
		sc.ending = sc.awaitEndState(t.Baseline, t.Restless, timeout)
		sc.ending.Checkpoint = earlier.Checkpoint
	}
	if t.Faults.Trace {
		sc.record.Steps = sc.injector.result().steps
		sc.ending.Sampled = sampledFields(sc)
	}
	var wrong []string
	if sc.ending.Unread != "" {
		wrong = append(wrong, "the end state cannot be read: "+sc.ending.Unread)
	}
	if sc.ending.Unsettled != "" && t.Baseline != nil {
		wrong = append(wrong, sc.ending.Unsettled)
	}
	for _, d := range sc.ending.Differences {
		wrong = append(wrong, "the end state differs: "+d.String())
	}
	return failFor(end, wrong)
}

// sampledFields returns the fields of a status that are out of date until the next reconcile, such as a figure that the
// operator polls for. A fault often brings on one more reconcile, so they cannot be compared. The caller holds sc.mu.
func sampledFields(sc *scenario) []string {
	if sc.ending.State == nil || sc.ending.Unsettled != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(sc.server.life, stepTimeout)
	defer cancel()
	scope := sc.usage.compared()
	sc.server.Tap.BringOnReconciles(ctx, scope.Namespaces, scope.Since)
	_, _ = settleOrQuiet(ctx, sc.server.Tap, tap.Settling{Namespaces: scope.Namespaces, Since: scope.Since, Once: true}, checkpointTimeout)
	later, err := sc.server.Cluster.Reader().EndState(ctx, sc.server.secrets, scope)
	if err != nil {
		return nil
	}
	changed := evidence.Varying(api.Baseline{Clean: [2]api.EndState{sc.ending.State, later}})
	return slices.DeleteFunc(changed, func(name string) bool { return !strings.Contains(name, " status.") })
}

func inSweep(sc *scenario) bool {
	return sc.underTrial() && (sc.trial.Faults.Trace || sc.trial.Faults.At != nil)
}

// checkpoint serves api.PathCheckpoint. A state in which the operator is still busy is not compared, since a test may mean
// to delete something at just such a moment.
func checkpoint(sc *scenario) (wrong bool) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if !inSweep(sc) || sc.checkpointed || sc.record.Outcome != "" || !sc.trial.Faults.Trace && sc.trial.Checkpoint == nil {
		return false
	}
	sc.settles.Store(true)
	state := sc.awaitEndState(sc.trial.Checkpoint, false, checkpointTimeout)
	sc.checkpointed = len(sc.injector.result().steps) > 0
	if !sc.checkpointed || state.Unsettled != "" || state.Unread != "" {
		return false
	}
	for i := range state.Differences {
		state.Differences[i].BeforeDelete = true
	}
	sc.ending.Checkpoint, sc.ending.Differences = state.State, state.Differences
	return len(state.Differences) > 0
}

// awaitEndState reads the scenario's objects until they match a baseline or, if that is nil, the previous read. Before each read
// it waits up to timeout for the operator to settle. restless is as in a Trial.
func (sc *scenario) awaitEndState(baseline *api.Baseline, restless bool, timeout time.Duration) (ending api.Ending) {
	s := sc.server
	// The e2e library waits two minutes for the answer to an End.
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	start := time.Now()
	if restless {
		timeout = maxReads * readInterval
	}
	for read := 1; ; read++ {
		began := time.Now()
		scope := sc.usage.compared()
		quiet, unsettled := settleOrQuiet(ctx, s.Tap, tap.Settling{Namespaces: scope.Namespaces, Since: scope.Since}, timeout)
		state, err := s.Cluster.Reader().EndState(ctx, s.secrets, scope)
		// If the operator crashed meanwhile, this read does not count.
		if restart, err := sc.faults.awaitRestart(ctx, began); restart.WasDown && err == nil && ctx.Err() == nil {
			read--
			continue
		}
		previous := ending.State
		ending = api.Ending{Quiet: quiet}
		if unsettled != nil && !restless {
			ending.Unsettled = fmt.Sprintf("%s after the scenario's end, %v", timeout, unsettled)
		}
		expected := false
		switch {
		case err != nil:
			ending.Unread = err.Error()
		case baseline != nil:
			ending.Differences = evidence.Compare(*baseline, state)
			// If the point has not been reached, read once more: the write may still come.
			expected = len(ending.Differences) == 0 && (sc.injector.result().injected != nil || read > 1)
		default:
			ending.State, expected = state, reflect.DeepEqual(state, previous)
		}
		if expected || !readsAgain(restless, unsettled != nil && err == nil, read, time.Since(start)) || sleep.For(ctx, readInterval) != nil {
			return ending
		}
	}
}

// readsAgain decides whether to read an end state once more that is not the expected one. busy says that it was read although the
// operator had not settled. A restless operator gets as long to reach the state as it had in the clean runs.
func readsAgain(restless, busy bool, reads int, waited time.Duration) bool {
	return restless && waited < settleTimeout || !busy && reads < maxReads
}

// settleOrQuiet waits for the operator to settle. If the operator has no metrics, it waits for a time
// without traffic instead, and returns that time for the sweep's report.
func settleOrQuiet(ctx context.Context, t *tap.Set, settling tap.Settling, timeout time.Duration) (quiet time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := t.Settle(ctx, settling); !errors.Is(err, tap.ErrNoMetrics) {
		return 0, err
	}
	settling.Quiet = quietWithoutMetrics
	return quietWithoutMetrics, t.Settle(ctx, settling)
}
