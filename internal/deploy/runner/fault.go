package runner

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// This file has the part of the monitor that tells a bad patch from a crash of the user's code.

// The patch is blamed for a fault once the stock binary has run for blameMargin longer than the patched one did. Of the
// patched one's time, at most maxBlameWait counts.
const (
	blameMargin  = 5 * time.Second
	maxBlameWait = 30 * time.Second
)

// patchFault is the death of a patched process by a runtime fault.
type patchFault struct {
	wire.Status
	lasted time.Duration
}

// isRuntimeFault reports whether a process has ended in a way that a bad patch can cause, given its wire.Status.Exit and
// its last output. Go's runtime exits with status 2 after a panic or a fatal error, but so does package flag. The
// output may lack the first line of a long trace.
func isRuntimeFault(exit string, output []string) bool {
	inTrace := func(line string) bool { return logline.StartsCrash(line) || strings.HasPrefix(line, "goroutine ") }
	return !strings.HasPrefix(exit, "exit status ") || exit == "exit status 2" && slices.ContainsFunc(output, inTrace)
}

// noteFault takes the status of a run that has ended at the given time.
func (m *monitor) noteFault(exit wire.Status, at time.Time) {
	switch {
	// With no expected build, the monitor follows what an earlier loop left, and there is no stock binary to run.
	case exit.Base != "" && m.checks.build != "" && isRuntimeFault(exit.Exit, m.output):
		m.fault, m.restarting = &patchFault{exit, at.Sub(m.began)}, false
	case exit.Base == "":
		m.fault = nil
	}
}

// patchDied reports whether the current build is a patched one that has died of a runtime fault. That stays true if the
// supervisor starts it again.
func (m *monitor) patchDied() bool { return m.fault != nil && m.fault.Build == m.status.Build }

// blamePatch waits to see whether the current run, of the stock binary, outlasts the patched one. ctx ends when the run does.
func (m *monitor) blamePatch(ctx context.Context, fault *patchFault) {
	if sleep.For(ctx, min(fault.lasted, maxBlameWait)+blameMargin) != nil {
		return
	}
	m.update(func() { m.fault = nil })
	m.distrust(fault.Base)
	m.report.Notice("the patched build crashed (" + fault.Exit + "), but the stock linker's build of the same code has not; " +
		"`devloop logs` has the crash, and `build: {shortcuts: false}` turns patches off")
}
