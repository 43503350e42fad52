package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
)

// ownLoop is a loop in this process, so that it ends with `devloop test` however that ends.
type ownLoop struct {
	stop context.CancelFunc
	// err may be read once ended is closed. shown is whether its history has been.
	ended chan struct{}
	err   error
	shown bool
}

// failure returns why the loop gave up, if that is behind the error of a run.
func (l *ownLoop) failure(runErr error) error {
	if _, explained := errors.AsType[*loop.Problem](runErr); l == nil || runErr == nil || explained || errors.Is(runErr, context.Canceled) {
		return nil
	}
	// It refuses its clients a moment before it returns.
	select {
	case <-l.ended:
		return l.err
	case <-time.After(3 * time.Second):
		return nil
	}
}

// connect finds the project's loop, or starts one.
func (t *tester) connect(ctx context.Context) error {
	if t.client != nil {
		return nil
	}
	client := loop.NewClient(t.options.Root)
	// It outlasts an interrupt, to hear how the scenarios ended.
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	outlast := context.AfterFunc(ctx, stop)
	l, err := loop.New(life, t.options)
	if outlast(); err == nil {
		own := &ownLoop{stop: stop, ended: make(chan struct{})}
		go func() {
			defer close(own.ended)
			own.err = l.Run()
		}()
		t.client, t.own = client, own
		return nil
	}
	if stop(); !errors.Is(err, loop.ErrRunning) {
		return err
	}
	status, err := awaitLoop(ctx, client, time.After(startTimeout))
	if err != nil {
		return err
	}
	if request, err := switchTo(t.options, status); err != nil {
		return err
	} else if request.Mode != "" {
		return usagef("the running loop is in %s mode; run `devloop mode %s` first", status.Mode, request.Mode)
	}
	t.client = client
	return nil
}

// showProgress shows the loop's steps until stop is called.
func (t *tester) showProgress(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	history := t.own != nil && !t.own.shown
	if history {
		t.own.shown = true
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The run reports a loop that does not answer.
		if events, err := t.client.Events(ctx, loop.Span{History: history, Follow: true}); err == nil {
			events(func(e loop.Event) bool {
				t.progressView()(e)
				return true
			})
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// stopLoop ends a loop that was started for the run, once the operator has finalized what passed.
func (t *tester) stopLoop(ctx context.Context) {
	if t.own == nil {
		return
	}
	if !t.flags.down && ctx.Err() == nil {
		t.awaitOthers(ctx)
		stuck, _ := keep.NewClient(loop.SocketPath(t.options.Root)).Drain(ctx)
		for _, reason := range stuck {
			t.progressf("note: %s", reason)
		}
	}
	t.own.stop()
	if <-t.own.ended; !t.flags.down && t.own.err == nil {
		t.sayKept(t.options.Root)
	}
}

// awaitOthers lets a run that another terminal has started on this loop come to its end.
func (t *tester) awaitOthers(ctx context.Context) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	events, err := t.client.Events(watching, loop.Span{Follow: true})
	if err != nil {
		return
	}
	notice := time.AfterFunc(5*time.Second, func() { t.progressf("Other scenarios use this loop; it stops when they have ended.") })
	defer notice.Stop()
	for e := range events {
		if e.Type == loop.EventStatus && !e.Status.Held {
			return
		}
	}
}

// armDown starts the process that deletes the cluster when down is called, or when this one dies.
// It is in a session of its own, since a terminal sends Ctrl-C to the container engine's CLI too.
func (t *tester) armDown() (down func() error, err error) {
	cmd := exec.Command(t.options.Self, "test", "--down-later", "-C", t.options.Root.Path)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.env, t.Err, t.Err, &syscall.SysProcAttr{Setsid: true}
	trigger, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("--down: %w", err)
	}
	// While this is registered, not even a second signal ends the process before the cluster has gone.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	return func() error {
		if _ = trigger.Close(); cmd.Wait() != nil {
			t.progressf("The cluster may still be there; run `devloop down`.")
			return shown(exitFailed)
		}
		return nil
	}, nil
}

// downLater is the other side of armDown.
func (a *app) downLater(ctx context.Context, root config.Root) error {
	// Whoever read its output may be gone by then.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGTERM, os.Interrupt)
	_, _ = io.Copy(io.Discard, a.In)
	return a.down(context.WithoutCancel(ctx), root, false)
}
