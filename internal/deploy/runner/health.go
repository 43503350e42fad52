package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
)

// Health is what is known of the operator.
type Health struct {
	State api.OperatorState
	// Build is the sum of its binary.
	Build string
	// Patched is set if that binary is a patched one. PatchDied is set once it has died of a runtime fault, which is no
	// crash unless the stock binary dies too.
	Patched, PatchDied bool
	// Run counts the starts under one supervisor.
	Run int
	// Pod is empty on the host, and PID is 0 in a pod.
	Pod string
	PID int
	// ReadyBy is the evidence for Running: "log", "probe" or "process".
	ReadyBy string
	// Err says why the operator is unready, has crashed or is paused at a panic.
	Err *OperatorError
	// Debug is set in debug mode.
	Debug *debug.State
	// Webhooks is whether the operator serves any.
	Webhooks bool
}

// OperatorError says that the right build was started, but is not working.
type OperatorError struct {
	Reason string
	// Output is the end of what the operator wrote.
	Output []string
}

func (e *OperatorError) Error() string { return e.Reason }

// About returns the error with a reason that names its operator.
func (e *OperatorError) About(operator string) *OperatorError {
	return &OperatorError{Reason: config.About(operator, e.Reason), Output: e.Output}
}

// LogLine is a line of the operator's output.
type LogLine struct {
	Time time.Time
	Text string
	// Earlier marks a line written before the loop was listening.
	Earlier bool
}

// keptCrashes bounds a CrashLog, since an operator in a crash loop adds to it for ever.
const keptCrashes = 200

// Crash is an exit of the operator that devloop did not ask for, other than one exit with status 0 during its start.
type Crash struct {
	// Time is when the loop learnt of the crash, by this machine's clock.
	Time   time.Time
	Reason string
	// Output is the operator's stack, or else its last lines.
	Output []string
}

// CrashLog lists one operator's crashes across pods, modes and Runners. It is safe for concurrent use. The zero
// value is empty.
type CrashLog struct {
	mu      sync.Mutex
	crashes []Crash
	// catchUp returns once the crashes of the present supervisor have been added. It may be nil.
	catchUp func(context.Context) error
}

// List returns the crashes up to the moment of the call, oldest first.
func (l *CrashLog) List(ctx context.Context) ([]Crash, error) {
	l.mu.Lock()
	catchUp := l.catchUp
	l.mu.Unlock()
	var err error
	if catchUp != nil {
		err = catchUp(ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.crashes), err
}

func (l *CrashLog) add(err *OperatorError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.crashes = append(l.crashes[max(0, len(l.crashes)+1-keptCrashes):], Crash{Time: time.Now(), Reason: err.Reason, Output: err.Output})
}

func (l *CrashLog) follow(catchUp func(context.Context) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp = catchUp
}

// CrashLogs holds a CrashLog for each operator that has run. It is safe for concurrent use. The zero value is empty.
type CrashLogs struct{ byName sync.Map }

// Of returns the log of the named operator.
func (l *CrashLogs) Of(operator string) *CrashLog {
	log, _ := l.byName.LoadOrStore(operator, &CrashLog{})
	return log.(*CrashLog)
}

// List returns the crashes of all operators up to the moment of the call, oldest first.
func (l *CrashLogs) List(ctx context.Context) (all []Crash, err error) {
	for name, log := range l.byName.Range {
		crashes, listErr := log.(*CrashLog).List(ctx)
		for _, crash := range crashes {
			crash.Reason = config.About(name.(string), crash.Reason)
			all = append(all, crash)
		}
		err = errors.Join(err, listErr)
	}
	slices.SortStableFunc(all, func(a, b Crash) int { return a.Time.Compare(b.Time) })
	return all, err
}
