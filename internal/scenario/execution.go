package scenario

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/keep"
)

const (
	// tick is how often a process's deadlines and the loop's news of it are looked at.
	tick = 20 * time.Millisecond
	// libraryGrace lets the library fail a late test by itself, which spares the rest of its package.
	libraryGrace = 15 * time.Second
)

// execution is one process, with one scenario or those of a library package.
type execution struct {
	*run
	scenarios           []Scenario
	binary              string
	iteration, parallel int
	// inbox holds the loop's latest news of a library package. run.mu guards it.
	inbox []keep.Record

	log *transcript
	// records holds the namespaces by test, and granted the run's clock when each was given.
	records map[string]keep.Record
	granted map[string]time.Duration
	// ended is when each scenario was first seen to have ended, and done whether it has its result.
	ended map[string]time.Time
	done  map[string]bool
}

// scenario returns the one that a test or subtest belongs to.
func (e *execution) scenario(test string) (Scenario, bool) {
	top := topOf(test)
	if i := slices.IndexFunc(e.scenarios, func(s Scenario) bool { return s.Test == top || s.Test == test }); i >= 0 {
		return e.scenarios[i], true
	}
	return Scenario{}, false
}

// about emits an event for a test. Output from outside any test goes to the first scenario.
func (e *execution) about(test string, event Event) {
	s, ok := e.scenario(test)
	if !ok {
		s, test = e.scenarios[0], ""
	}
	event.Scenario, event.Name = s.ID, s.Name+strings.TrimPrefix(test, s.Test)
	e.emit(event)
}

func (e *execution) giveUp(status Status, reason string, casualty bool) {
	for _, s := range e.scenarios {
		result := resultOf(s, e.iteration, status, reason)
		result.casualty = casualty
		e.finish(result)
	}
}

func (e *execution) execute(ctx context.Context) {
	first := e.scenarios[0]
	e.log, e.records, e.granted = newTranscript(e.scenarios), map[string]keep.Record{}, map[string]time.Duration{}
	e.ended, e.done = map[string]time.Time{}, map[string]bool{}
	// The scenario's hold outlasts an interrupt, until its end has been told.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	var grant keep.Grant
	if first.Kind == Library {
		defer e.subscribe()()
	} else {
		outlast := context.AfterFunc(ctx, release)
		var err error
		grant, err = e.keeper.Begin(holding, keep.Begin{Run: e.id, Test: first.Test, Dir: first.Dir, Debugged: e.Debug})
		if outlast(); err != nil && ctx.Err() != nil {
			e.giveUp(NotRun, whyStopped(ctx), false)
			return
		} else if err != nil {
			e.giveUp(NotRun, "it got no namespace: "+strings.Join(strings.Fields(err.Error()), " "), true)
			return
		}
		e.note(keep.Record{ID: grant.ID, Test: first.Test, Namespace: grant.Namespace})
	}

	var end ending
	if p, err := startProcess(e.commandLine(), first.Dir, e.environment(first, grant)); err != nil {
		end.exit = "an error at its start: " + err.Error()
	} else {
		end = e.supervise(ctx, p)
	}
	e.concludeAll(ctx, end)
}

// subscribe has the loop's news of these tests put in the inbox, until cancel is called.
func (e *execution) subscribe() (cancel func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.executions = append(e.executions, e)
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.executions = slices.DeleteFunc(e.executions, func(other *execution) bool { return other == e })
	}
}

// collect empties the inbox, and reports whether any scenario of the run has a namespace or waits for one.
func (e *execution) collect() (busy bool) {
	e.mu.Lock()
	news, busy := e.inbox, e.busy
	e.inbox = nil
	e.mu.Unlock()
	for _, record := range news {
		e.note(record)
	}
	return busy
}

