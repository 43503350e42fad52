package tap

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// reconnectDelay is the pause between attempts to reach a supervisor again.
const reconnectDelay = time.Second

var errNoOperator = errors.New("the operator is not running")

// connection is the Tap's streams from one supervisor: its traffic, its deliveries and its events.
type connection struct {
	Source
	// ctx is cancelled by drop, which is called when any stream ends.
	ctx  context.Context
	drop context.CancelFunc
	// arming is a lock around sending the armed faults, so that the supervisor gets changes in order.
	arming chan struct{}
	// readers are the goroutines that read the streams.
	readers sync.WaitGroup
	// lastTraffic is the number of the last handled item of traffic. Tap.mu guards it.
	lastTraffic uint64
	// lastDelivery is that of the last handled batch of deliveries.
	lastDelivery atomic.Uint64
}

// Attach listens to a supervisor, in place of any other, until ctx ends. It fails if the supervisor
// does not answer in time. If the connection breaks later, a goroutine reconnects.
func (t *Tap) Attach(ctx context.Context, source Source) error {
	ctx, detach := context.WithCancel(ctx)
	t.mu.Lock()
	t.detach()
	t.detach = detach
	t.mu.Unlock()
	c, err := t.connect(ctx, source)
	if err != nil {
		detach()
		return fmt.Errorf("cannot connect to the operator's supervisor: %w", err)
	}
	go func() {
		for {
			if c != nil {
				c.readers.Wait()
			}
			if sleep.For(ctx, reconnectDelay) != nil {
				return
			}
			// Until this succeeds, callers get errNoOperator.
			c, _ = t.connect(ctx, source)
		}
	}()
	return nil
}

func (t *Tap) connect(ctx context.Context, source Source) (*connection, error) {
	c := &connection{Source: source, arming: make(chan struct{}, 1)}
	c.ctx, c.drop = context.WithCancel(ctx)
	if err := t.listen(c); err != nil {
		c.drop()
		return nil, err
	}
	return c, nil
}

func (t *Tap) listen(c *connection) error {
	state, err := c.Client.TapState(c.ctx)
	if err != nil {
		return err
	}
	events, err := c.Client.Events(c.ctx)
	if err != nil {
		return err
	}
	traffic, err := c.Client.Traffic(c.ctx)
	if err != nil {
		return err
	}
	deliveries, err := c.Client.Deliveries(c.ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	if c.ctx.Err() == nil {
		again := t.connection != nil && state.Born.Equal(t.supervisorStart)
		t.recorder.addConnection(state.Now, again && t.connection.lastDelivery.Load() < state.Deliveries)
		t.connection = c
		if !state.Born.Equal(t.supervisorStart) {
			t.supervisorStart, t.lastEvent, t.process = state.Born, 0, newProcess(0)
		}
	}
	t.mu.Unlock()
	c.readers.Go(func() {
		defer c.drop()
		for item := range traffic {
			t.handleTraffic(c, item)
		}
	})
	c.readers.Go(func() {
		defer c.drop()
		for e := range events {
			t.handleEvent(c, e)
		}
	})
	c.readers.Go(func() {
		defer c.drop()
		for d := range deliveries {
			// Nobody asks for the timeline of a process that someone else has started.
			if !c.External {
				t.recorder.addDelivery(d)
			}
			if d.Type == "" {
				c.lastDelivery.Store(d.Seq)
			}
		}
	})
	return t.rearm(c.ctx, c)
}

// current returns nil while no supervisor is connected.
func (t *Tap) current() *connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.connection == nil || t.connection.ctx.Err() != nil {
		return nil
	}
	return t.connection
}

// bind returns a context that also ends with the connection, and after supervisor.AnswerTimeout.
func (c *connection) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, supervisor.AnswerTimeout)
	stop := context.AfterFunc(c.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// snapshot is the state of the operator at one moment.
type snapshot struct {
	wire.TapState
	connection *connection
	process    *process
	// at is the moment by this machine's clock.
	at time.Time
}

// snapshot asks the supervisor for its state. It returns once the Tap has handled all the traffic and
// output that the supervisor had seen by then.
func (t *Tap) snapshot(ctx context.Context, namespaces ...string) (snapshot, error) {
	v := snapshot{connection: t.current(), at: time.Now()}
	if v.connection == nil {
		return v, errNoOperator
	}
	ctx, cancel := v.connection.bind(ctx)
	defer cancel()
	var err error
	v.TapState, err = v.connection.Client.TapState(ctx, namespaces...)
	if err != nil {
		return v, err
	}
	status, err := v.connection.Client.Status(ctx)
	if err != nil {
		return v, err
	}
	for {
		t.mu.Lock()
		caughtUp := t.connection == v.connection && v.connection.lastTraffic >= v.Sent && t.lastEvent >= status.Seq
		v.process = t.process
		t.mu.Unlock()
		if caughtUp {
			return v, nil
		}
		if err := sleep.For(ctx, time.Millisecond); err != nil {
			return v, fmt.Errorf("the operator's latest traffic and output have not arrived from the supervisor: %w", err)
		}
	}
}

// tappedSnapshot is like snapshot, but fails with ErrOff if the traffic does not pass through the tap.
func (t *Tap) tappedSnapshot(ctx context.Context, namespaces ...string) (snapshot, error) {
	v, err := t.snapshot(ctx, namespaces...)
	if err != nil || v.Address != "" {
		return v, err
	}
	if v.connection.OffByChoice {
		return v, ErrDisabled
	}
	return v, errOwnToken
}
