package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// watch runs the scenarios again and again. A mistake on the command line ends it, and so does
// the end of the loop; whatever a later edit breaks does not.
func (t *tester) watch(ctx context.Context) error {
	watcher, scanner := watch.NewWatcher(func(notice string) { t.progressf("note: %s", notice) }), watch.NewScanner()
	defer watcher.Close()
	var inputs scenario.Inputs
	for first := true; ; first = false {
		// With a broken configuration the earlier inputs stay, and it is among them.
		if project, err := config.Load(t.options.Root, t.options.Overrides); err == nil {
			if inputs, err = scenario.FindInputs(ctx, project, t.env); err != nil {
				return err
			}
		} else if first {
			return err
		}
		watcher.Watch(watch.Union(inputs.Code, inputs.Data))
		code := scanner.Scan(inputs.Code)

		t.round = -1
		err := t.once(ctx)
		if _, misused := errors.AsType[usageError](err); ctx.Err() != nil || misused && first {
			return err
		} else if _, told := errors.AsType[shown](err); err != nil && !told {
			t.progressf("error: %s", strings.TrimSpace(err.Error()))
		}
		if err := t.connect(ctx); err != nil {
			return err
		}
		data := scanner.Scan(inputs.Data)
		edited := func() bool {
			return scanner.Scan(inputs.Code).Digest() != code.Digest() || scanner.Scan(inputs.Data).Digest() != data.Digest()
		}
		if err := t.awaitChange(ctx, watcher.C(), edited); err != nil {
			return err
		}
	}
}

// awaitChange returns after an edit of the scenarios, or a reload that they have not been run against.
func (t *tester) awaitChange(ctx context.Context, touched <-chan struct{}, edited func() bool) error {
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
		case <-touched:
			if edited() {
				stop()
				<-reloaded
				return nil
			}
		}
	}
}
