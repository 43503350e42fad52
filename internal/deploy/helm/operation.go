package helm

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// abortTimeout is how long Helm gets to record an aborted revision as failed.
const abortTimeout = 10 * time.Second

var errAborted = errors.New("interrupted, since the chart changed again or devloop stopped")

// step is one thing that Helm wants done to a hook. A nil step stands for applying the ordinary objects.
type step func(context.Context) error

// operation is an install or an upgrade that Helm runs in a goroutine. That goroutine writes only Helm's records. For all
// else it sends a step, and waits until advance has carried that out. So a newer save cancels only the current
// step, and the next reload continues the same operation. The goroutine ends by advance or by abort.
type operation struct {
	steps   chan step
	results chan error
	aborted chan struct{}
	// done receives Helm's result.
	done chan error

	// Helm's goroutine must not use the fields below. Steps may, since advance runs them.

	// hooks are the planned hooks, in the order of annotationHookIndex.
	hooks []manifest.Object
	// paused is set while Helm waits for the result of current.
	paused  bool
	current step
	// applied is set once Helm has been told that the ordinary objects are applied, and ended once it has returned.
	applied, ended bool
	// hookErr is the first failure that Helm was told of.
	hookErr error
}

func newOperation(hooks []manifest.Object) *operation {
	return &operation{
		steps: make(chan step), results: make(chan error, 1), aborted: make(chan struct{}), done: make(chan error, 1), hooks: hooks,
	}
}

func (o *operation) start(helm func() error) {
	go func() { o.done <- helm() }()
}

// ask is called in Helm's goroutine, and returns the step's result.
func (o *operation) ask(s step) error {
	select {
	case o.steps <- s:
	case <-o.aborted:
		return errAborted
	}
	select {
	case err := <-o.results:
		return err
	case <-o.aborted:
		return errAborted
	}
}

// advance carries out Helm's steps until it wants the ordinary objects applied or, with toEnd, until it returns. Helm
// learns only of a step's success or of its apply.ManifestError. After any other error, the next call repeats the step.
func (o *operation) advance(ctx context.Context, toEnd bool, report apply.Progress) (ranHooks bool, _ error) {
	var endStage func()
	for toEnd || !o.applied {
		if !o.paused {
			select {
			case o.current = <-o.steps:
				o.paused = true
			case err := <-o.done:
				o.ended = true
				return ranHooks, err
			case <-ctx.Done():
				return ranHooks, ctx.Err()
			}
		}
		if o.current == nil && !toEnd {
			break
		} else if o.current == nil {
			o.applied, o.paused = true, false
			o.results <- nil
			continue
		}
		if endStage == nil {
			endStage = report.Stage("hooks")
			defer endStage()
		}
		err := o.current(ctx)
		if _, failed := errors.AsType[*apply.ManifestError](err); err != nil && (!failed || ctx.Err() != nil) {
			return ranHooks, cmp.Or(ctx.Err(), err)
		}
		ranHooks, o.hookErr, o.paused = true, cmp.Or(o.hookErr, err), false
		o.results <- err
	}
	return ranHooks, nil
}

// abort makes every further step fail, so that Helm records the revision as failed and returns.
func (o *operation) abort() {
	close(o.aborted)
	select {
	case <-o.done:
	case <-time.After(abortTimeout):
	}
}
