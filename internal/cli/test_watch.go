package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// watch runs the scenarios again and again. A mistake on the command line ends it, and so does
// the end of the loop; whatever a later edit breaks does not.
func (t *tester) watch(ctx context.Context) error {
	edits := scenario.NewEdits(t.options.Root, t.options.Overrides, t.env, func(notice string) { t.progressf("note: %s", notice) })
	defer edits.Close()
	for first := true; ; first = false {
		if err := edits.Mark(ctx); err != nil {
			return err
		}
		t.round = -1
		ended := edits.Running()
		err := t.once(ctx)
		ended()
		if _, misused := errors.AsType[usageError](err); ctx.Err() != nil || misused && first {
			return err
		} else if _, told := errors.AsType[shown](err); err != nil && !told {
			t.progressf("error: %s", strings.TrimSpace(err.Error()))
		}
		if err := t.connect(ctx); err != nil {
			return err
		}
		if err := t.awaitChange(ctx, edits); err != nil {
			return err
		}
	}
}

// awaitChange returns after an edit of the scenarios, or a reload that they have not been run against.
func (t *tester) awaitChange(ctx context.Context, edits *scenario.Edits) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if t.round < 0 {
		status, err := t.client.Status(ctx)
		if err != nil {
			return err
		} else if status.Last != nil {
			t.round = status.Last.Number
		}
	}
	since, after := time.Now(), t.round
	events, err := t.client.Events(ctx, loop.Span{History: true, Follow: true})
	if err != nil {
		return err
	}
	t.progressf("Waiting for a reload or an edit of a test. Ctrl-C ends it.")
	reloaded := make(chan bool, 1)
	go func() {
		defer close(reloaded)
		for e := range events {
			if e.Time.After(since) && e.Type == loop.EventProblem {
				t.progressf("error: %s", e.Problem.Error())
			} else if e.Time.After(since) {
				t.progressView()(e)
			}
			if e.Type == loop.EventRoundEnded && e.Round.Number > after && e.Round.Outcome == loop.Succeeded && !e.Round.ByScenario() {
				reloaded <- true
				return
			}
		}
	}()
	for {
		select {
		case ok := <-reloaded:
			if !ok {
				return errors.New("the loop has ended; start it again with `devloop up`")
			}
			return nil
		case <-edits.Touched():
			if edits.Edited() {
				stop()
				<-reloaded
				return nil
			}
		}
	}
}
