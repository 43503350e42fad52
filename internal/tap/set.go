package tap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/nsset"
)

// Set has a Tap for each of a project's operators, and answers for all of them together. It passes over an operator
// whose tap the user has turned off, unless that leaves none. It is safe for concurrent use.
type Set struct {
	notice func(string)

	mu sync.Mutex
	// taps is replaced and never changed, so that readers need not hold mu.
	taps []*Tap
}

// NewSet returns a Set that has the first operator. It passes its warnings to notice, which must not block.
func NewSet(notice func(string)) *Set {
	s := &Set{notice: notice}
	s.Of(config.FirstOperator)
	return s
}

// Of returns the Tap of the named operator, and adds it if need be.
func (s *Set) Of(operator string) *Tap {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.taps, func(t *Tap) bool { return t.operator == operator }); i >= 0 {
		return s.taps[i]
	}
	t := New(func(text string) { s.notice(config.About(operator, text)) })
	t.operator = operator
	s.taps = append(slices.Clip(s.taps), t)
	return t
}

// Keep removes every Tap but those of the named operators.
func (s *Set) Keep(operators []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = slices.DeleteFunc(slices.Clone(s.taps), func(t *Tap) bool { return !slices.Contains(operators, t.operator) })
}

func (s *Set) all() []*Tap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taps
}

// Several reports whether there is more than one operator.
func (s *Set) Several() bool { return len(s.all()) > 1 }

// each calls do for all taps at the same time, and returns the first error. It ignores an error that optional
// accepts, unless every call has ended in one. Any other error cancels the remaining calls.
func each(ctx context.Context, taps []*Tap, optional func(error) bool, do func(ctx context.Context, i int) error) error {
	ignored := make([]error, len(taps))
	group, ctx := errgroup.WithContext(ctx)
	for i, t := range taps {
		group.Go(func() error {
			err := config.ErrorAbout(t.operator, do(ctx, i))
			if optional(err) {
				ignored[i], err = err, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || slices.Contains(ignored, nil) {
		return err
	}
	return cmp.Or(ignored...)
}

func disabled(err error) bool { return errors.Is(err, ErrDisabled) }

// Writes returns the operators' writes from since until the moment of the call, oldest first.
// Even with an error, such as ErrOff, it returns the writes that have been recorded.
func (s *Set) Writes(ctx context.Context, since time.Time) ([]Write, error) {
	taps := s.all()
	writes := make([][]Write, len(taps))
	// Use the caller's context, so that one operator's error does not cut another's writes short.
	err := each(ctx, taps, disabled, func(_ context.Context, i int) (err error) {
		writes[i], err = taps[i].Writes(ctx, since)
		return err
	})
	all := slices.Concat(writes...)
	slices.SortStableFunc(all, func(a, b Write) int { return a.Time.Compare(b.Time) })
	return all, err
}

// Panics returns the recovered panics of all operators, up to the moment of the call.
func (s *Set) Panics(ctx context.Context) []Panic {
	taps := s.all()
	panics := make([][]Panic, len(taps))
	var asking sync.WaitGroup
	for i, t := range taps {
		asking.Go(func() {
			panics[i], _ = t.Panics(ctx, 0)
			for j := range panics[i] {
				panics[i][j].Operator = t.operator
			}
		})
	}
	asking.Wait()
	return slices.Concat(panics...)
}

// Metrics returns the metrics of every operator that serves any, one after the other.
func (s *Set) Metrics(ctx context.Context) ([]byte, error) {
	taps := s.all()
	texts := make([][]byte, len(taps))
	err := each(ctx, taps, Impossible, func(ctx context.Context, i int) (err error) {
		texts[i], err = taps[i].Metrics(ctx)
		return err
	})
	return slices.Concat(texts...), err
}

// Arm puts faults in force for every operator, until disarm is called. Their functions may be called for several
// operators at the same time.
func (s *Set) Arm(ctx context.Context, f Faults) (disarm func(), err error) {
	taps := s.all()
	disarms := make([]func(), len(taps))
	disarm = func() {
		for _, disarm := range disarms {
			if disarm != nil {
				disarm()
			}
		}
	}
	err = each(ctx, taps, disabled, func(ctx context.Context, i int) (err error) {
		disarms[i], err = taps[i].Arm(ctx, f)
		return err
	})
	if err != nil {
		disarm()
		return nil, err
	}
	return disarm, nil
}

// Settle returns once all operators have dealt with everything that has happened in some namespaces, which includes
// what they have done to each other. It fails at once with an error for which Impossible is true, or with
// the latest reason for waiting when ctx ends.
func (s *Set) Settle(ctx context.Context, request Settling) error {
	taps := s.all()
	// idleAt holds the moment from which each operator was found idle. It is zero for one that is not tapped.
	idleAt := make([]time.Time, len(taps))
	var reporting sync.Mutex
	due := slices.Repeat([]bool{true}, len(taps))
	for slices.Contains(due, true) {
		err := each(ctx, taps, disabled, func(ctx context.Context, i int) (err error) {
			if !due[i] {
				return nil
			}
			own := request
			if request.Waiting != nil {
				own.Waiting = func(why string) {
					reporting.Lock()
					defer reporting.Unlock()
					request.Waiting(config.About(taps[i].operator, why))
				}
			}
			idleAt[i], err = taps[i].settle(ctx, own)
			return err
		})
		if err != nil {
			return err
		}
		for i, t := range taps {
			wroteSince := func(other *Tap) bool { return other != t && other.lastStep(request.Namespaces).After(idleAt[i]) }
			due[i] = !idleAt[i].IsZero() && slices.ContainsFunc(taps, wroteSince)
		}
	}
	return nil
}

// lastStep returns when the operator last changed something that concerns the namespaces, or zero.
func (t *Tap) lastStep(namespaces nsset.Set) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	step, _ := t.lastWrite(func(w Write) bool { return w.Step() && w.Concerns(namespaces) })
	return step.Time
}
