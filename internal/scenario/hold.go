package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// endTimeout limits a request that has the loop save evidence before it answers.
const endTimeout = 2 * time.Minute

// hold is a scenario, or the process of a Ginkgo suite, that the run has begun in the loop. It is safe for concurrent use.
type hold struct {
	api.Grant
	job *job
	// name is the scenario's, and is empty for a process.
	name    string
	release func()
	// paused is set while the operator is stopped in the debugger, or down from a crash that was armed for the scenario.
	paused atomic.Bool

	// mu is held during requests, so that a write waits until the loop knows of its namespace, or has saved the evidence.
	mu   sync.Mutex
	uses []api.Use
	// saved is set once there is evidence, and failed unless the test may still recover. keep names its namespaces then.
	saved, failed bool
	keep          []string
}

// begin asks for a scenario's hold. An interrupt cancels the wait. Once granted, the hold lasts until it is released.
func (j *job) begin(ctx context.Context, s Scenario, request api.Begin) (*hold, error) {
	request.Run, request.Test, request.Dir, request.Needed = j.runName(s), s.Test, s.Dir, s.needed
	// The loop adds the variant itself.
	request.Name, request.Debugged = strings.TrimSuffix(s.recordedName(), s.variantSuffix()), j.run.Debug && !request.Setup
	if !s.inCluster() {
		request.Env = withoutReserved(child.Environ(s.source.Env))
	}
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, release)()
	h := &hold{job: j, release: release}
	if !request.Setup {
		h.name = s.recordedName()
	}
	var err error
	h.Grant, err = j.host().client.BeginWatching(holding, request, h.paused.Store)
	if err != nil {
		release()
		what := map[bool]string{true: "it got no namespace: ", false: "it got no control plane: "}[s.inCluster()]
		return nil, errors.New(what + strings.Join(strings.Fields(err.Error()), " "))
	}
	if !request.Setup {
		running := Event{Type: EventRunning}
		// A spec's clients were made before its namespace, so it usually works in another.
		if !s.IsSpec() {
			running.Namespace = h.Namespace
		}
		j.emit(s, running)
	}
	return h, nil
}

// awaitOperator returns once the operator is neither paused nor down.
func (h *hold) awaitOperator(ctx context.Context) (err error) {
	for h.paused.Load() && err == nil {
		err = sleep.For(ctx, tick)
	}
	return err
}

// use tells the loop of a namespace. One that the test makes is reported twice: before it exists, and after.
func (h *hold) use(ctx context.Context, use api.Use) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.Index(h.uses, use); i >= 0 && (!use.Made || slices.Contains(h.uses[i+1:], use)) {
		return
	}
	h.uses = append(h.uses, use)
	h.job.run.showCondition(use.Namespace)
	// Ignore an error, so that the test gets the API server's own answer. A namespace's name may be invalid, for example.
	_ = h.job.host().client.Scenario(h.ID).Use(context.WithoutCancel(ctx), use)
}

func (h *hold) used() []api.Use {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.uses)
}

// fail saves the evidence, unless that has been done or the run is being stopped. certain is false for a panic, from
// which the test may recover.
func (h *hold) fail(ctx context.Context, output string, certain bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	h.failed = h.failed || certain
	if h.saved {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	record, err := h.job.host().client.Scenario(h.ID).SaveEvidence(ctx, output)
	if err != nil {
		h.job.run.notice(err.Error())
	}
	h.saved, h.keep = true, h.job.run.toKeep(record)
}

// checkpoint has a sweep compare the test's objects, and keeps them if they are wrong. If the loop cannot be asked, the
// scenario's end reports that.
func (h *hold) checkpoint(ctx context.Context) {
	if wrong, _ := h.job.host().client.Scenario(h.ID).Checkpoint(ctx); wrong {
		h.fail(context.WithoutCancel(ctx), "", true)
	}
}

func (h *hold) hasFailed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failed
}

// kept returns the namespaces in which the clean-up must be withheld. failing says that the test is failing right now.
func (h *hold) kept(failing bool) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.failed && !failing {
		return nil
	}
	return h.keep
}

// end sends a result to the loop, and adds the loop's record to it.
func (h *hold) end(ctx context.Context, result *Result) api.Record {
	defer h.release()
	record := h.job.sendEnd(ctx, api.Record{ID: h.ID, Namespace: h.Namespace}, *result, result.All())
	result.add(record)
	// The test cannot know that the operator has crashed, or that a fault which it armed has never fired.
	if result.Status == Passed && len(record.Unmet) > 0 {
		result.Status, result.Reason = Failed, firstLine(record.Unmet[0])
		result.Output += strings.Join(record.Unmet, "\n") + "\n"
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed, h.keep = record.Outcome == api.Failed, h.job.run.toKeep(record)
	return record
}

// toKeep returns the namespaces that hold a failure, including those that were there before.
func (r *run) toKeep(record api.Record) []string {
	if r.Keep == api.KeepNone {
		return nil
	}
	return slices.Concat(record.KeptNamespaces, record.Foreign)
}

// add copies what the loop knows of a test.
func (r *Result) add(record api.Record) {
	r.Namespace, r.Kept, r.Evidence, r.Timings = record.Namespace, record.Kept, record.Evidence, record.Timings
	r.Namespaces, r.KeptNamespaces, r.ReconcileError = record.Namespaces, record.KeptNamespaces, record.ReconcileError
	// Prefer the loop's duration: that of the testing package includes the wait for a hold.
	if record.Seconds > 0 {
		r.Seconds = record.Seconds
	}
}

// sendEnd sends a test's outcome to the loop, and returns the updated record. family is the scenario with all its subtests.
func (j *job) sendEnd(ctx context.Context, record api.Record, r Result, family []Result) api.Record {
	end := api.End{Outcome: api.Skipped}
	switch r.Status {
	case Passed:
		end.Outcome = api.Passed
	case Failed:
		end.Outcome, end.Output = api.Failed, fullOutput(r, family)
		// The loop redacts evidence, but cannot recognise a value that has been cut in two. On an
		// error, Apply leaves a note in place of the output.
		if strings.Contains(end.Output, cutNote) {
			_ = j.run.redactor.Apply(&end.Output)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	updated, err := j.host().client.End(ctx, record.ID, end)
	if err != nil {
		j.run.notice(fmt.Sprintf("cannot send the result of %s to the loop: %v", r.Name, err))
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
