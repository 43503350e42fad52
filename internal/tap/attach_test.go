package tap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// fakeSupervisor serves the supervisor's protocol over pipes, so that tests run on synctest's clock.
type fakeSupervisor struct {
	mu     sync.Mutex
	state  wire.TapState
	events []wire.Event
	run    int
	// hangs is a path that gets no answer.
	hangs string
	// workers and the rest are the operator's metrics, and missing is the error in their place.
	workers, requeuedAfter, panics int
	missing                        error

	accepted chan net.Conn
	closed   <-chan struct{}
}

func newFakeSupervisor(t *testing.T) (*fakeSupervisor, Source) {
	f := &fakeSupervisor{state: wire.TapState{Address: "tap", Born: time.Now(), Used: true}, accepted: make(chan net.Conn), closed: t.Context().Done()}
	f.restart()
	server := &http.Server{Handler: f}
	go func() { _ = server.Serve(f) }()
	client := supervisor.NewClient(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		select {
		case f.accepted <- far:
			return near, nil
		case <-f.closed:
			return nil, net.ErrClosed
		}
	}, "")
	t.Cleanup(func() {
		_ = server.Close()
		client.Close()
		// Time stops when the test's function returns, so the streams' last sleeps must end first.
		<-time.After(time.Second)
	})
	return f, Source{Client: client, Ready: func() bool { return true }, Metrics: f.metrics}
}

func (f *fakeSupervisor) Accept() (net.Conn, error) {
	select {
	case conn := <-f.accepted:
		return conn, nil
	case <-f.closed:
		return nil, net.ErrClosed
	}
}
func (*fakeSupervisor) Close() error   { return nil }
func (*fakeSupervisor) Addr() net.Addr { return &net.UnixAddr{} }

func (f *fakeSupervisor) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeSupervisor) add(e wire.Event) {
	e.Seq, e.Time, e.Run = uint64(len(f.events)+1), time.Now(), f.run
	f.events = append(f.events, e)
}

func (f *fakeSupervisor) restart() {
	f.run++
	f.panics = 0
	f.add(wire.Event{Status: &wire.Status{State: wire.Running, Build: "b", Run: f.run}})
}

func (f *fakeSupervisor) metrics(context.Context) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Appendf(nil, `controller_runtime_active_workers{controller="c"} %d
controller_runtime_reconcile_total{controller="c",result="requeue_after"} %d
controller_runtime_reconcile_panics_total{controller="c"} %d`, f.workers, f.requeuedAfter, f.panics), f.missing
}

func (f *fakeSupervisor) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	path, out := strings.TrimPrefix(req.URL.Path, wire.Prefix), json.NewEncoder(w)
	f.mu.Lock()
	state, status, hangs := f.state, wire.Status{Seq: uint64(len(f.events))}, f.hangs
	f.mu.Unlock()
	state.Now = time.Now()
	switch path {
	case hangs:
		<-f.closed
	case wire.PathStatus:
		_ = out.Encode(status)
	case wire.PathEvents, wire.PathTraffic, wire.PathDeliveries:
		for sent := 0; http.NewResponseController(w).Flush() == nil && req.Context().Err() == nil; <-time.After(50 * time.Millisecond) {
			f.mu.Lock()
			events := f.events
			f.mu.Unlock()
			for ; path == wire.PathEvents && sent < len(events); sent++ {
				_ = out.Encode(events[sent])
			}
		}
	default:
		_ = out.Encode(state)
	}
}

func attached(t *testing.T) (*Tap, *fakeSupervisor) {
	f, source := newFakeSupervisor(t)
	tap := New(func(string) {})
	if err := tap.Attach(t.Context(), source); err != nil {
		t.Fatal(err)
	}
	return tap, f
}

func TestAttachEndsIfTheSupervisorDoesNotAnswer(t *testing.T) {
	for _, path := range []string{wire.PathTap, wire.PathEvents, wire.PathTraffic, wire.PathDeliveries, wire.PathArm} {
		synctest.Test(t, func(t *testing.T) {
			f, source := newFakeSupervisor(t)
			f.set(func() { f.hangs = path })
			tap, began := New(func(string) {}), time.Now()
			if err := tap.Attach(t.Context(), source); err == nil || time.Since(began) != supervisor.AnswerTimeout {
				t.Errorf("%s: got %v after %s", path, err, time.Since(began))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began = time.Now()
			if err := tap.Attach(ctx, source); err == nil || time.Since(began) != time.Second {
				t.Errorf("%s, cancelled: got %v after %s", path, err, time.Since(began))
			}
		})
	}
}

func TestASupervisorThatHangsDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tap, old := attached(t)
		disarm, err := tap.Arm(t.Context(), Faults{Failpoints: []string{"A"}})
		if err != nil {
			t.Fatal(err)
		}
		old.set(func() { old.hangs = wire.PathArm })
		go disarm()
		synctest.Wait()
		_, source := newFakeSupervisor(t)
		began := time.Now()
		if err := tap.Attach(t.Context(), source); err != nil || time.Since(began) > 0 {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestPanicsAreReportedOnceAndWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tap, f := attached(t)
		logged := func() { f.add(wire.Event{Line: `"Observed a panic" panic="boom"`}) }
		var mark PanicMark
		for _, step := range []struct {
			name   string
			change func()
			want   string
		}{
			{"none", func() {}, ""},
			{"logged and counted", func() { logged(); f.panics++ }, "boom"},
			{"only counted", func() { f.panics++ }, "not in the log"},
			{"a new connection", func() { tap.current().drop() }, ""},
			{"that connection is made", func() {}, ""},
			{"counted by a new process", func() { f.restart(); f.panics++ }, "not in the log"},
			{"with no metrics", func() { f.restart(); logged(); f.missing = ErrNoMetrics }, "boom"},
		} {
			f.set(step.change)
			var got []Panic
			got, mark = tap.Panics(t.Context(), mark)
			if len(got) != min(len(step.want), 1) || len(got) > 0 && !strings.Contains(got[0].Message, step.want) {
				t.Errorf("%s: got %q", step.name, got)
			}
			<-time.After(2 * reconnectDelay)
		}
	})
}

