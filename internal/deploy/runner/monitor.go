package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// outputLines is how much of a failing operator's output is shown.
	outputLines = 25
	// startTimeout is how long a supervisor may take to start the build that it was asked for.
	startTimeout = 30 * time.Second
	// setupPeriod is how long after its start an operator that seems ready may still exit on purpose.
	setupPeriod = 15 * time.Second
)

// monitor follows the operator under one supervisor, through its restarts.
type monitor struct {
	client  *supervisor.Client
	report  Reporter
	crashes *CrashLog
	// distrust stops patches of the binary with that sum.
	distrust func(base string)
	// session is nil outside debug mode.
	session *debug.Session
	// pod is empty on the host.
	pod string
	// watcher.unwatch ends life and waits for tasks.
	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
	// first is the supervisor's status when the monitor started. Events up to first.Seq are replayed history, and do
	// not change the reported health.
	first wire.Status

	mu     sync.Mutex
	checks checks
	debug  *debug.State
	status wire.Status
	// seen is the sequence number of the latest event. await does not answer before seen reaches awaited.
	seen, awaited uint64
	startup       logline.Startup
	findings      findingsReader
	output        []string
	// readyBy is set once the current run is ready, and problem once it has failed. crash is the last crash, which is
	// remembered while the same build restarts.
	readyBy        string
	problem, crash *OperatorError
	stopChecking   context.CancelFunc
	// readyAt is when readyBy was last set, and readyByLog is whether that was to "log".
	readyAt    time.Time
	readyByLog bool
	// fault is set until the stock binary has shown whether the patch is to blame.
	fault *patchFault
	// began is when the current run started, by the supervisor's clock. exits counts the exits since devloop last
	// stopped the operator.
	began time.Time
	exits int
	// restarting is set from an exit that mayRestart allows until the next run has lasted for processGrace, or has ended.
	restarting bool
	// advisedRun is the last run of which noticeAdvice has reported a line.
	advisedRun int
	// lost is set when the connection has broken. explained is set once the crash that caused this, if any, is in the CrashLog.
	lost, explained bool
	// killed describes that crash, if there was one.
	killed  string
	last    Health
	changed chan struct{}
}

func newMonitor(ctx context.Context, client *supervisor.Client, report Reporter, c checks, first wire.Status) *monitor {
	m := &monitor{client: client, report: report, checks: c, first: first, awaited: first.Seq, stopChecking: func() {}, changed: make(chan struct{})}
	m.life, m.end = context.WithCancel(ctx)
	return m
}

// expect sets the checks, and makes await ignore everything before now, the supervisor's current status.
func (m *monitor) expect(c checks, now wire.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	again := m.checks.key != c.key && m.status.Run == now.Run && m.status.State == wire.Running
	m.checks, m.awaited = c, now.Seq
	if again {
		m.restartChecks()
	}
}

func (m *monitor) expected() checks {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.checks
}

// follow observes events until they end. If the connection broke, it calls explain, which returns why the operator
// was killed together with its supervisor, or "" if that was not a crash.
func (m *monitor) follow(events iter.Seq[wire.Event], explain func() string) {
	for e := range events {
		m.observe(e)
	}
	if m.life.Err() != nil {
		return
	}
	m.update(func() { m.lost = true })
	reason := explain()
	m.update(func() {
		m.explained = true
		if reason != "" {
			m.killed = "the operator was killed (" + reason + ")"
			m.crashes.add(&OperatorError{Reason: m.killed, Output: lastOutput(m.output)})
			m.report.Notice(m.killed)
		}
	})
	if m.life.Err() == nil {
		m.report.Lost()
	}
}

// observe handles one event. It ignores the events of runs before the one that was current when the monitor started.
func (m *monitor) observe(e wire.Event) {
	counts := e.Run >= m.first.Run
	if counts && e.Status == nil && e.Coverage == nil {
		m.report.Log(LogLine{Time: e.Time, Text: e.Line, Earlier: e.Seq <= m.first.Seq && time.Since(e.Time) > 5*time.Second})
	}
	m.update(func() {
		m.seen = e.Seq
		if counts {
			m.findings.observe(e, m.first.Supervisor)
		}
		switch {
		case !counts, e.Coverage != nil:
		case e.Status == nil:
			m.startup.Read(e.Line)
			m.output = append(m.output[max(0, len(m.output)-8*outputLines):], e.Line)
			m.noticeAdvice(e.Line)
		default:
			m.observeStatus(*e.Status, e.Time)
		}
	})
}

