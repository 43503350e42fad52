package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// QuietPeriod makes [Scenario.Settle], and every helper that calls it, also wait until the operator has changed
// nothing in the namespace for this long. Use it to await a longer RequeueAfter.
//
// An operator that serves no controller-runtime metrics needs this option. Settle then waits for d without API
// traffic, so choose a d longer than any silence in the middle of the operator's work.
func QuietPeriod(d time.Duration) Option {
	return func(s *settings) { s.quiet = d }
}

// Settle returns once the operator has dealt with every write in the scenario's namespace, however
// many reconciles that took: the writes have reached its watches, the namespace is quiet, its
// workers have been seen idle, and no reconcile waits to be tried again after an error, a Requeue or
// a RequeueAfter of up to two seconds. Use it where a test would sleep, and before asserting that
// something did not happen. If the wait times out, the failure says what the operator was still doing.
//
// It returns when all of these hold, with no request or watch event in the namespace meanwhile:
//
//  1. Each of the operator's watches has delivered every change so far, whichever client made it.
//  2. The namespace has been quiet for 100 ms.
//  3. controller-runtime's metrics have twice shown no queued item and no active worker. They have no
//     namespace label, so the whole operator must be idle for a moment.
//  4. No reconcile waits for a retry. After any RequeueAfter, the operator must have changed nothing in the
//     namespace for two seconds. Reads and heartbeats are not changes, so an operator that polls still settles.
//
// devloop reads the metrics at --metrics-bind-address, or at a container port named "metrics". If they are
// protected, it creates the ServiceAccount devloop-metrics, which may read nothing else. If they are off and the
// operator has that flag, it turns them on, on loopback. With no metrics and no [QuietPeriod], the test fails.
//
// Limits:
//
//   - Settle does not await a longer RequeueAfter, a goroutine that outlives its reconcile, a write to another
//     namespace, or other controllers, such as those that start pods. Wait for a condition there.
//   - No metric shows an item in backoff. So a Requeue in another scenario also delays Settle, by about five
//     seconds. And once any reconcile of the controller has succeeded, Settle only waits out controller-runtime's
//     default backoff: it can miss a retry under a slower rate limiter, or after more than 11 Requeues in a row.
//     Neither limit applies with --zap-log-level=5 in operator.args, at which controller-runtime 0.18 and later
//     log each result with its object.
//   - An operator that another namespace keeps busy never settles. `devloop clean` removes kept namespaces.
//
// # After Connect
//
// Settle waits for every controller-runtime manager in the test's own process, in all namespaces, and reads their
// metrics directly. It first waits for their controllers to start. With no manager there, it fails unless the
// scenario has a [QuietPeriod], and then only waits for the namespace to stay unchanged for that long.
//
//   - Under `devloop test`, an envtest suite has the tap, which shows when the watches have delivered. Under `go
//     test` nothing shows that, so the controllers must instead finish no work for 500 ms. A watch that is slower,
//     as on an overloaded machine, makes Settle return too soon; a QuietPeriod allows for it.
//   - After errors, Settle waits out the default backoff, for up to five seconds from its call or from a later
//     error. It can miss a retry under a slower rate limiter, or of an object that had been failing for longer.
//   - envtest removes no namespace, so delete the objects of a test that leaves them failing.
func (s *Scenario) Settle() {
	s.t.Helper()
	if s.hold == nil {
		s.must("waiting for the operator to settle", s.settleInProcess())
		return
	}
	s.must("settle", s.settle())
}

// settleUnlessOptedOut is Settle, but does nothing after Connect or with `tap: false`.
func (s *Scenario) settleUnlessOptedOut() {
	s.t.Helper()
	var cannotSettle *cannotSettleError
	if err := s.settle(); !errors.As(err, &cannotSettle) || !cannotSettle.optedOut {
		s.must("settle", err)
	}
}

// A cannotSettleError says why devloop cannot tell when the operator has settled.
type cannotSettleError struct {
	reason string
	// optedOut is set after Connect, and with `tap: false`. untapped is set whenever the tap is off, for any
	// reason.
	optedOut, untapped bool
}

func (e *cannotSettleError) Error() string { return e.reason }

// settleRequest and settling mirror the loop's messages for pathSettle.
type settleRequest struct {
	Quiet time.Duration `json:"quiet,omitempty"`
	Once  bool          `json:"once,omitempty"`
}

type settling struct {
	Waiting    string `json:"waiting"`
	Settled    bool   `json:"settled"`
	Impossible string `json:"impossible"`
	Untapped   bool   `json:"untapped"`
	Disabled   bool   `json:"disabled"`
}

// settle waits for the operator to settle, and ends the test if that times out. Its only error is a
// *cannotSettleError.
func (s *Scenario) settle() error {
	s.t.Helper()
	ctx, cancel := s.waitContext()
	defer cancel()
	err := s.askToSettle(ctx, false)
	if cannotSettle := (*cannotSettleError)(nil); err != nil && !errors.As(err, &cannotSettle) {
		s.fatalf("waiting for the operator to settle: %v", err)
	}
	return err
}

// askToSettle waits for the loop's answer. With once, one reconcile of each change is enough.
func (s *Scenario) askToSettle(ctx context.Context, once bool) error {
	if s.hold == nil {
		return &cannotSettleError{reason: "it needs a loop: use e2e.New instead of e2e.Connect", optedOut: true, untapped: true}
	}
	return s.hold.settle(ctx, settleRequest{Quiet: s.settings.quiet, Once: once})
}

func (h *hold) settle(ctx context.Context, request settleRequest) error {
	body, err := postAs(ctx, h, pathSettle, request)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	why := "nothing yet"
	for lines := json.NewDecoder(body); ; {
		var line settling
		switch err := lines.Decode(&line); {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%w\nlast seen: %s", context.Cause(ctx), why)
		case err != nil:
			return fmt.Errorf("%w\nlast seen: %s", err, why)
		case line.Settled:
			return nil
		case line.Impossible != "":
			return &cannotSettleError{reason: line.Impossible, optedOut: line.Disabled, untapped: line.Untapped}
		}
		why = line.Waiting
	}
}