func (e *execution) note(record keep.Record) {
	if s, _ := e.scenario(record.Test); e.records[record.Test].ID != record.ID && !e.done[s.Test] {
		e.granted[record.Test] = e.clock.now()
		e.about(record.Test, Event{Type: EventRunning, Namespace: record.Namespace})
	}
	e.records[record.Test] = record
}

func (e *execution) debugState() string { return filepath.Join(e.folder, "debug.json") }

func (e *execution) commandLine() []string {
	first := e.scenarios[0]
	if first.Kind == Command {
		return slices.Concat(first.source.Command, first.source.Args)
	}
	// The binary's own timeout would count pauses, and end it without a word to the loop.
	args := []string{"-test.v=test2json", "-test.paniconexit0", "-test.timeout=0", "-test.run=" + runPattern(e.scenarios)}
	if first.Kind == Library {
		args = append(args, fmt.Sprint("-test.parallel=", e.parallel))
	}
	// A plain -test.v would turn the frames off.
	args = append(args, slices.DeleteFunc(slices.Clone(first.source.Args), func(arg string) bool { return arg == "-test.v" || strings.HasPrefix(arg, "-test.v=") })...)
	if !e.Debug {
		return append([]string{e.binary}, args...)
	}
	settings := e.Project.Operator.Debug
	return debug.Command(debug.Launch{
		Self: e.Self, Dlv: settings.Dlv, SkipGoVersionCheck: settings.SkipGoVersionCheck, Address: DebugAddress(e.Project),
		Program: e.binary, Args: args, Wait: true, StateFile: e.debugState(),
	})
}

// supervise follows a process to its end, and ends it at a timeout or when ctx ends.
func (e *execution) supervise(ctx context.Context, p *process) (end ending) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	cancelled, stopping := ctx.Done(), false
	frames, lastSign := 0, e.clock.now()
	for {
		select {
		case line, open := <-p.lines:
			if !open {
				end.exit, end.clean = p.state.String(), p.state.Success()
				return end
			}
			e.log.feed(line, func(test, text string) { e.about(test, Event{Type: EventOutput, Text: text}) })
		case <-cancelled:
			if cancelled = nil; !stopping {
				stopping, end.stopped = true, whyStopped(ctx)
				p.stop(syscall.SIGTERM)
			}
		case <-ticker.C:
			if busy := e.collect(); busy || frames != e.log.frames {
				frames, lastSign = e.log.frames, e.clock.now()
			}
			e.concludeEnded(ctx)
			if e.Debug && !end.debugged {
				var state debug.State
				if state, end.debugged = debug.ReadState(e.debugState()); end.debugged {
					e.about("", Event{Type: EventDebugger, Address: state.Address})
				}
			}
			if e.Debug || stopping {
				continue
			}
			if late, limit := e.overdue(lastSign); limit > 0 {
				stopping, end.late, end.overdue = true, late, fmt.Sprint("timed out after ", limit)
				if e.scenarios[0].Kind == Command {
					p.stop(syscall.SIGTERM)
				} else {
					// Go answers with the stack of every goroutine.
					p.stop(syscall.SIGQUIT)
				}
			}
		}
	}
}

// overdue returns the limit that has been passed, or 0, and in a library package by whom. Such a
// package is also overdue when it has been stuck since lastSign with no scenario to wait for.
func (e *execution) overdue(lastSign time.Duration) (late []string, limit time.Duration) {
	first, now := e.scenarios[0], e.clock.now()
	if first.Kind != Library {
		if now-e.granted[first.Test] > first.timeout() {
			return nil, first.timeout()
		}
		return nil, 0
	}
	for test, record := range e.records {
		own, err := time.ParseDuration(record.Timeout)
		if err != nil {
			own = first.timeout()
		}
		if record.Outcome == "" && own > 0 && now-e.granted[test] > own+libraryGrace {
			return []string{test}, own
		}
	}
	if now-lastSign > first.timeout()+libraryGrace {
		return nil, first.timeout()
	}
	return nil, 0
}
