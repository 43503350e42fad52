package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
)

// Settle returns once the operator has dealt with every write in the scenario's namespace, however
// many reconciles that took: the writes have reached its watches, the namespace is quiet, no failed
// reconcile there awaits its retry, and its workers have been seen idle. A RequeueAfter is not
// awaited, nor is any other controller; wait for a condition there.
//
// If the wait times out, the test fails with what was still in the way.
func (s *Scenario) Settle() {
	s.t.Helper()
	s.must("settle", s.settle())
}

// settle returns the reason where this operator cannot be watched at all.
func (s *Scenario) settle() (impossible error) {
	s.t.Helper()
	if s.hold == nil {
		return errors.New("it needs a loop: use e2e.New instead of e2e.Connect")
	}
	ctx, cancel := s.waitContext()
	defer cancel()
	body, err := postAs(ctx, s.hold, pathSettle, end{})
	s.must("waiting for the operator to settle", err)
	defer func() { _ = body.Close() }()
	why := "nothing yet"
	for lines := json.NewDecoder(body); ; {
		var line settling
		switch err := lines.Decode(&line); {
		case err != nil:
			s.fatalf("waiting for the operator to settle: %v\nlast seen: %s", cmp.Or(context.Cause(ctx), err), why)
		case line.Settled:
			return nil
		case line.Impossible != "":
			return errors.New(line.Impossible)
		}
		why = line.Waiting
	}
}
