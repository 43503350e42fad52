package deploy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/golog"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// outputLines is how much of a failing operator's output is shown.
const outputLines = 25

// monitor follows the operator under one supervisor, through its restarts.
type monitor struct {
	client *supervisor.Client
	report Reporter
	tap    *tap.Tap
	// pod is empty on the host.
	pod string
	// life ends, and tasks are waited for, in Deployer.unwatch.
	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup

	mu     sync.Mutex
	checks checks
	// debugFile is Delve's state file, or empty.
	debugFile string
	debug     *debug.State
	status    wire.Status
	// wanted is the first run that await may speak of.
	wanted int
	signs  signs
	output []string
	// The verdict on the current run: readyBy or fault. crash outlasts a restart of the same build.
	readyBy      string
	fault, crash *OperatorError
	stopChecking context.CancelFunc
	lost         bool
	last         Health
	changed      chan struct{}
}

// watch points the monitor at the run that client's supervisor has now.
func (d *Deployer) watch(ctx context.Context, client *supervisor.Client, c checks, debugFile string) error {
	// Not cancelled: an operator that has been started must not go unwatched.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	if m := d.monitor; m != nil && m.client == client && m.debugFile == debugFile && !m.broken() {
		m.mu.Lock()
		defer m.mu.Unlock()
		again := m.checks.key != c.key && m.status.Run == status.Run
		m.checks, m.wanted = c, status.Run
		if again {
			m.judge()
		}
		return nil
	}
	d.unwatch()
	m := &monitor{client: client, report: d.Report, tap: d.Tap, checks: c, debugFile: debugFile, wanted: status.Run, stopChecking: func() {}, changed: make(chan struct{})}
	if d.link != nil && client == d.link.Client {
		m.pod = d.link.name
	}
	m.life, m.end = context.WithCancel(d.life)
	events, err := client.Events(m.life)
	if err == nil {
		err = d.attachTap(m)
	}
	if err != nil {
		m.end()
		return err
	}
	d.monitor = m
	m.tasks.Go(func() {
		for e := range events {
			m.observe(e, status)
		}
		if m.life.Err() == nil {
			m.update(func() { m.lost = true })
			m.report.Lost()
		}
	})
	if debugFile != "" {
		m.tasks.Go(m.followDebugger)
	}
	return nil
}

func (d *Deployer) unwatch() {
	if d.monitor != nil {
		d.monitor.end()
		d.monitor.tasks.Wait()
		d.monitor = nil
	}
}

// observe takes one event. Those up to first are history, of which only first's own run counts.
func (m *monitor) observe(e wire.Event, first wire.Status) {
	if e.Status == nil && e.Run >= first.Run {
		m.report.Log(LogLine{Time: e.Time, Text: e.Line, Earlier: e.Seq <= first.Seq && time.Since(e.Time) > 5*time.Second})
		m.tap.Log(e.Time, e.Line)
		m.mu.Lock()
		m.signs.read(e.Line)
		m.output = append(m.output[max(0, len(m.output)-8*outputLines):], e.Line)
		m.mu.Unlock()
	}
	if e.Status == nil || e.Run < first.Run {
		return
	}
	m.update(func() {
		if e.Status.State != wire.Exited && e.Run != m.status.Run {
			m.signs, m.output = signs{}, nil
			m.tap.Started(e.Status.Build)
		}
		if e.Status.Build != m.status.Build {
			m.crash = nil
		}
		m.status, m.debug = *e.Status, nil
		m.judge()
	})
}

// judge starts afresh on whether the current run is ready.
func (m *monitor) judge() {
	m.stopChecking()
	m.readyBy, m.fault = "", nil
	switch m.status.State {
	case wire.Exited:
		m.fault = &OperatorError{Reason: "the operator crashed (" + m.status.Exit + ")" + m.advice(), Output: lastOutput(m.output)}
		m.crash = m.fault
	case wire.Running:
		var ctx context.Context
		ctx, m.stopChecking = context.WithCancel(m.life)
		m.tasks.Go(func() { m.checkReadiness(ctx) })
	}
}