func (m *monitor) observeStatus(status wire.Status, at time.Time) {
	if status.State != wire.Exited && status.Run != m.status.Run {
		m.startup, m.output, m.began = logline.Startup{}, nil, at
	}
	if status.Build != m.status.Build {
		m.crash = nil
	}
	switch status.State {
	case wire.Running:
	case wire.Exited:
		m.restarting = m.mayRestart(status, at)
		m.exits++
		m.noteFault(status, at)
	default:
		m.restarting, m.exits = false, 0
	}
	m.status, m.debug = status, nil
	m.restartChecks()
	if m.hasCrashed() {
		m.crashes.add(m.crash)
	}
	if status.State == wire.Exited && m.restarting {
		m.report.Notice("the operator ended (" + status.Exit + ") while it started, so it is started again; another exit is a failure")
	}
}

// cleanExit is wire.Status.Exit for an operator that has exited with status 0.
const cleanExit = "exit status 0"

// mayRestart reports whether an exit may be one by which an operator starts again with what it has just set up, such
// as a certificate or a CRD. That exit is its first, is no panic, and comes before it is ready. With status 0, it may
// also come just after.
func (m *monitor) mayRestart(exit wire.Status, at time.Time) bool {
	starting := m.readyBy == "" && m.problem == nil
	if exit.Exit == cleanExit {
		starting = starting || at.Sub(m.began) < setupPeriod
	} else if m.seen <= m.first.Seq && exit.Run > 1 {
		// The operator may have been failing for long before the monitor started.
		return false
	}
	return m.exits == 0 && strings.HasPrefix(exit.Exit, "exit status ") && starting && !slices.ContainsFunc(m.output, logline.StartsCrash)
}

// hasCrashed reports whether the current run has ended in a crash. An exit with an error is one even if mayRestart
// allows it, so that it fails a scenario that is running.
func (m *monitor) hasCrashed() bool {
	return m.status.State == wire.Exited && !m.patchDied() && (!m.restarting || m.status.Exit != cleanExit)
}

// restartChecks forgets whether the current run is ready, and checks again.
func (m *monitor) restartChecks() {
	m.stopChecking()
	m.readyBy, m.problem = "", nil
	switch {
	case m.hasCrashed():
		m.problem = &OperatorError{Reason: "the operator crashed (" + m.status.Exit + ")" + m.advice(), Output: lastOutput(m.output)}
		m.crash = m.problem
	case m.status.State == wire.Running:
		var ctx context.Context
		ctx, m.stopChecking = context.WithCancel(m.life)
		m.tasks.Go(func() { m.checkReadiness(ctx) })
		if fault := m.fault; fault != nil && m.status.Origin == (wire.Origin{Source: fault.Source}) {
			m.tasks.Go(func() { m.blamePatch(ctx, fault) })
		}
	}
}

// advice returns a hint to append to a failure, if the output shows that the operator expects to run in a pod.
func (m *monitor) advice() string {
	for _, line := range slices.Backward(m.output) {
		if advice := m.adviceOn(line); advice != "" {
			return "; " + advice
		}
	}
	return ""
}

func (m *monitor) adviceOn(line string) string {
	if m.checks.advise == nil {
		return ""
	}
	return m.checks.advise(line)
}

// noticeAdvice reports the first line of a ready operator that shows that it expects to run in a pod. Such an
// operator only logs the error, so no failure carries the advice.
func (m *monitor) noticeAdvice(lines ...string) {
	for _, line := range lines {
		if m.readyBy == "" || m.advisedRun == m.status.Run {
			return
		}
		if advice := m.adviceOn(line); advice != "" {
			m.advisedRun = m.status.Run
			m.report.NoticeOnce("the operator logs an error: " + advice)
		}
	}
}

// lastOutput returns the last lines of the output or, after a panic, the first lines of that, which say the most.
func lastOutput(lines []string) []string {
	from := slices.IndexFunc(lines, logline.StartsCrash)
	if from < 0 {
		from = max(0, len(lines)-outputLines)
	} else {
		// The cause is often an error that was logged and then ignored.
		from = max(0, from-2)
	}
	return slices.Clone(lines[from:min(len(lines), from+outputLines)])
}

