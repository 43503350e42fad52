package scenario

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/debug"
)

const (
	// tick is how often a process's deadlines and the loop's records are checked.
	tick = 20 * time.Millisecond
	// libraryGrace gives the e2e library time to fail a test that has timed out, so that the rest of its package keeps running.
	libraryGrace = 15 * time.Second
)

// execution is one process of a run. It runs one scenario, or all chosen scenarios of a library package.
type execution struct {
	run                 *run
	scenarios           []Scenario
	binary              string
	iteration, parallel int
	// inbox holds the loop's new records of a library package. run.mu guards it.
	inbox []api.Record

	log *transcript
	// records holds the loop's record of each test, and granted the time on the run's clock when the test got its namespace.
	records map[string]api.Record
	granted map[string]time.Duration
	// reported holds the status of each scenario whose result has been emitted.
	reported map[string]Status
}

// scenario returns the scenario that a test or subtest belongs to.
func (e *execution) scenario(test string) (Scenario, bool) {
	top := topOf(test)
	if i := slices.IndexFunc(e.scenarios, func(s Scenario) bool { return s.Test == top || s.Test == test }); i >= 0 {
		return e.scenarios[i], true
	}
	return Scenario{}, false
}

// emitFor emits an event for a test. Output from outside any test goes to the first scenario.
func (e *execution) emitFor(test string, event Event) {
	s, ok := e.scenario(test)
	if !ok {
		s, test = e.scenarios[0], ""
	}
	event.Scenario, event.Name = s.ID, s.Name+strings.TrimPrefix(test, s.Test)
	e.run.events.add(event)
}

// skipAll reports every scenario as NotRun.
func (e *execution) skipAll(reason string, blocked bool) {
	for _, s := range e.scenarios {
		result := resultOf(s, e.iteration, NotRun, reason)
		result.blocked = blocked
		e.run.finish(result)
	}
}

func (e *execution) execute(ctx context.Context) {
	first := e.scenarios[0]
	onOutput := func(test, text string) { e.emitFor(test, Event{Type: EventOutput, Text: text}) }
	e.log = newTranscript(e.scenarios, first.framed() && escapesOutput(e.binary), onOutput)
	e.records, e.granted, e.reported = map[string]api.Record{}, map[string]time.Duration{}, map[string]Status{}
	// An interrupt cancels the wait for a namespace. Once granted, the hold lasts until the result has been sent.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	var grant api.Grant
	if first.Kind == Library {
		defer e.subscribe()()
	} else {
		stopCancelling := context.AfterFunc(ctx, release)
		var err error
		grant, err = e.run.loop.Begin(holding, api.Begin{Run: e.run.id + first.variantSuffix(), Test: first.Test, Dir: first.Dir, Debugged: e.run.Debug})
		stopCancelling()
		if err != nil && ctx.Err() != nil {
			e.skipAll(whyStopped(ctx), false)
			return
		} else if err != nil {
			e.skipAll("it got no namespace: "+strings.Join(strings.Fields(err.Error()), " "), true)
			return
		}
		e.addRecord(api.Record{ID: grant.ID, Test: first.Test, Namespace: grant.Namespace})
	}

	var end ending
	if p, err := startProcess(e.commandLine(), first.Dir, e.run.environment(first, grant), e.log); err != nil {
		end.exit = "an error at its start: " + err.Error()
	} else {
		end = e.supervise(ctx, p)
	}
	e.concludeAll(ctx, end)
}

// subscribe makes the run put the loop's records of these tests in the inbox, until cancel is called.
func (e *execution) subscribe() (cancel func()) {
	e.run.mu.Lock()
	defer e.run.mu.Unlock()
	e.run.executions = append(e.run.executions, e)
	return func() {
		e.run.mu.Lock()
		defer e.run.mu.Unlock()
		e.run.executions = slices.DeleteFunc(e.run.executions, func(other *execution) bool { return other == e })
	}
}

// collect moves the inbox into records, and reports whether any scenario of the run has a namespace or waits for one.
func (e *execution) collect() (busy bool) {
	e.run.mu.Lock()
	arrived, busy := e.inbox, e.run.busy
	e.inbox = nil
	e.run.mu.Unlock()
	for _, record := range arrived {
		e.addRecord(record)
	}
	return busy
}

