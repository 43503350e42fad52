package runner

import (
	"context"
	"net"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// This file has the parts of the watcher and the monitor that deal with the editors' session.

// EditorRequests is debug.Owner for any operator, by its name.
type EditorRequests interface {
	RestartForEditor(ctx context.Context, operator string) error
	Continued(ctx context.Context, operator string)
}

// Say shows a text in the consoles of the editors that debug the operator.
func (r *Runner) Say(text string) {
	if r.watcher.session != nil {
		r.watcher.session.Say(text)
	}
}

// openSession makes sure that editors can attach, if the spec is in debug mode.
func (w *watcher) openSession(spec *Spec) error {
	if spec.Settings.Mode != config.ModeDebug {
		w.debugged = nil
		return nil
	}
	if address := spec.Settings.Debug.Address(); w.session == nil || address != w.sessionAddress {
		session, err := debug.Listen(address, debug.Owner{
			Restart:   func(ctx context.Context) error { return w.Editors.RestartForEditor(ctx, w.Name) },
			Continued: func(ctx context.Context) { w.Editors.Continued(ctx, w.Name) },
			Notice:    w.Report.Notice,
		})
		if err != nil {
			return err
		}
		w.closeSession()
		w.session, w.sessionAddress = session, address
	}
	w.debugged = w.session
	return nil
}

// settleSession is called with the result of Run. After a failure, the editors get back whatever process is left.
func (w *watcher) settleSession(err error) {
	if err != nil && w.session != nil {
		w.session.FollowAgain()
	} else if w.debugged == nil {
		w.closeSession()
	}
}

func (w *watcher) closeSession() {
	if w.session != nil {
		w.session.Close()
	}
	w.session, w.debugged = nil, nil
}

// debug has the session follow the Delves that dial leads to. It does nothing outside debug mode.
func (w *watcher) debug(spec *Spec, dial func(context.Context) (net.Conn, error)) {
	if w.debugged != nil {
		w.debugged.Follow(debug.Debuggee{Dial: dial, Wait: spec.WaitForDebugger, Sources: spec.Files})
	}
}

// blocksRestart reports whether the operator must be left as it is, because it is paused in the debugger. Otherwise the
// editors are taken off its process, which the caller is to replace.
func (w *watcher) blocksRestart(restart RestartPolicy) bool {
	if w.session == nil {
		return false
	}
	blocks := !w.session.Yield(restart.Interrupt)
	if w.monitor != nil && w.monitor.session != nil {
		// The loop decides from the status when to try again, so that must not lag behind.
		w.monitor.readDebugger()
	}
	return blocks
}

func (m *monitor) followDebugger() {
	for sleep.For(m.life, 20*time.Millisecond) == nil {
		m.readDebugger()
	}
}

func (m *monitor) readDebugger() {
	// Read the state under the lock, or that of a run that has ended could be mistaken for the next run's.
	m.update(func() {
		before := m.debug
		m.debug = nil
		if state, ok := m.session.State(); ok && m.status.State == wire.Running {
			m.debug = &state
		}
		// Delve pauses a program that panics, so its process does not end.
		if m.debug != nil && m.debug.Panic != "" && (before == nil || before.Panic == "") {
			m.crashes.add(panicError(m.debug))
		}
	})
}