func panicError(state *debug.State) *OperatorError {
	return &OperatorError{Reason: fmt.Sprintf("the operator is paused at a panic: %s (%s:%d)", state.Panic, state.File, state.Line)}
}

// update calls change under the lock, reports the health if it has changed, and wakes all waiters.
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
	h := Health{State: api.Starting, Build: m.status.Build, Run: m.status.Run, Pod: m.pod, Debug: m.debug, Webhooks: m.checks.webhooks != nil}
	h.Patched, h.PatchDied = m.status.Base != "", m.patchDied()
	if m.pod == "" {
		h.PID = m.status.PID
	}
	if m.pod == "" && m.debug != nil {
		h.PID = m.debug.PID
	}
	switch {
	case m.lost:
		return Health{State: api.Stopped}
	case m.seen < m.first.Seq:
		return Health{State: api.Starting, Pod: m.pod}
	case m.debug != nil && m.debug.Waiting:
		h.State = api.Waiting
	case m.debug != nil && m.debug.Paused:
		h.State = api.Paused
		if m.debug.Panic != "" {
			h.Err = panicError(m.debug)
		}
	case m.readyBy != "":
		h.State, h.ReadyBy = api.Running, m.readyBy
	case m.problem != nil && m.status.State == wire.Running:
		h.State, h.Err = api.Unready, m.problem
	case m.crash != nil:
		h.State, h.Err = api.Crashed, m.crash
	}
	return h
}

// current returns the operator's health. Its State is Stopped only once the connection has broken.
func (m *monitor) current() Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health()
}

func (m *monitor) lastReady() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.readyAt
}

func (m *monitor) crashed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State == wire.Exited
}

// await waits until the expected build is ready or paused, or returns why it is not. It considers only runs that
// were current at the last watch, or are later. Once the build runs, the readiness checks limit the wait.
func (m *monitor) await(ctx context.Context) error {
	var endStage func()
	tooLate := time.After(startTimeout)
	for overdue := false; ; {
		m.mu.Lock()
		health, changed, status := m.health(), m.changed, m.status
		lost, explained, killed := m.lost, m.explained, m.killed
		started := m.seen >= m.awaited && status.Build == m.checks.build && (status.State == wire.Running || status.State == wire.Exited)
		// A crash of an earlier run says nothing about this one, and the next run decides if the operator may restart.
		current := started && (health.State != api.Crashed || m.problem != nil && !m.restarting)
		m.mu.Unlock()
		switch {
		case explained:
			return errors.New(cmp.Or(killed, "lost the connection to the operator's supervisor"))
		case lost:
			// The kubelet takes a moment to say why a container has ended.
		case started && health.PatchDied:
			return ErrPatchFailed
		case current && health.Err != nil:
			return health.Err
		case current && health.State != api.Starting:
			return nil
		case overdue && !started:
			return fmt.Errorf("the operator's supervisor has not started the new build within %s; it is %s", startTimeout, cmp.Or(status.State, "silent"))
		}
		if endStage == nil {
			endStage = m.report.Stage("ready")
			defer endStage()
		}
		select {
		case <-changed:
		case <-tooLate:
			overdue = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp returns once every crash up to now is in the CrashLog, and every race in the Findings. After an exit that mayRestart
// allows, it waits to see whether the operator exits again.
func (m *monitor) catchUp(ctx context.Context) error {
	if m.life.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apply.SettleTimeout)
	defer cancel()
	// If the supervisor does not answer, its event stream has broken too or soon will, which sets explained.
	now, statusErr := m.client.Status(ctx)
	for {
		m.mu.Lock()
		changed := m.changed
		done := m.explained || statusErr == nil && !m.lost && now.Supervisor == m.first.Supervisor && m.seen >= now.Seq &&
			!m.restarting && !m.findings.races.InReport()
		m.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-m.life.Done():
			return nil
		case <-ctx.Done():
			return fmt.Errorf("cannot tell whether the operator has crashed: %w", cmp.Or(statusErr, ctx.Err()))
		}
	}
}