// advice gives the next step for the ways in which an operator depends on being in a pod.
func (m *monitor) advice() string {
	switch output := strings.Join(m.output, "\n"); {
	case m.pod != "":
	case strings.Contains(output, "in-cluster configuration") || strings.Contains(output, "inClusterConfig"):
		return "; it looks for a pod's credentials, so pass it a kubeconfig in " + config.FileName + ", like operator: {host: {args: [--kubeconfig=$(KUBECONFIG)]}}"
	case strings.Contains(output, "leader election namespace"):
		return "; turn its leader election off, or give that a namespace, with operator.host in " + config.FileName
	case strings.Contains(output, "address already in use"):
		return "; a port that it binds is taken on this machine, so free it, or pass another with operator.host in " + config.FileName
	}
	return ""
}

// lastOutput is the end of the output, or the start of a panic, whose end says little.
func lastOutput(lines []string) []string {
	from := slices.IndexFunc(lines, golog.StartsCrash)
	if from < 0 {
		from = max(0, len(lines)-outputLines)
	} else {
		// The cause is often an error that was logged and then ignored.
		from = max(0, from-2)
	}
	return slices.Clone(lines[from:min(len(lines), from+outputLines)])
}

func (m *monitor) followDebugger() {
	for tick := time.Tick(50 * time.Millisecond); ; {
		select {
		case <-m.life.Done():
			return
		case <-tick:
		}
		// Read under the lock, or an ended run's state could be taken for the next one's.
		m.update(func() {
			m.debug = nil
			if state, ok := debug.ReadState(m.debugFile); ok && m.status.State == wire.Running {
				m.debug = &state
			}
		})
	}
}

// update makes a change, and tells of the health that results.
func (m *monitor) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if health := m.health(); !reflect.DeepEqual(health, m.last) {
		m.last = health
		m.report.Health(health)
	}
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *monitor) health() Health {
	h := Health{State: Starting, Build: m.status.Build, Run: m.status.Run, Pod: m.pod, Debug: m.debug, Webhooks: m.checks.webhooks != nil}
	if m.pod == "" {
		h.PID = m.status.PID
	}
	if m.debug != nil {
		h.PID = m.debug.PID
	}
	switch {
	case m.lost:
		return Health{State: Stopped}
	case m.debug != nil && m.debug.Waiting:
		h.State = Waiting
	case m.debug != nil && m.debug.Paused:
		if h.State = Paused; m.debug.Panic != "" {
			h.Fault = &OperatorError{Reason: fmt.Sprintf("the operator is paused at a panic: %s (%s:%d)", m.debug.Panic, m.debug.File, m.debug.Line)}
		}
	case m.readyBy != "":
		h.State, h.ReadyBy = Running, m.readyBy
	case m.fault != nil && m.status.State == wire.Running:
		h.State, h.Fault = Unready, m.fault
	case m.crash != nil:
		h.State, h.Fault = Crashed, m.crash
	}
	return h
}

func (m *monitor) troubled() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health().Fault != nil
}

func (m *monitor) broken() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lost
}

func (m *monitor) state() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health().State
}

func (m *monitor) crashed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State == wire.Exited
}

// debugging reports whether a restart would cost someone a stack or a session.
func (m *monitor) debugging() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.debug != nil && (len(m.debug.Clients) > 0 || m.debug.Paused && !m.debug.Waiting)
}

// await returns the verdict on the run that was current at the last watch, or on a later one.
func (m *monitor) await(ctx context.Context) error {
	for end := (func())(nil); ; {
		m.mu.Lock()
		health, changed, lost := m.health(), m.changed, m.lost
		current := m.status.Run >= m.wanted && (health.State != Crashed || m.fault != nil)
		m.mu.Unlock()
		switch {
		case lost:
			return errors.New("lost the connection to the operator's supervisor")
		case current && health.Fault != nil:
			return health.Fault
		case current && health.State != Starting:
			return nil
		}
		if end == nil {
			end = m.report.Stage("ready")
			defer end()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
