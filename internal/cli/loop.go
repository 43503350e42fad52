package cli

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"sync"
	"sync/atomic"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/session"
	"github.com/devloop-k8s/devloop/internal/ui"
)

// loopFlags are the flags with which `up` and `test` override the configuration.
type loopFlags struct{ mode, reload, cluster string }

func (f loopFlags) parse(into *config.Overrides) error {
	return errors.Join(
		parseFlag("mode", f.mode, config.ParseMode, &into.Mode),
		parseFlag("reload", f.reload, config.ParseReload, &into.Reload),
		parseFlag("cluster", f.cluster, config.ParseProvider, &into.Provider),
	)
}

// parseFlag parses a flag's value, if the flag was given.
func parseFlag[T any](name, value string, parse func(string) (T, error), into *T) error {
	if value == "" {
		return nil
	}
	parsed, err := parse(value)
	if err != nil {
		return usagef("--%s: %w", name, err)
	}
	*into = parsed
	return nil
}

// joinLoop opens a session with the project's loop, and starts the loop with o if it is not running.
func joinLoop(ctx context.Context, e *environment, o loop.Options, watches bool) (*session.Session, error) {
	var input bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(o); err != nil {
		return nil, fmt.Errorf("encode the loop's options: %w", err)
	}
	return session.Join(ctx, session.Options{
		Root: o.Root, Watches: watches, Self: o.Self, Env: o.Env, Input: input.Bytes(),
		OnWait: func(awaited string) { e.progressf("Waiting for %s.", awaited) },
		// Check in this process, so that a mistake in the configuration gets its own exit code.
		Check: func() error { return loop.Check(ctx, o) },
	})
}

// runLoop is the body of the process that joinLoop starts. stdin carries the options, and closes when
// the starting command has gone.
func runLoop(ctx context.Context, stdin io.Reader) error {
	var o loop.Options
	if err := gob.NewDecoder(stdin).Decode(&o); err != nil {
		return fmt.Errorf("read the loop's options: %w", err)
	}
	l, err := loop.New(ctx, o)
	if errors.Is(err, api.ErrRunning) {
		return nil
	} else if err != nil {
		return err
	}
	log.SetOutput(l.DebugLog())
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		l.StarterGone()
	}()
	return l.Run()
}

// requestForFlags returns the request that makes a running loop, which has this status, match the flags.
func requestForFlags(o loop.Options, status api.Status) (api.Request, error) {
	want := o.Overrides
	if want.Provider != "" && want.Provider != config.ProviderAuto && want.Provider != status.Cluster.Provider {
		return api.Request{}, usagef("the running loop uses the %s cluster; run `devloop down` first", status.Cluster.Provider)
	}
	var request api.Request
	if move := (api.Request{Mode: want.Mode, Pod: want.DebugInPod, Wait: o.WaitForDebugger}); move.Moves(status) {
		request = move
	}
	if want.Reload != status.Reload {
		request.Reload = want.Reload
	}
	return request, loop.CheckMode(status.Cluster, want.Mode, want.DebugInPod)
}

// syncLoop sends a request, and shows the loop's events until the round that answers it has ended.
func syncLoop(ctx context.Context, client *api.Client, request api.Request, view ui.View, history bool) (api.Status, error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	events, err := client.Events(watching, api.Span{History: history, Follow: true})
	if err != nil {
		return api.Status{}, err
	}
	// The answer and the events arrive on separate connections, in either order. These are numbers of rounds.
	var shown, answered atomic.Int64
	answered.Store(math.MaxInt64)
	record := func(round *atomic.Int64, status api.Status) {
		round.Store(int64(lastRound(status)))
		if shown.Load() >= answered.Load() {
			stop()
		}
	}
	var showing sync.WaitGroup
	defer showing.Wait()
	showing.Go(func() {
		for e := range events {
			view(e)
			if e.Type == api.EventStatus {
				record(&shown, *e.Status)
			}
		}
	})
	status, err := client.Sync(ctx, request)
	record(&answered, status)
	return status, err
}

// lastRound returns the number of the latest round that has ended, or 0.
func lastRound(status api.Status) int {
	if status.Last == nil {
		return 0
	}
	return status.Last.Number
}

// sayClusterIsKept tells the user, after the loop has stopped, that its cluster is still there.
func sayClusterIsKept(e *environment, root config.Root) {
	if info := cluster.StatusWithoutLoop(root).Cluster; info.Name != "" {
		e.progressf("The cluster %s is kept. `devloop up` carries on; `devloop down` %s.", info.Name, whatDownDoes(info))
	}
}
