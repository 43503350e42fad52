package loop

import (
	"cmp"
	"context"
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
}

func (r Request) switches() bool { return r.Mode != "" || r.Reload != "" }

type request struct {
	Request
	reply chan Status
}

const whyReload = "reload"

// ask returns the status once the request has been dealt with. Its Problem is the answer.
func (l *Loop) ask(ctx context.Context, r Request) (Status, error) {
	if r.Mode == config.ModePod && l.cluster.Images() == nil {
		return Status{}, in(StageConfig, errNoPods)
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
		return status, nil
	case <-ctx.Done():
		return Status{}, ctx.Err()
	case <-l.life.Done():
		return Status{}, context.Cause(l.life)
	}
}

func (l *Loop) pending() []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests)
}

// begin registers a round, and returns the requests that it will answer.
func (l *Loop) begin(cancel context.CancelCauseFunc) []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancelRound = cancel
	return slices.Clone(l.requests)
}

// adopt adds a request to the cause of a round.
func (l *Loop) adopt(r Request, c cause) cause {
	if r.Mode != "" {
		l.choice.Mode, l.choice.Wait, c.why = r.Mode, r.Wait, "mode "+string(r.Mode)
	} else if r.Reload != "" {
		c.why = "reload by " + string(r.Reload)
	}
	l.choice.Reload = cmp.Or(r.Reload, l.choice.Reload)
	c.make, c.insist = true, c.insist || r.Insist
	return c
}

// serve answers the requests from what is known, or returns the cause of a round that will.
// justFailed spares an insistent one from repeating a failure that it was waiting for.
func (l *Loop) serve(requests []*request, files []string, justFailed bool) (next cause, due bool) {
	if slices.ContainsFunc(requests, func(r *request) bool { return len(files) > 0 || r.switches() || r.Insist && !justFailed }) {
		return cause{why: whyReload, files: files, make: true}, true
	}
	l.answer(requests)
	return cause{}, false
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
