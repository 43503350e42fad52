package runner

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/deadline"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// healthLog is a Reporter that keeps the health of which it is told.
type healthLog struct {
	mu     sync.Mutex
	health []Health
}

func (*healthLog) Stage(string) func() { return func() {} }
func (*healthLog) Notice(string)       {}
func (*healthLog) NoticeOnce(string)   {}
func (*healthLog) Log(LogLine)         {}
func (*healthLog) Lost()               {}

func (l *healthLog) Health(h Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.health = append(l.health, h)
}

// slowly yields numbered events with a second between them, as a busy machine does, and ends with ctx.
func slowly(ctx context.Context, events []wire.Event) func(func(wire.Event) bool) {
	return func(yield func(wire.Event) bool) {
		for i, e := range events {
			e.Seq = uint64(i + 1)
			yield(e)
			<-time.After(time.Second)
		}
		<-ctx.Done()
	}
}

func TestMonitorJudgesOnlyTheExpectedBuild(t *testing.T) {
	status := func(run int, state wire.State, build string) wire.Event {
		return wire.Event{Run: run, Status: &wire.Status{Run: run, State: state, Build: build, Exit: "exit status 2"}}
	}
	ready := func(run int) wire.Event { return wire.Event{Run: run, Line: "Starting workers"} }
	// The pod ran the old build, and was stopped for the host. Its start of the new one waits for the relay to close.
	history := []wire.Event{status(1, wire.Running, "old"), ready(1), status(1, wire.Stopped, "")}
	for name, c := range map[string]struct {
		then    []wire.Event
		want    string
		crashes int
	}{
		"the new build becomes ready": {then: []wire.Event{status(2, wire.Running, "new"), ready(2)}, want: "running new"},
		"it crashes twice": {then: []wire.Event{status(2, wire.Running, "new"), status(2, wire.Exited, "new"), status(3, wire.Running, "new"), status(3, wire.Exited, "new")},
			want: "the operator crashed", crashes: 2},
		"it is never started":        {want: "has not started the new build within 30s; it is stopped"},
		"the pod lacks it":           {then: []wire.Event{status(1, wire.Waiting, "new")}, want: "it is waiting"},
		"another build runs instead": {then: []wire.Event{status(2, wire.Running, "other"), ready(2)}, want: "has not started the new build"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				report := &healthLog{}
				m := newMonitor(t.Context(), nil, report, checks{build: "new"}, wire.Status{State: wire.Stopped, Run: 1, Seq: uint64(len(history))})
				m.crashes = &CrashLog{}
				m.tasks.Go(func() { m.follow(slowly(m.life, slices.Concat(history, c.then)), nil) })
				var got string
				if err := m.await(t.Context()); err != nil {
					got = err.Error()
				} else {
					got = string(m.current().State) + " " + m.last.Build
				}
				<-time.After(10 * time.Second)
				m.end()
				m.tasks.Wait()
				if !strings.Contains(got, c.want) {
					t.Errorf("await returned %q, want %q", got, c.want)
				}
				if slices.ContainsFunc(report.health, func(h Health) bool { return h.Build == "old" }) {
					t.Errorf("the stopped build was reported: %+v", report.health)
				}
				if crashes, _ := m.crashes.List(t.Context()); len(crashes) != c.crashes {
					t.Errorf("the crashes are %+v, want %d", crashes, c.crashes)
				}
			})
		})
	}
}

func TestAStartThatLosesItsSupervisorSaysWhy(t *testing.T) {
	for reason, want := range map[string]string{
		"OOMKilled, exit status 137": "the operator was killed (OOMKilled, exit status 137)",
		"":                           "lost the connection to the operator's supervisor",
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t.Context(), nil, &healthLog{}, checks{build: "new"}, wire.Status{})
			m.crashes = &CrashLog{}
			started := wire.Event{Seq: 1, Run: 1, Status: &wire.Status{Run: 1, State: wire.Running, Build: "new"}}
			m.tasks.Go(func() {
				m.follow(slices.Values([]wire.Event{started}), func() string {
					<-time.After(time.Second)
					return reason
				})
			})
			err := m.await(t.Context())
			m.end()
			m.tasks.Wait()
			if err == nil || err.Error() != want {
				t.Errorf("await returned %v, want %q", err, want)
			}
		})
	}
}

// dialStuckSupervisor connects to a supervisor that gives its status, and answers nothing else.
func dialStuckSupervisor(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		for requests := bufio.NewReader(far); ; {
			req, err := http.ReadRequest(requests)
			if err != nil {
				return
			}
			_, _ = io.Copy(io.Discard, req.Body)
			if req.URL.Path == wire.Prefix+wire.PathStatus {
				_, _ = io.WriteString(far, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
			}
		}
	}()
	return near, nil
}

func TestAWaitForASupervisorsStreamShowsAndEnds(t *testing.T) {
	for name, open := range map[string]func(context.Context, *Options, *supervisor.Client) error{
		"events": func(ctx context.Context, o *Options, client *supervisor.Client) error {
			return (&watcher{Options: o}).watch(ctx, target{client: client}, checks{})
		},
		"relay": func(ctx context.Context, o *Options, client *supervisor.Client) error {
			return (&host{Options: o, life: ctx, watcher: &watcher{}}).openRelay(ctx, &Spec{}, client)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var shown string
				ctx := deadline.WithReporter(t.Context(), func(server string) func() {
					shown = server
					return func() {}
				})
				err := open(ctx, &Options{Report: &healthLog{}}, supervisor.NewClient(dialStuckSupervisor, ""))
				if err == nil || !strings.Contains(err.Error(), "did not answer within") {
					t.Errorf("the wait ended with %v", err)
				}
				if shown != "the operator's supervisor" {
					t.Errorf("the reload showed a wait for %q", shown)
				}
			})
		})
	}
}
