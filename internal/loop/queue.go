package loop

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/testrun"
)

// request is a client's wish for the operator to be up to date, or to be changed.
type request struct {
	api.Request
	// restart asks instead for a new process of the same release, of the named Operator or else of all. version asks
	// for another version.
	restart bool
	version *string
	// fromEditor marks an editor's request: a restart takes the code on disk, and any other says that a pause is ending.
	fromEditor bool

	reply chan api.Status
	// err, if the driver sets it before the reply, is returned with the status.
	err error
	// postponed is whether the user has been told that the request waits for scenarios.
	postponed bool
}

// fromHolder reports whether the request is carried out during a hold. It comes from the scenario, or from its debugger.
func (r *request) fromHolder() bool { return r.restart || r.version != nil }

func (r *request) switches() bool { return r.Mode != "" || r.Reload != "" }

// RestartForEditor replaces an operator's process at once, with the newest build.
func (q *queue) RestartForEditor(ctx context.Context, operator string) error {
	status, err := q.ask(ctx, &request{Request: api.Request{Operator: operator}, restart: true, fromEditor: true})
	if err == nil && status.Problem != nil {
		return status.Problem
	}
	return err
}

// Continued returns once the build that has waited for an operator's pause runs, or cannot be taken now.
func (q *queue) Continued(ctx context.Context, operator string) {
	_, _ = q.ask(ctx, &request{Request: api.Request{Operator: operator}, fromEditor: true})
}

// hold is a test's claim on the operator. While any is granted, the build does not change.
type hold struct {
	testrun.Hold
	// granted is written only by the driver, under the queue's lock.
	granted bool
	answer  chan error
}

// queue passes requests and holds from the goroutines that serve clients to the driver. It is safe for concurrent use.
type queue struct {
	life   context.Context
	status func() api.Status
	// wake tells the driver that there is something new to decide.
	wake chan struct{}

	mu       sync.Mutex
	requests []*request
	holds    []*hold
	// supersede cancels the round under way.
	supersede context.CancelCauseFunc
}

func newQueue(life context.Context, status func() api.Status) *queue {
	return &queue{life: life, status: status, wake: make(chan struct{}, 1), supersede: func(error) {}}
}

// signal sends on a channel with room for one, unless a signal is already waiting there.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// ask returns the status once the request has been dealt with. The status's Problem says if that failed.
func (q *queue) ask(ctx context.Context, r *request) (api.Status, error) {
	r.reply = make(chan api.Status, 1)
	q.mu.Lock()
	q.requests = append(q.requests, r)
	if now := q.status(); r.Moves(now) || r.Reload != "" && r.Reload != now.For(r.Operator).Reload {
		q.supersede(release.ErrSuperseded)
	}
	q.mu.Unlock()
	signal(q.wake)
	select {
	case status := <-r.reply:
		if now := status.For(r.Operator); status.Problem == nil && r.Moves(status) {
			return status, fmt.Errorf("another command has switched to %s mode meanwhile", now.Mode.Spelled(now.DebugInPod))
		}
		return status, r.err
	case <-ctx.Done():
		q.forget(r)
		return api.Status{}, ctx.Err()
	case <-q.life.Done():
		return api.Status{}, context.Cause(q.life)
	}
}

func (q *queue) forget(requests ...*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = slices.DeleteFunc(q.requests, func(r *request) bool { return slices.Contains(requests, r) })
}

// Hold returns once h is granted. The caller must then call release.
func (q *queue) Hold(ctx context.Context, h testrun.Hold) (release func(), err error) {
	claim := &hold{Hold: h, answer: make(chan error, 1)}
	q.mu.Lock()
	q.holds = append(q.holds, claim)
	q.mu.Unlock()
	signal(q.wake)
	release = func() {
		q.drop(claim)
		signal(q.wake)
	}
	select {
	case err = <-claim.answer:
	case <-ctx.Done():
		err = ctx.Err()
	case <-q.life.Done():
		err = context.Cause(q.life)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (q *queue) drop(h *hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds = slices.DeleteFunc(q.holds, func(other *hold) bool { return other == h })
}

// pending returns the open requests, and the holds, granted or not.
func (q *queue) pending() ([]*request, []*hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.requests), slices.Clone(q.holds)
}

// held reports whether any hold is granted.
func (q *queue) held() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.holds, isGranted)
}

// beginRound returns the requests that a new round will answer. During a hold those are only the
// holder's, and no other request supersedes the round.
func (q *queue) beginRound(supersede context.CancelCauseFunc) (requests []*request, held bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	held = slices.ContainsFunc(q.holds, isGranted)
	q.supersede = supersede
	if held {
		q.supersede = func(error) {}
	}
	return slices.DeleteFunc(slices.Clone(q.requests), func(r *request) bool { return held && !r.fromHolder() }), held
}

// answer replies to requests with the present status.
func (q *queue) answer(requests []*request) {
	q.forget(requests...)
	status := q.status()
	for _, r := range requests {
		r.reply <- status
	}
}

// admit grants and refuses holds.
func (q *queue) admit(a admission) {
	for _, r := range a.refuse {
		q.drop(r.hold)
		r.hold.answer <- r.problem
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, h := range a.grant {
		h.granted = true
		h.answer <- nil
	}
}
