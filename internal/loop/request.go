package loop

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Request asks the loop to bring the operator up to date with the disk.
type Request struct {
	// Mode and Reload, where set, replace the present ones. Wait goes with Mode.
	Mode   config.Mode   `json:"mode,omitempty"`
	Reload config.Reload `json:"reload,omitempty"`
	Wait   bool          `json:"wait,omitempty"`
	// Insist applies every object again, tries again what failed, and restarts an operator that
	// is out of date even while it is being debugged.
	Insist bool `json:"insist,omitempty"`
	// Confirm applies a CRD change that is held.
	Confirm bool `json:"confirm,omitempty"`

	// restart asks for a new process of the same release instead.
	restart bool
	// version asks for another version of the operator instead.
	version *string
}

// byHolder reports whether it comes from the scenario that holds the operator, and so need not wait.
func (r Request) byHolder() bool { return r.restart || r.version != nil }

func (r Request) switches() bool { return r.Mode != "" || r.Reload != "" }

type request struct {
	Request
	reply chan Status
	// refusal, if set before the reply, is the answer in its place.
	refusal error
	// told is whether the user has heard that it waits for a hold.
	told bool
}

// ask returns the status once the request has been dealt with. Its Problem is the answer.
func (l *Loop) ask(ctx context.Context, r Request) (Status, error) {
	if err := CheckMode(l.cluster.Info(), r.Mode); err != nil {
		return Status{}, in(StageConfig, err)
	}
	pending := &request{Request: r, reply: make(chan Status, 1)}
	l.mu.Lock()
	l.requests = append(l.requests, pending)
	if now := l.board.current(); cmp.Or(r.Mode, now.Mode) != now.Mode || cmp.Or(r.Reload, now.Reload) != now.Reload {
		l.cancelRound(errSuperseded)
	}
	l.mu.Unlock()
	signal(l.wake)
	select {
	case status := <-pending.reply:
		if status.Problem == nil && cmp.Or(r.Mode, status.Mode) != status.Mode {
			return status, fmt.Errorf("another command has switched to %s mode meanwhile", status.Mode)
		}
		return status, pending.refusal
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.requests = slices.DeleteFunc(l.requests, func(other *request) bool { return other == pending })
		return Status{}, ctx.Err()
	case <-l.life.Done():
		return Status{}, context.Cause(l.life)
	}
}

// pending returns the open requests, and whether any hold has been asked for.
func (l *Loop) pending() (requests []*request, testing bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests), len(l.holds) > 0
}

// begin registers a round, and returns the requests that it will answer.
func (l *Loop) begin(cancel context.CancelCauseFunc) []*request {
	held := l.held()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancelRound = cancel; held {
		l.cancelRound = func(error) {}
	}
	return slices.DeleteFunc(slices.Clone(l.requests), func(r *request) bool { return held && !r.byHolder() })
}

// adopt adds a request to the cause of a round.
func (l *Loop) adopt(r Request, c cause) cause {
	if r.byHolder() {
		c.restart, c.interrupt = r.restart, true
		return c
	} else if r.Mode != "" {
		l.choice.Mode, l.choice.Wait, c.why = r.Mode, r.Wait, "mode "+string(r.Mode)
	} else if r.Reload != "" {
		c.why = "reload by " + string(r.Reload)
	}
	l.choice.Reload = cmp.Or(r.Reload, l.choice.Reload)
	c.confirm = c.confirm || r.Confirm
	c.make, c.insist, c.interrupt = true, c.insist || r.Insist, c.interrupt || r.Insist
	return c
}

func (l *Loop) answer(requests []*request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := l.board.current()
	for _, r := range requests {
		r.reply <- status
	}
	l.requests = slices.DeleteFunc(l.requests, func(r *request) bool { return slices.Contains(requests, r) })
}
