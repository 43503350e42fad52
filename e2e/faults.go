package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// A Write selects one of the operator's writes that concern the scenario's namespace. Events do not count, nor
// do lease renewals, or writes that the API server refuses or that change only timestamps. A write to a
// cluster-scoped object counts if the object's name, labels or annotations name the namespace.
type Write struct {
	// Verb is create, update, patch, delete or deletecollection. Server-side apply is a patch. Empty is any.
	Verb string `json:"verb,omitempty"`
	// Resource is a plural in lower case, with its group and subresource where those matter:
	// "configmaps", "deployments.apps", "databases/status".
	Resource string `json:"resource"`
	// Name is the object's, or a prefix and "*". Empty is any.
	Name string `json:"name,omitempty"`
	// Nth counts from 1 among the writes that match, from the moment of arming. Zero is the first.
	Nth int `json:"nth,omitempty"`
}

// A Fault is an armed failpoint or crash. It is disarmed when its test ends. The scenario must run [Alone],
// and fails if the fault never fires.
type Fault struct {
	s       *Scenario
	id      int
	atWrite bool
}

// Failpoint arms the operator's `// gofail: var name Type` marker with terms in gofail's language,
// such as `1*return("disk full")` or `sleep("2s")`. It replaces an earlier arming of that name.
//
// Terms are joined by "->", and each pass of the marker uses the first that applies. "N*" before a term limits
// it to N passes, and "P%" gives it a probability: `2*off->1*return("disk full")` fails only the third pass.
// Counts continue through a restart. A failpoint with a probability need not fire, but must be reached.
//
//	off                      does nothing
//	return, return(VALUE)    runs the marker's body with a number, boolean or string of the marker's type
//	sleep(500), sleep("2s")  sleeps; a number is milliseconds
//	panic                    panics; controller-runtime recovers from that in Reconcile, so use CrashAt to crash
//	print                    writes a line to the operator's log
//
// Every // line directly below a marker is its body, so put a blank line before prose:
//
//	// gofail: var PatchError string
//	// return errors.New(PatchError)
//
// Limits:
//
//   - A body must use its variable, unless the type is struct{}. It can use only the file's imports, and can
//     declare variables only inside braces.
//   - Names are global. A duplicate or malformed marker fails the build.
//   - Markers count in the operator's main module, those in go.work and those replaced by a folder. In other
//     dependencies, and in the programs under `images`, they stay comments.
//   - A marker knows no namespace, so the reconcile of a kept or hand-made object can also hit it.
//   - Each pass of a marker, armed or not, is an HTTP request on loopback. Keep markers out of tight loops.
//   - gofail's own runtime is not used, so GOFAIL_FAILPOINTS and GOFAIL_HTTP have no effect. Markers cannot be
//     combined with an -overlay flag of your own.
func (s *Scenario) Failpoint(name, terms string) *Fault {
	s.t.Helper()
	return s.arm("Failpoint", faultRequest{Failpoint: name, Terms: terms})
}

// CrashAt kills the operator, once, when it reaches the marker of that name, and starts it again
// at once. Meanwhile the scenario's writes wait, and its timeouts stand still.
//
// A request that fails because the operator's webhook is down is sent again. That holds for the scenario's
// Client and for clients made from its Config, but not for other programs, such as kubectl.
func (s *Scenario) CrashAt(name string) *Fault {
	s.t.Helper()
	return s.arm("CrashAt", faultRequest{Failpoint: name, Crash: true})
}

// CrashBefore is like [Scenario.CrashAt], but kills the operator just before the API server receives the write.
//
// To learn whether a write will change anything, devloop first sends it as a dry run while such a crash is
// armed, so admission webhooks see it twice. CrashBefore can also fire on a write that RBAC would have refused.
func (s *Scenario) CrashBefore(write Write) *Fault {
	s.t.Helper()
	return s.arm("CrashBefore", faultRequest{Write: &writeChoice{Moment: "before", Write: write}})
}

// CrashAfter is like [Scenario.CrashAt], but kills the operator after the API server has made the write and
// before the operator gets the response.
func (s *Scenario) CrashAfter(write Write) *Fault {
	s.t.Helper()
	return s.arm("CrashAfter", faultRequest{Write: &writeChoice{Moment: "after", Write: write}})
}

func (s *Scenario) arm(method string, request faultRequest) *Fault {
	s.t.Helper()
	if s.hold == nil {
		s.fatalf("%s needs a loop: use e2e.New instead of e2e.Connect", method)
	} else if !s.settings.alone {
		s.fatalf("%s would disturb other scenarios: pass e2e.Alone() to e2e.New or e2e.Join", method)
	}
	state, err := s.hold.fault(s.ctx, pathArm, request)
	s.must(method, err)
	f := &Fault{s: s, id: state.ID, atWrite: request.Write != nil}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, f)
	return f
}

// withdraw disarms the fault of a test whose scenario goes on, and waits for the operator to be running.
// It ignores errors, because the loop reports what went wrong with a fault when the scenario ends.
func (f *Fault) withdraw() {
	ask := func(limit time.Duration, request faultRequest) {
		ctx, cancel := f.s.clock.withTimeout(context.Background(), limit, nil)
		defer cancel()
		_, _ = f.s.hold.fault(ctx, pathFault, request)
	}
	if f.atWrite {
		// The test may have seen the effect of a write that the loop has not heard of yet.
		ask(time.Second, faultRequest{ID: f.id, Wait: true})
	}
	ask(loopTimeout, faultRequest{ID: f.id, Wait: true, Disarm: true})
}

// Wait returns once the fault has fired and, after a crash, the new process is ready.
func (f *Fault) Wait() {
	s := f.s
	s.t.Helper()
	ctx, cancel := s.waitContext()
	defer cancel()
	state, err := s.hold.fault(ctx, pathFault, faultRequest{ID: f.id, Wait: true})
	if err != nil && ctx.Err() != nil {
		// When the scenario ends, the loop explains why the fault did not fire.
		err = context.Cause(ctx)
	}
	s.must("wait for the fault", err)
	if state.Hits == 0 {
		s.fatalf("wait for the fault: it was disarmed before any hit")
	}
}

// Hits returns how often the fault has fired so far. To count how often the operator reaches a failpoint, arm
// the failpoint with the terms "off".
func (f *Fault) Hits() int {
	f.s.t.Helper()
	state, err := f.s.hold.fault(f.s.ctx, pathFault, faultRequest{ID: f.id})
	f.s.must("count the fault's hits", err)
	return state.Hits
}

// Disarm ends the fault before the scenario does. The scenario still fails if the fault never fired.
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

// wasDown reports whether an armed crash has stopped the operator since the given time, after waiting for the
// operator to come back. It asks the loop, because a request can fail before the update stream reports the
// crash.
func (h *hold) wasDown(ctx context.Context, since time.Time) bool {
	if h == nil {
		return false
	}
	state, err := h.fault(ctx, pathBack, faultRequest{Since: since})
	return err == nil && state.WasDown
}
