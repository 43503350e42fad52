package scenario

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// job is one process of a run, with what the kinds of suite share to run it.
type job struct {
	run       *run
	entry     *entry
	leftovers *leftovers
	scenarios []Scenario
	iteration int
}

func (j *job) host() *host { return j.run.hostOf(j.scenarios[0]) }

// trial returns the number of the job's trial, or 0 if the run has no Driver.
func (j *job) trial() int {
	if j.run.Drive == nil {
		return 0
	}
	return j.iteration
}

// runName is what a scenario's Begin must say, for the host to know its run and its trial.
func (j *job) runName(s Scenario) string {
	return api.RunName(j.host().id, j.trial(), s.variantSuffix())
}

// emit adds an event about a scenario. The event's Name may already hold a subtest's.
func (j *job) emit(s Scenario, event Event) {
	event.Scenario, event.Name = s.ID, s.Name+event.Name
	j.run.events.add(event)
	if event.Type == EventRunning && s.worksInItsNamespace() {
		j.run.showCondition(event.Namespace)
	}
}

// transcriptOf returns a transcript whose lines are all shown as a scenario's.
func (j *job) transcriptOf(s Scenario) *transcript {
	return newTranscript(nil, false, func(_, text string) { j.emit(s, Event{Type: EventOutput, Text: text}) })
}

// refuse reports every scenario of the job as NotRun.
func (j *job) refuse(ctx context.Context, err error) {
	reason := err.Error()
	if o, ok := errors.AsType[*obstacle](err); ctx.Err() != nil {
		reason = whyStopped(ctx)
	} else if ok {
		reason = o.reason
		j.run.addProblems(o.problem)
	}
	for _, s := range j.scenarios {
		result := resultOf(s, j.iteration, NotRun, reason)
		result.blocked = ctx.Err() == nil && j.run.canPass(s)
		j.run.finish(result)
	}
}

// reserved are the variables that only the run may set for a scenario. Values from the user are dropped.
var reserved = []string{
	"KUBECONFIG", api.EnvSocket, api.EnvRun, api.EnvNamespace, api.EnvEnvtest, api.EnvUpdate, api.EnvDebug, api.EnvTimeout, api.EnvAxes, agent.Variable,
}

func withoutReserved(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(reserved, name)
	})
}

// environment returns the variables of a scenario's process. grant is empty if the process has no namespace of its own.
func (j *job) environment(s Scenario, grant api.Grant, kubeconfig string) []string {
	r, h := j.run, j.host()
	// A later entry wins, so the configuration's env overrides an image's variable.
	env := slices.Concat(withoutReserved(r.Env), child.Environ(grant.Images), withoutReserved(child.Environ(s.source.Env)))
	env = append(env, "PWD="+s.Dir, "KUBECONFIG="+kubeconfig, api.EnvSocket+"="+h.socket, api.EnvRun+"="+j.runName(s))
	if grant.Namespace != "" {
		env = append(env, api.EnvNamespace+"="+grant.Namespace)
	}
	if r.Update {
		env = append(env, api.EnvUpdate+"=1")
	}
	if len(r.Axes) > 0 {
		env = append(env, api.EnvAxes+"="+strings.Join(r.Axes, ","))
	}
	if r.Debug {
		env = append(env, api.EnvDebug+"=1")
	} else {
		env = append(env, api.EnvTimeout+"="+s.timeout().String())
	}
	return append(env, grant.Env...)
}

func (j *job) debugState() string { return filepath.Join(j.run.folder, "debug.json") }

// testCommand returns the command line of a test binary, which is Delve's with Options.Debug.
func (j *job) testCommand(binary string, args []string) []string {
	r := j.run
	if !r.Debug {
		return slices.Concat([]string{binary}, j.coverArgs(), args)
	}
	settings := r.Project.Operator.Debug
	return debug.Command(debug.Launch{
		Self: r.Self, Dlv: settings.Dlv, SkipGoVersionCheck: settings.SkipGoVersionCheck, Address: DebugAddress(r.Project),
		Program: binary, Args: args, Wait: true, StateFile: j.debugState(),
	})
}

// expired reports whether a timeout has passed since a time on the run's clock. None does under the debugger.
func (j *job) expired(since, timeout time.Duration) bool {
	return !j.run.Debug && j.run.clock.now()-since > timeout
}

// program is a command line with its surroundings.
type program struct {
	argv, env []string
	dir       string
}

// runProgram starts a program and supervises it.
func (j *job) runProgram(ctx context.Context, p program, log *transcript, check func(*process, *ending)) ending {
	started, err := startProcess(p.argv, p.dir, p.env, log)
	if err != nil {
		return ending{exit: "an error at its start: " + err.Error(), code: -1}
	}
	return j.supervise(ctx, started, log, func(end *ending) { check(started, end) })
}

// supervise waits for a process to exit, and stops it when ctx ends. It calls check at every tick, which sets the
// ending's overdue if it stops the process.
func (j *job) supervise(ctx context.Context, p *process, log *transcript, check func(*ending)) (end ending) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for cancelled := ctx.Done(); ; {
		select {
		case <-p.exited:
			log.flush()
			end.exit, end.code, end.clean = p.state.String(), p.state.ExitCode(), p.state.Success()
			return end
		case <-cancelled:
			cancelled = nil
			if end.overdue == "" {
				end.stopped = whyStopped(ctx)
				p.stop(syscall.SIGTERM)
			}
		case <-ticker.C:
			if j.run.Debug {
				j.followDebugger(ctx, &end)
			}
			if end.stopped == "" && end.overdue == "" {
				check(&end)
			}
		}
	}
}

// single says how to run a scenario that has a process of its own.
type single struct {
	program
	log *transcript
	// quit is the signal at the timeout.
	quit syscall.Signal
	// revise, if set, corrects the result of a process that has ended by itself.
	revise func(*Result, ending)
}

// runSingle runs the job's only scenario, as build describes it for the process's access.
func (j *job) runSingle(ctx context.Context, build func(*access) (single, error)) {
	s := j.scenarios[0]
	a, err := j.open(ctx, s, false)
	if err != nil {
		j.refuse(ctx, err)
		return
	}
	defer a.close()
	how, err := build(a)
	if err != nil {
		a.end(ctx, a.own, &Result{Name: s.Name, Status: NotRun})
		j.refuse(ctx, err)
		return
	}
	began := j.run.clock.now()
	end := j.runProgram(ctx, how.program, how.log, func(p *process, end *ending) {
		if j.expired(began, s.timeout()) {
			end.overdue = fmt.Sprint("timed out after ", s.timeout())
			// The signal may start the test's clean-up.
			a.own.fail(ctx, end.overdue, true)
			p.stop(how.quit)
		}
	})
	a.disconnect()
	end.active = []string{s.Test}
	result := how.log.verdict(s, j.iteration, end)
	if how.revise != nil && end.stopped == "" && end.overdue == "" {
		how.revise(&result, end)
	}
	a.end(ctx, a.own, &result)
	j.run.finish(result)
}
