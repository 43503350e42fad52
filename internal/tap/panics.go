package tap

import (
	"cmp"
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/logline"
)

const (
	// panicsTimeout limits a call of Panics.
	panicsTimeout = 10 * time.Second
	keptPanics    = 500
	// traceLines is how many lines after a panic's own may be its stack trace.
	traceLines = 100
)

// Panic is a panic that did not end the operator, because a library recovered from it.
type Panic struct {
	// Time is when the Tap found it.
	Time time.Time
	// Operator is the name of the one that panicked. Only a Set fills it in.
	Operator string
	// Message is the panic's value.
	Message string
	// Namespace is that of the reconciled object, if the log names one.
	Namespace string
	// Stack is empty where the log has none.
	Stack string
}

func (p Panic) String() string {
	return strings.TrimSpace("the operator panicked: " + p.Message + "\n" + p.Stack)
}

// PanicMark is a position in the series of all panics. Zero is before the first.
type PanicMark int

// Panics returns the recovered panics after a mark, up to the moment of the call, and the mark of
// that moment. It leaves out those that a failpoint caused. It needs neither the tap nor metrics,
// and if the operator is paused or unreachable it returns the panics that are already known.
func (t *Tap) Panics(ctx context.Context, after PanicMark) ([]Panic, PanicMark) {
	ctx, cancel := context.WithTimeout(ctx, panicsTimeout)
	defer cancel()
	if v, err := t.snapshot(ctx); err == nil && v.connection.Ready() {
		t.countPanics(ctx, v)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.panics.after(after)
}

// countPanics adds the panics that the metrics count but the log does not show.
func (t *Tap) countPanics(ctx context.Context, v snapshot) {
	load, err := t.scrape(ctx, v)
	if err != nil {
		return
	}
	// Wait for the log to catch up: a panic is counted just before it is logged, and only the log has its stack.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, logDelay, true, func(context.Context) (bool, error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		return v.process.panics.known >= load.panics, nil
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	unlogged := Panic{Message: "controller-runtime's metrics count a recovered panic, which is not in the log"}
	t.panics.add(v.process.panics.upTo(load.panics, unlogged)...)
}

// loggedPanic is a Panic with the lines that followed it in the log.
type loggedPanic struct {
	Panic
	following []string
}

// panicList holds the latest panics of all processes.
type panicList struct {
	dropped int
	kept    []*loggedPanic
}

func (l *panicList) add(panics ...*loggedPanic) {
	l.kept = append(l.kept, panics...)
	surplus := max(0, len(l.kept)-keptPanics)
	l.dropped, l.kept = l.dropped+surplus, l.kept[surplus:]
}

func (l *panicList) after(mark PanicMark) (panics []Panic, now PanicMark) {
	for _, logged := range l.kept[min(max(0, int(mark)-l.dropped), len(l.kept)):] {
		p := logged.Panic
		p.Stack = strings.TrimSpace(cmp.Or(p.Stack, logline.LeadingTrace(logged.following)))
		panics = append(panics, p)
	}
	return panics, PanicMark(l.dropped + len(l.kept))
}

// panicTally finds the panics of one process. A panic can show in apimachinery's log line, in the
// reconcile's error and in a counter, or in any one of them, so the highest of those counts is taken.
type panicTally struct {
	observed, failed int
	// known is the highest count so far.
	known int
	// injected is set once a failpoint has been told to panic.
	injected bool
	// latest is the last panic found. The next lines of the log are added to it, as they may be its stack trace.
	latest *loggedPanic
}

// read returns the panic that a line of the log reports, unless it is known already.
func (t *panicTally) read(line string) []*loggedPanic {
	if t.latest != nil && len(t.latest.following) < traceLines {
		t.latest.following = append(t.latest.following, line)
	}
	logged, ok := logline.ParsePanic(line)
	if !ok {
		return nil
	}
	p := Panic{Message: logged.Value, Namespace: logged.Namespace, Stack: logged.Stack}
	switch logged.Source {
	case logline.FromAPIMachinery:
		t.observed++
		return t.upTo(t.observed, p)
	case logline.FromReconciler:
		t.failed++
		return t.upTo(t.failed, p)
	}
	return t.note(p)
}

// upTo returns p if count is higher than the number of known panics.
func (t *panicTally) upTo(count int, p Panic) []*loggedPanic {
	if count <= t.known {
		return nil
	}
	t.known = count
	return t.note(p)
}

// note returns p, unless a failpoint caused it.
func (t *panicTally) note(p Panic) []*loggedPanic {
	if t.injected && strings.HasPrefix(p.Message, "failpoint ") {
		return nil
	}
	p.Time = time.Now()
	t.latest = &loggedPanic{Panic: p}
	return []*loggedPanic{t.latest}
}
