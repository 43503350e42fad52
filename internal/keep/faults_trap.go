package keep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

var errEnded = errors.New("the scenario has ended, so it can arm no fault")

// trap is a fault that a scenario has armed itself. It is guarded by Server.mu.
type trap struct {
	Fault
	// terms is nil for a crash, and tracer for a failpoint.
	terms  *failpoint.Terms
	tracer *tracer
	// reached counts the times at which it might have acted, and hits those at which it did.
	reached, hits int
	off           bool
}

func (s *Server) registerFaults(mux *http.ServeMux, one string) {
	mux.Handle(one+PathArm, route(about(s, func(req *http.Request, sc *scenario, fault Fault) (FaultState, error) {
		return s.armTrap(req.Context(), sc, fault)
	})))
	mux.Handle(one+PathFault, route(about(s, func(req *http.Request, sc *scenario, query FaultQuery) (FaultState, error) {
		return s.queryTrap(req.Context(), sc, query)
	})))
	mux.Handle(one+PathBack, route(about(s, func(req *http.Request, sc *scenario, query FaultQuery) (FaultState, error) {
		return s.awaitBack(req.Context(), sc, query.Since)
	})))
}

func (s *Server) armTrap(ctx context.Context, sc *scenario, fault Fault) (FaultState, error) {
	if _, err := sc.requireAlone("arm a fault"); err != nil {
		return FaultState{}, err
	}
	t, f := &trap{Fault: fault}, &sc.faults
	var armed tap.Faults
	var err error
	if fault.Write != nil {
		sc.work.Lock()
		t.tracer = newTracer(sc.record.Namespace)
		sc.work.Unlock()
		err = fault.Write.check()
		armed.AtWrite = func(moment tap.Moment, w tap.Write) bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return t.atWrite(moment, w) && s.spring(f, t)
		}
	} else {
		t.terms, err = termsFor(fault, s.Loop.State().Failpoints)
		armed.Failpoints = []string{fault.Failpoint}
		armed.AtFailpoint = func(string) (*wire.Action, bool) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if t.off || f.closed {
				return nil, false
			} else if t.reached++; t.terms == nil {
				return nil, s.spring(f, t)
			}
			action := t.terms.Next()
			if action != nil || t.terms.Idle() {
				t.hits++
				s.broadcast()
			}
			return action, false
		}
	}
	// A marker knows no namespace, so the clean-up of earlier scenarios would use up its hits.
	if err == nil && fault.Write == nil && !s.await(ctx, s.finalized) {
		err = errStopping
	}
	if err == nil {
		err = s.arm(ctx, sc, armed)
	}
	if err != nil {
		return FaultState{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, earlier := range f.traps {
		earlier.off = earlier.off || fault.Write == nil && earlier.Failpoint == fault.Failpoint
	}
	f.traps = append(f.traps, t)
	return FaultState{ID: len(f.traps) - 1}, nil
}

// finalized reports whether the clean-up gives the operator no more work. The caller holds s.mu.
func (s *Server) finalized() bool {
	for namespace := range s.removing {
		if !s.emptied[namespace] && s.passFailure == nil {
			return false
		}
	}
	return true
}

// spring decides on a trap's one crash. The caller holds s.mu.
func (s *Server) spring(f *faults, t *trap) bool {
	if t.off || !s.goDown(f) {
		return false
	}
	t.off, t.hits = true, 1
	return true
}

func (s *Server) queryTrap(ctx context.Context, sc *scenario, query FaultQuery) (state FaultState, err error) {
	f := &sc.faults
	if !s.await(ctx, func() bool {
		if query.ID < 0 || query.ID >= len(f.traps) {
			err = fmt.Errorf("the scenario has armed no fault %d", query.ID)
			return true
		}
		t := f.traps[query.ID]
		t.off = t.off || query.Disarm
		state = FaultState{ID: query.ID, Hits: t.hits}
		if query.Wait {
			err = f.broken
		}
		return !query.Wait || f.down == 0 && (t.hits > 0 || t.off || f.closed || err != nil)
	}) {
		return state, errStopping
	}
	return state, err
}

// termsFor checks a fault against the operator's failpoints. A crash has no terms.
func termsFor(fault Fault, known map[string]string) (*failpoint.Terms, error) {
	markerType, ok := known[fault.Failpoint]
	if !ok {
		names := slices.Sorted(maps.Keys(known))
		advice := "it has " + strings.Join(names, ", ")
		if near, ok := phrase.Nearest(fault.Failpoint, names); ok {
			advice = fmt.Sprintf("did you mean %q?", near)
		} else if len(names) == 0 {
			advice = "it has none: mark one in its code with `// gofail: var Name struct{}`"
		}
		return nil, fmt.Errorf("the operator has no failpoint %q; %s", fault.Failpoint, advice)
	}
	if fault.Crash {
		return nil, nil
	}
	terms, err := failpoint.ParseTerms(fault.Terms)
	if err == nil {
		err = terms.Fit(markerType)
	}
	if err != nil {
		return nil, fmt.Errorf("failpoint %s: %w", fault.Failpoint, err)
	}
	return terms, nil
}

// atWrite reports whether this is the write and the moment.
func (t *trap) atWrite(moment tap.Moment, w tap.Write) bool {
	p, isStep := t.tracer.see(moment, w)
	if !isStep || !t.Write.matches(p, w.Name) {
		return false
	}
	nth := t.reached + 1
	if moment == tap.After {
		t.reached++
	}
	return moment == t.Write.Moment && nth >= t.Write.Nth
}

// missed says what has happened in place of a hit.
func (t *trap) missed() string {
	const most = 12
	switch {
	case t.Write == nil && t.reached > 0:
		return fmt.Sprintf("failpoint %s was armed and never hit: its terms %#q did nothing at the %d passes that the operator made", t.Failpoint, t.Terms, t.reached)
	case t.Write == nil:
		return fmt.Sprintf("failpoint %s was armed and never hit: the operator did not pass its marker; arm it before the write that leads there", t.Failpoint)
	}
	text := fmt.Sprintf("the crash %s was armed and never hit: since then the operator has ", t.Write)
	if len(t.tracer.steps) == 0 {
		return text + "changed nothing in the scenario's namespace; arm it before the write that leads there"
	}
	var writes []string
	for _, step := range t.tracer.steps {
		writes = append(writes, step.Point.Verb+" "+joinResource(step.Point.Resource, "", step.Point.Subresource)+" "+strings.ReplaceAll(step.Point.Name, namespaceWord, t.tracer.namespace))
	}
	return text + "made these writes:\n  " + strings.Join(phrase.Few(writes, most), "\n  ")
}

func (w *WriteChoice) check() error {
	resource, _, _ := splitResource(w.Resource)
	err := Point{Moment: w.Moment, Verb: cmp.Or(w.Verb, writeVerbs[0]), Resource: resource, Nth: cmp.Or(w.Nth, 1)}.check()
	if resource == "" || resource != strings.ToLower(resource) {
		err = fmt.Errorf(`the resource is %q, not a plural in lower case such as "configmaps" or "widgets/status"`, w.Resource)
	}
	if err != nil {
		return fmt.Errorf("cannot crash at that write: %w", err)
	}
	return nil
}

// matches takes a write's point, and the name that its object really has.
func (w *WriteChoice) matches(p Point, name string) bool {
	resource, group, subresource := splitResource(w.Resource)
	prefix, open := strings.CutSuffix(w.Name, "*")
	return (w.Verb == "" || w.Verb == p.Verb) && resource == p.Resource && subresource == p.Subresource && (group == "" || group == p.Group) &&
		(w.Name == "" || w.Name == name || open && strings.HasPrefix(name, prefix))
}

func (w *WriteChoice) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", w.Moment, cmp.Or(w.Verb, "a write to"), w.Resource, w.Name))
	if w.Nth > 1 {
		text += fmt.Sprintf(" (number %d)", w.Nth)
	}
	return text
}