func (e *execution) addRecord(record api.Record) {
	if s, _ := e.scenario(record.Test); e.records[record.Test].ID != record.ID && e.reported[s.Test] == "" {
		e.granted[record.Test] = e.run.clock.now()
		e.emitFor(record.Test, Event{Type: EventRunning, Namespace: record.Namespace})
	}
	e.records[record.Test] = record
}

func (e *execution) debugState() string { return filepath.Join(e.run.folder, "debug.json") }

func (e *execution) commandLine() []string {
	first := e.scenarios[0]
	if first.Kind == Command {
		return slices.Concat(first.source.Command, first.source.Args)
	}
	args := testArguments(e.scenarios, e.parallel)
	if !e.run.Debug {
		return append([]string{e.binary}, args...)
	}
	settings := e.run.Project.Operator.Debug
	return debug.Command(debug.Launch{
		Self: e.run.Self, Dlv: settings.Dlv, SkipGoVersionCheck: settings.SkipGoVersionCheck, Address: DebugAddress(e.run.Project),
		Program: e.binary, Args: args, Wait: true, StateFile: e.debugState(),
	})
}

// supervise waits for a process to exit. It stops the process at a timeout, or when ctx ends.
func (e *execution) supervise(ctx context.Context, p *process) (end ending) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	cancelled, stopping := ctx.Done(), false
	frames, lastActivity := 0, e.run.clock.now()
	for {
		select {
		case <-p.exited:
			e.log.flush()
			end.exit, end.clean = p.state.String(), p.state.Success()
			return end
		case <-cancelled:
			cancelled = nil
			if !stopping {
				stopping, end.stopped = true, whyStopped(ctx)
				p.stop(syscall.SIGTERM)
			}
		case <-ticker.C:
			if busy := e.collect(); busy || frames != e.log.progress() {
				frames, lastActivity = e.log.progress(), e.run.clock.now()
			}
			e.concludeEnded(ctx)
			if e.run.Debug && !end.debugged {
				if state, started := debug.ReadState(e.debugState()); started {
					end.debugged = true
					e.emitFor("", Event{Type: EventDebugger, Address: state.Address})
				}
			}
			if e.run.Debug || stopping {
				continue
			}
			if late, limit := e.overdue(lastActivity); limit > 0 {
				stopping, end.late, end.overdue = true, late, fmt.Sprint("timed out after ", limit)
				if e.scenarios[0].Kind == Command {
					p.stop(syscall.SIGTERM)
				} else {
					// SIGQUIT makes a Go program print the stack of every goroutine.
					p.stop(syscall.SIGQUIT)
				}
			}
		}
	}
}

// overdue returns the timeout that has expired, or 0. For a library package, late names the test that
// timed out. The package itself times out if no scenario has been active since lastActivity.
func (e *execution) overdue(lastActivity time.Duration) (late []string, limit time.Duration) {
	first, now := e.scenarios[0], e.run.clock.now()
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
	if now-lastActivity > first.timeout()+libraryGrace {
		return nil, first.timeout()
	}
	return nil, 0
}

// longestStep is the most that the clock advances between two readings. Deadlines are checked far more
// often, so a longer gap means that devloop itself was suspended, for example by Ctrl-Z. That time must
// not count, because the test may have been blocked on writing output that devloop was not reading.
const longestStep = time.Second

// clock measures timeouts. It stands still while the operator is paused or devloop is suspended.
// It is safe for concurrent use.
type clock struct {
	paused atomic.Bool

	mu      sync.Mutex
	counted time.Duration
	read    time.Time
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if !c.paused.Load() && !c.read.IsZero() {
		c.counted += min(now.Sub(c.read), longestStep)
	}
	c.read = now
	return c.counted
}

// pause stops or starts the clock, and reports whether that is a change.
func (c *clock) pause(on bool) bool {
	c.now() // The time so far counts under the old state.
	return c.paused.Swap(on) != on
}
