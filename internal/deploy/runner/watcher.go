package runner

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// watcher holds the monitor of whichever supervisor should be running the operator, and owns its goroutines.
type watcher struct {
	*Options
	// monitor is nil while no supervisor is watched.
	monitor *monitor
	// session listens for editors at sessionAddress, or is nil. debugged is the same, but nil as soon as Run is given a
	// spec in another mode.
	session, debugged *debug.Session
	sessionAddress    string
}

// target is a supervisor to watch.
type target struct {
	client *supervisor.Client
	// link leads to the supervisor's pod. It is nil on the host.
	link *link
	// tapOffByChoice says that if the supervisor has no tap, the user has turned it off.
	tapOffByChoice bool
}

func (w *watcher) watchPod(ctx context.Context, l *link, c checks, noTap bool) error {
	// Changing the setting replaces the pod, so noTap stays correct for as long as this pod is watched.
	return w.watch(ctx, target{client: l.Client, link: l, tapOffByChoice: noTap}, c)
}

// watch follows the target's current run of the operator, and judges its readiness by c.
func (w *watcher) watch(ctx context.Context, t target, c checks) error {
	// Ignore cancellation: an operator that has been started must be watched. The context's values stay,
	// so that the monitor's slow requests are shown as part of the reload.
	ctx = context.WithoutCancel(ctx)
	status, err := t.client.Status(ctx)
	if err != nil {
		return err
	}
	if w.follows(t.client) && w.monitor.session == w.debugged && w.monitor.current().State != api.Stopped {
		w.monitor.expect(c, status)
		return nil
	}
	w.unwatch()
	m := newMonitor(ctx, t.client, w.Report, c, status)
	m.crashes, m.session, m.distrust = w.Crashes, w.debugged, w.Builder.Distrust
	m.findings = findingsReader{findings: w.Findings, operator: w.Name}
	explain := func() string { return "its supervisor was killed" }
	if t.link != nil {
		m.pod = t.link.pod.Name
		explain = func() string { return t.link.containerEnd(m.life, w.Kube, status) }
	}
	events, err := t.client.Events(m.life)
	if err != nil {
		m.end()
		return err
	}
	w.monitor = m
	m.tasks.Go(func() { m.follow(events, explain) })
	if m.session != nil {
		m.tasks.Go(m.followDebugger)
	}
	m.crashes.follow(m.catchUp)
	err = w.Tap.Attach(m.life, tap.Source{
		Client: m.client, Kube: w.Kube, OffByChoice: t.tapOffByChoice,
		Ready: func() bool { return m.current().State == api.Running },
		User:  func() string { return m.expected().user },
		Role: func() tap.Role {
			health := m.current()
			return tap.Role{Controllers: health.ReadyBy == "log", Webhooks: health.Webhooks}
		},
		Metrics: func(ctx context.Context) ([]byte, error) {
			if metrics := m.expected().metrics; metrics != nil {
				return metrics(ctx)
			}
			return nil, tap.ErrNoMetrics
		},
	})
	if err != nil {
		w.unwatch()
		w.Report.Health(Health{State: api.Stopped})
	}
	return err
}

// unwatch stops the monitor, and waits for its goroutines.
func (w *watcher) unwatch() {
	if w.monitor != nil {
		w.monitor.end()
		w.monitor.tasks.Wait()
		w.monitor = nil
	}
}

func (w *watcher) follows(client *supervisor.Client) bool {
	return w.monitor != nil && w.monitor.client == client
}

// hasProblem reports whether the operator has crashed, has failed to become ready or is paused at a panic.
func (w *watcher) hasProblem() bool { return w.monitor != nil && w.monitor.current().Err != nil }

// shutDownGracefully stops the running operator with its pod's full grace period, if a restart or another version
// was asked for. A reload after a save does not wait for a clean shutdown.
func (w *watcher) shutDownGracefully(ctx context.Context, spec *Spec, restart RestartPolicy) {
	if w.monitor == nil {
		return
	}
	if running := w.monitor.expected(); restart.Always || running.version != spec.Version {
		// Ignore the error: the stop that follows would fail in the same way, and is reported.
		_ = w.monitor.client.Stop(ctx, wire.Stop{Next: wire.Spec{Build: running.build}, Grace: running.grace})
	}
	w.collectFindings(ctx)
}

// collectFindings stops an instrumented operator, and waits for its last races and its coverage. They would be lost
// if its supervisor were no longer watched by then.
func (w *watcher) collectFindings(ctx context.Context) {
	m := w.monitor
	if m == nil {
		return
	}
	m.mu.Lock()
	collecting, build := m.findings.into != nil && !m.lost, m.checks.build
	m.mu.Unlock()
	if collecting {
		// After an error the counters are reported as lost.
		_ = m.client.Stop(ctx, wire.Stop{Next: wire.Spec{Build: build}})
		_ = m.catchUp(ctx)
	}
}