func TestSettle(t *testing.T) {
	const ms, limit = time.Millisecond, time.Minute
	type timeline map[time.Duration]func(*fakeSupervisor, *Tap)
	busy, idle := func(f *fakeSupervisor, _ *Tap) { f.workers = 1 }, func(f *fakeSupervisor, _ *Tap) { f.workers = 0 }
	requeue := func(f *fakeSupervisor, _ *Tap) { f.requeuedAfter++ }
	poll := func(f *fakeSupervisor, _ *Tap) { f.requeuedAfter++; f.state.Activity++ }
	write := func(f *fakeSupervisor, tap *Tap) {
		f.state.Activity++
		tap.record(&wire.Exchange{Target: wire.Target{Resource: "things", Namespace: "ns"}, Method: http.MethodPost, Code: http.StatusCreated})
	}
	lacks := func(err error) func(*fakeSupervisor, *Tap) {
		return func(f *fakeSupervisor, _ *Tap) { f.missing = err }
	}
	periodic := timeline{}
	for at := time.Duration(0); at < 10*time.Second; at += 500 * ms {
		periodic[at] = poll
	}
	for _, c := range []struct {
		name     string
		settling Settling
		timeline timeline
		// It returns between from and to, with an error that contains fails.
		from, to time.Duration
		fails    string
	}{
		{name: "an idle operator", from: quietPeriod, to: 200 * ms},
		{name: "a slow reconcile", timeline: timeline{0: busy, 20 * time.Second: idle}, from: 20 * time.Second, to: 21 * time.Second},
		{name: "a restart in mid-wait", timeline: timeline{90 * ms: func(f *fakeSupervisor, _ *Tap) { f.restart() }}, from: 190 * ms, to: time.Second},
		{name: "a crash", timeline: timeline{50 * ms: func(f *fakeSupervisor, _ *Tap) { f.add(wire.Event{Status: &wire.Status{State: wire.Exited}}) }},
			from: limit, to: limit, fails: "not running"},
		{name: "a short RequeueAfter that writes", timeline: timeline{0: requeue, 2000 * ms: func(f *fakeSupervisor, tap *Tap) { write(f, tap); requeue(f, tap) }},
			from: 4000 * ms, to: 5000 * ms},
		{name: "one reconcile is enough", settling: Settling{Once: true}, timeline: timeline{0: requeue}, to: 200 * ms},
		{name: "a periodic operator", timeline: periodic, from: 2000 * ms, to: 3000 * ms},
		{name: "a stated quiet period", settling: Settling{Quiet: 5 * time.Second}, timeline: timeline{4 * time.Second: write},
			from: 9 * time.Second, to: 10 * time.Second},
		{name: "no metrics", timeline: timeline{0: lacks(ErrNoMetrics)}, to: 200 * ms, fails: "e2e.QuietPeriod"},
		{name: "metrics that are never served", timeline: timeline{0: lacks(ErrNotServed)},
			from: metricsStartTimeout, to: metricsStartTimeout + time.Second, fails: "--metrics-bind-address"},
		{name: "metrics that are served late", timeline: timeline{0: lacks(ErrNotServed), 10 * time.Second: lacks(nil)},
			from: 10 * time.Second, to: 11 * time.Second},
		{name: "no metrics and a quiet period", settling: Settling{Quiet: 3 * time.Second}, timeline: timeline{0: lacks(ErrNoMetrics), 2 * time.Second: poll},
			from: 5 * time.Second, to: 6 * time.Second},
		{name: "no tap", timeline: timeline{0: func(f *fakeSupervisor, _ *Tap) { f.state.Address = "" }}, to: 100 * ms, fails: "its own ServiceAccount volume"},
		{name: "an operator that bypasses the tap", timeline: timeline{0: func(f *fakeSupervisor, _ *Tap) { f.state.Used = false }},
			from: limit, to: limit, fails: "passed through the tap"},
	} {
		synctest.Test(t, func(t *testing.T) {
			tap, f := attached(t)
			for at, change := range c.timeline {
				defer time.AfterFunc(at, func() { f.set(func() { change(f, tap) }) }).Stop()
			}
			synctest.Wait()
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			began := time.Now()
			c.settling.Namespaces = []string{"another", "ns"}
			err := (&Set{taps: []*Tap{tap}}).Settle(ctx, c.settling)
			took := time.Since(began)
			if took < c.from || took > c.to || (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) || errors.Is(err, ErrDisabled) {
				t.Errorf("%s: got %v after %s", c.name, err, took)
			}
		})
	}
}
