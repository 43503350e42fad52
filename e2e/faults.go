package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// A Write picks one of the operator's writes that concern the scenario's namespace. Those that are
// refused, or change nothing but timestamps, do not count; nor do events.
type Write struct {
	// Verb is create, update, patch, delete or deletecollection. Empty is any.
	Verb string `json:"verb,omitempty"`
	// Resource is a plural in lower case, with its group and subresource where those matter:
	// "configmaps", "deployments.apps", "databases/status".
	Resource string `json:"resource"`
	// Name is the object's, or a prefix and "*". Empty is any.
	Name string `json:"name,omitempty"`
	// Nth counts from 1 among the writes that match, from the moment of arming. Zero is the first.
	Nth int `json:"nth,omitempty"`
}

// A Fault is an armed failpoint or crash. It lasts no longer than its scenario, which must run
// [Alone], and which fails if the fault is never hit.
type Fault struct {
	s  *Scenario
	id int
}

// Failpoint arms the operator's `// gofail: var name Type` marker with terms in gofail's language,
// such as `1*return("disk full")` or `sleep("2s")`. It replaces an earlier arming of that name.
func (s *Scenario) Failpoint(name, terms string) *Fault {
	s.t.Helper()
	return s.arm("Failpoint", faultRequest{Failpoint: name, Terms: terms})
}

// CrashAt kills the operator, once, when it reaches the marker of that name, and starts it again
// at once. Meanwhile the scenario's writes wait, and its timeouts stand still.
func (s *Scenario) CrashAt(name string) *Fault {
	s.t.Helper()
	return s.arm("CrashAt", faultRequest{Failpoint: name, Crash: true})
}

// CrashBefore is like [Scenario.CrashAt], for the moment before the API server gets a write.
func (s *Scenario) CrashBefore(write Write) *Fault {
	s.t.Helper()
	return s.arm("CrashBefore", faultRequest{Write: &writeChoice{Moment: "before", Write: write}})
}

// CrashAfter is like [Scenario.CrashAt], for the moment at which a write has been made and the
// operator does not know it yet.
func (s *Scenario) CrashAfter(write Write) *Fault {
	s.t.Helper()
	return s.arm("CrashAfter", faultRequest{Write: &writeChoice{Moment: "after", Write: write}})
}

func (s *Scenario) arm(method string, request faultRequest) *Fault {
	s.t.Helper()
	if s.hold == nil {
		s.fatalf("%s needs a loop: use e2e.New instead of e2e.Connect", method)
	} else if !s.settings.alone {
		s.fatalf("%s would disturb other scenarios: pass e2e.Alone() to e2e.New", method)
	}
	state, err := s.hold.fault(s.ctx, pathArm, request)
	s.must(method, err)
	return &Fault{s: s, id: state.ID}
}

// Wait returns once the fault has been hit and, after a crash, the new process is ready.
func (f *Fault) Wait() {
	s := f.s
	s.t.Helper()
	ctx, cancel := s.waitContext()
	defer cancel()
	state, err := s.hold.fault(ctx, pathFault, faultRequest{ID: f.id, Wait: true})
	if err != nil && ctx.Err() != nil {
		// The loop says what has happened instead, when the scenario ends.
		err = context.Cause(ctx)
	}
	s.must("wait for the fault", err)
	if state.Hits == 0 {
		s.fatalf("wait for the fault: it was disarmed before any hit")
	}
}

// Hits returns how often the fault has acted so far.
func (f *Fault) Hits() int {
	f.s.t.Helper()
	state, err := f.s.hold.fault(f.s.ctx, pathFault, faultRequest{ID: f.id})
	f.s.must("count the fault's hits", err)
	return state.Hits
}

// Disarm ends the fault before the scenario does. It must still have been hit.
func (f *Fault) Disarm() {
	f.s.t.Helper()
	_, err := f.s.hold.fault(f.s.ctx, pathFault, faultRequest{ID: f.id, Disarm: true})
	f.s.must("disarm the fault", err)
}

func (h *hold) fault(ctx context.Context, path string, request faultRequest) (state faultState, err error) {
	body, err := postAs(ctx, h, path, request)
	if err != nil {
		return state, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&state); err != nil {
		return state, fmt.Errorf("read the loop's answer: %w", err)
	}
	return state, nil
}

// wasDown waits for an operator that has been crashed, and reports whether it has been down since
// a time. It asks the loop, since a request can fail before the stream has told of the crash.
func (h *hold) wasDown(ctx context.Context, since time.Time) bool {
	if h == nil {
		return false
	}
	state, err := h.fault(ctx, pathBack, faultRequest{Since: since})
	return err == nil && state.WasDown
}
