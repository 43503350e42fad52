// Package tui is the terminal screen of `devloop up`: a view of a loop's events, with keys that
// steer the loop, run scenarios and browse the cluster.
//
// Only Bubble Tea's event loop touches the model. Whatever blocks runs as a command, whose panic
// Bubble Tea survives long enough to restore the terminal, and hands back an update.
package tui

import (
	"context"
	"errors"
	"io"
	"iter"
	"os/exec"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/devloop-k8s/devloop/internal/browse"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// Backend is what the keys act on. Its methods may be called concurrently.
type Backend interface {
	Sync(ctx context.Context, r loop.Request) (loop.Status, error)
	Pause(ctx context.Context, on bool) error

	// Scenarios lists them all, and the IDs of those that have failed and not passed since.
	Scenarios(ctx context.Context) (all []scenario.Scenario, failed []string, err error)
	Run(ctx context.Context, ids []string, debug bool, tell func(scenario.Event)) (scenario.Report, error)
	// WatchScenarios calls edited after each save of their code, until ctx ends.
	WatchScenarios(ctx context.Context, edited func()) error
	// Evidence reads the evidence in a folder, and LastFailure finds a scenario's latest such folder.
	Evidence(dir string) ([]keep.Section, error)
	LastFailure(s scenario.Scenario) (dir string)
	// Timeline is the operator's writes in a scenario's namespace, or empty once the loop has forgotten them.
	Timeline(namespace string) string

	// Resources lists the operator's custom resources, and Namespace all that a namespace holds.
	Resources(ctx context.Context) (browse.Listing, error)
	Namespace(ctx context.Context, name string) (browse.Listing, error)
	Describe(ctx context.Context, o browse.Object) ([]keep.Section, error)
	Shell(namespace string) (*exec.Cmd, error)
	DeleteKept(ctx context.Context, namespace string) error
}

// Options are a screen's surroundings.
type Options struct {
	// In and Out are the terminal, which Env describes.
	In  io.Reader
	Out io.Writer
	Env []string

	Events  iter.Seq[loop.Event]
	Backend Backend
	// Attached says that the loop outlives the screen.
	Attached bool
}

// Ending is how things stood when the screen closed.
type Ending struct {
	// LoopEnded says that the events ended before the user left.
	LoopEnded bool
	Status    loop.Status
}

// Run shows the screen until the user quits, the events end or ctx does. It returns with the
// terminal restored and its scenarios stopped. The caller must then end the events.
func Run(ctx context.Context, o Options) (Ending, error) {
	life, stop := context.WithCancel(ctx)
	m := newModel(life, o)
	program := tea.NewProgram(m, tea.WithInput(o.In), tea.WithOutput(o.Out), tea.WithEnvironment(o.Env), tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	stop()
	m.scenarios.awaitRun()
	if errors.Is(err, tea.ErrProgramPanic) {
		err = errors.New("the screen crashed, which is a bug in devloop; `devloop up --plain` does without it")
	}
	return Ending{LoopEnded: m.loopEnded, Status: m.status}, err
}

// update is a message that changes the model.
type update func() tea.Cmd

// batch is the updates that were posted within one frame.
type batch []update

const (
	inboxSize = 512
	// A batch closes at either bound, so that a flood costs a few frames a second and keys get their turn.
	batchTime = 40 * time.Millisecond
	batchSize = 2000
)

// post queues an update from a stream. It waits while the screen is behind.
func (m *model) post(u update) bool {
	select {
	case m.inbox <- u:
		return true
	case <-m.ctx.Done():
		return false
	}
}

// collect is the command that waits for the next batch.
func (m *model) collect() tea.Msg {
	var updates batch
	var due <-chan time.Time
	for len(updates) < batchSize {
		select {
		case u := <-m.inbox:
			if updates = append(updates, u); due == nil {
				due = time.After(batchTime)
			}
		case <-due:
			return updates
		case <-m.ctx.Done():
			return nil
		}
	}
	return updates
}

// follow is the command that reads the loop's events. Log lines are parsed here, off the event loop.
func (m *model) follow() tea.Msg {
	for e := range m.Events {
		var u update
		if e.Type == loop.EventLog {
			line := parseLine(e.Time, e.Text)
			u = func() tea.Cmd { m.logs.add(line); return nil }
		} else {
			u = func() tea.Cmd { return m.observe(e) }
		}
		if !m.post(u) {
			return nil
		}
	}
	m.post(func() tea.Cmd { m.loopEnded = true; return tea.Quit })
	return nil
}

// background runs work off the event loop, and then the update that it returns.
func background(work func() update) tea.Cmd { return func() tea.Msg { return work() } }

func after(d time.Duration, u update) tea.Cmd {
	return tea.Tick(d, func(time.Time) tea.Msg { return u })
}
