package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/ginkgo"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// execute starts the suite again after a spec has timed out, because Ginkgo then skips the rest.
func (g *ginkgoSuite) execute(ctx context.Context, j *job) {
	for first := true; len(j.scenarios) > 0; first = false {
		x := &ginkgoRun{job: j, suite: g, running: map[string]*runningSpec{}, ordered: map[string][]api.Use{}}
		j.scenarios = x.execute(ctx, first)
	}
}

// ginkgoRun is one command that runs specs.
type ginkgoRun struct {
	job   *job
	suite *ginkgoSuite
	specs *ginkgo.Run
	// stdout is the command's output, and outside what the suite's own nodes write to GinkgoWriter.
	stdout, outside *transcript
	process         atomic.Pointer[process]
	// printing is the spec to which the command's output belongs, if there is one.
	printing atomic.Pointer[Scenario]

	mu sync.Mutex
	// accesses has one for each process. The first is made before the command starts, and connected counts the rest in.
	accesses  []*access
	connected int
	running   map[string]*runningSpec
	// ordered holds, for each Ordered container, the namespaces that its specs have used.
	ordered map[string][]api.Use
	// stray is the command's output from outside any spec.
	stray tail
	// began and active, which is when a spec last ended, are times on the run's clock.
	began, active time.Duration
	// interrupted is set once a spec has timed out. problem is why the run, not Ginkgo, has ended the suite.
	interrupted bool
	problem     string
}

// execute runs the command, and returns the scenarios that remain for another.
func (x *ginkgoRun) execute(ctx context.Context, first bool) (remaining []Scenario) {
	g, unlisted := x.suite, len(x.suite.listed) == 0 && first
	var chosen []ginkgo.Spec
	for _, s := range x.job.scenarios {
		if s.spec.ID != "" {
			chosen = append(chosen, *s.spec)
			// Of several shards, the one with the suite's first spec runs those that were not listed.
			unlisted = unlisted || first && s.inWhole && s.spec.ID == g.listed[0].ID
		}
	}
	x.specs = g.NewRun(g.listed, chosen, unlisted)
	x.outside = x.job.transcriptOf(x.job.scenarios[0])
	x.stdout = newTranscript(nil, false, func(_, text string) {
		// Ginkgo's own command only prints every report again.
		if g.processes == 1 {
			x.job.emit(*cmp.Or(x.printing.Load(), &x.job.scenarios[0]), Event{Type: EventOutput, Text: text})
		}
	})
	a, err := x.openProcess(ctx)
	if err != nil {
		x.job.refuse(ctx, err)
		return nil
	}
	x.began = x.job.run.clock.now()
	x.active = x.began
	end := x.start(ctx, a)
	for _, a := range x.accesses {
		defer a.close()
		a.disconnect()
	}
	c := x.specs.Conclude(end.code)
	if first && len(c.Missed) > 0 {
		var names []string
		for _, spec := range c.Missed {
			names = append(names, spec.Name)
		}
		x.job.run.notice(fmt.Sprintf("%s has specs that its dry run did not list, which run only with the whole suite: %s",
			g.name(), strings.Join(phrase.Few(names, 3), ", ")))
	}
	again := x.interrupted && x.problem == "" && ctx.Err() == nil && c.Output == ""
	for _, result := range c.Results {
		if again && slices.ContainsFunc(c.Remaining, func(spec ginkgo.Spec) bool { return spec.ID == result.Spec.ID }) {
			remaining = append(remaining, x.scenarioOf(result.Spec))
		} else {
			x.ended(ctx, result)
		}
	}
	x.conclude(ctx, c, end)
	return remaining
}

// openProcess gives one more process its access, in which the suite's own nodes run.
func (x *ginkgoRun) openProcess(ctx context.Context) (*access, error) {
	s := x.job.scenarios[0]
	s.Test, s.Name, s.limit = x.suite.Test, "", 0
	a, err := x.job.open(ctx, s, true)
	if err == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.accesses = append(x.accesses, a)
	}
	return a, err
}

func (x *ginkgoRun) start(ctx context.Context, a *access) ending {
	g := x.suite
	server, err := testhook.Listen(g.processes, func(p *testhook.Process) (agent.Setup, testhook.Handler) { return x.connect(ctx, a, p) })
	if err != nil {
		x.problem = err.Error()
		return ending{}
	}
	defer server.Close()
	argv := g.command
	if g.processes == 1 {
		argv = x.job.testCommand(g.binary, append(g.Args(), ginkgoArgs(a.scenario)...))
	} else {
		argv = slices.Concat(argv, x.job.coverArgs())
	}
	p, err := startProcess(argv, g.Dir, append(slices.Clone(a.env), server.Env()), x.stdout)
	if err != nil {
		x.problem = err.Error()
		return ending{}
	}
	x.process.Store(p)
	return x.job.supervise(ctx, p, x.stdout, func(end *ending) { x.enforceTimeouts(ctx, p, end) })
}

// connect gives the first process the access with which the command was started, and each other its own.
func (x *ginkgoRun) connect(ctx context.Context, a *access, p *testhook.Process) (agent.Setup, testhook.Handler) {
	x.mu.Lock()
	x.connected++
	further := x.connected > 1
	x.mu.Unlock()
	setup := x.suite.Setup()
	if further {
		own, err := x.openProcess(ctx)
		if err != nil {
			x.setProblem("one of its processes got no namespace: " + err.Error())
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
			return setup, testhook.Handler{}
		}
		a, setup.Env = own, map[string]string{}
		for _, entry := range a.env {
			name, value, _ := strings.Cut(entry, "=")
			setup.Env[name] = value
		}
	}
	if x.suite.processes > 1 {
		setup.Args = ginkgoArgs(a.scenario)
	}
	a.hook.Store(p)
	return setup, x.specs.Handler(testhook.Handler{
		Begin: func(id string) agent.Answer { return x.beginSpec(ctx, a, x.scenarioOf(x.specs.Spec(id))) },
		Failed: func(failure agent.Failure) {
			if spec := x.lookUp(failure.Test); failure.Test == "" {
				a.own.fail(ctx, failure.Message, !failure.Panicking)
			} else if spec.hold != nil {
				x.fail(ctx, spec, failure.Message, !failure.Panicking)
			}
		},
		Output: func(id string, text []byte) { _, _ = cmp.Or(x.lookUp(id).written, x.outside).Write(text) },
	}, func(result ginkgo.Result) { x.ended(ctx, result) })
}

func (x *ginkgoRun) setProblem(text string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.problem = cmp.Or(x.problem, text)
}

// conclude ends the holds of the processes, and reports what has failed outside the specs.
func (x *ginkgoRun) conclude(ctx context.Context, c ginkgo.Conclusion, end ending) {
	problem := c.Problem
	if x.interrupted {
		problem = strings.Trim(strings.ReplaceAll(problem, interruptReason, ""), "; \n")
	}
	problem = cmp.Or(x.problem, end.overdue, problem)
	output := cmp.Or(c.Output, x.outside.take()) + x.stray.String() + x.stdout.take()
	evidence := ""
	for _, a := range x.accesses {
		result := Result{Name: api.ScenarioName(x.suite.Test), Status: Passed}
		if a.own.hasFailed() {
			result.Status, result.Output = Failed, output
		}
		if record := a.end(ctx, a.own, &result); record.Evidence != "" && result.Status == Failed {
			evidence = fmt.Sprintf("\nsee `devloop inspect %s`", record.Scenario)
		}
	}
	if problem != "" && end.stopped == "" {
		x.job.run.addProblems(fmt.Sprintf("the suite in %s failed: %s%s", x.suite.name(), strings.TrimSpace(problem+"\n"+output), evidence))
	}
}
