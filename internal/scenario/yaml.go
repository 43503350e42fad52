package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
	"github.com/devloop-k8s/devloop/internal/yamltest"
)

// failedArg makes devloop the command that chainsaw runs when a step has failed.
const failedArg = "__failed"

// RunChild must be called first by main. If this process is chainsaw's command for a failure, RunChild returns true
// once the run has saved the evidence. args leave out the program's name.
func RunChild(args []string) (handled bool) {
	if !slices.Equal(args, []string{failedArg}) {
		return false
	}
	agent.Connect()
	return true
}

// yamlSuite is the chainsaw or kuttl tests of a folder. The user's own tool runs each in a process of its own.
type yamlSuite struct {
	*yamltest.Suite
	name string
	// tool is the path of the program. prepare sets it.
	tool string
}

func openYAML(project *config.Project, source *config.Scenarios) (*yamltest.Suite, error) {
	kind, dir := source.Suite()
	o := yamltest.Options{Root: project.Dir, Dir: dir, Args: source.Args}
	if kind == config.SuiteKuttl {
		return yamltest.OpenKuttl(o)
	}
	return yamltest.OpenChainsaw(o)
}

func findYAMLTests(project *config.Project, source *config.Scenarios) (found []Scenario, _ error) {
	opened, err := openYAML(project, source)
	if err != nil {
		return nil, misconfigured("%v", err)
	}
	kind, dir := source.Suite()
	u := &yamlSuite{Suite: opened, name: relative(project.Dir, dir)}
	for _, test := range u.Tests {
		found = append(found, Scenario{
			ID: test.ID, Name: test.Name, Kind: Kind(kind), Test: test.Name, Package: relative(project.Dir, test.Dir), Dir: test.Dir,
			File: test.File, Line: test.Line, Labels: distinct(slices.Concat(source.Labels, test.Labels)), source: source, suite: u,
		})
	}
	return found, nil
}

func (u *yamlSuite) test(s Scenario) yamltest.Test {
	return u.Tests[slices.IndexFunc(u.Tests, func(test yamltest.Test) bool { return test.ID+s.variantSuffix() == s.ID })]
}

func (u *yamlSuite) prepare(_ context.Context, r *run, chosen []Scenario, _ time.Time) (err error) {
	s := chosen[0]
	u.tool, err = u.FindProgram(slices.Concat(r.Env, child.Environ(s.source.Env)))
	if err != nil {
		return &obstacle{string(s.Kind) + " is not installed", err.Error()}
	}
	for _, step := range u.SkippedSteps {
		r.notice("skipped " + step)
	}
	return nil
}

func (u *yamlSuite) plan(r *run, chosen []Scenario) plan {
	p := oneEach(u.name, string(chosen[0].Kind)+" "+u.name, chosen, func(s Scenario) bool { return u.test(s).Concurrent })
	if !r.parallelGiven {
		p.limit = u.Parallel
	}
	return p
}

func (u *yamlSuite) execute(ctx context.Context, j *job) {
	s := j.scenarios[0]
	if u.test(s).Skipped {
		j.run.finish(resultOf(s, j.iteration, Skipped, "it has `skip: true`"))
		return
	} else if s.Kind == Kuttl {
		// kuttl repeats the suite's set-up for each test, so what the last one left must go first.
		j.leftovers = &leftovers{run: j.run, suite: u.name, scenarios: j.scenarios, quiet: true}
		defer j.leftovers.close()
	}
	j.runSingle(ctx, func(a *access) (single, error) {
		// The command for a failure connects, and is answered once the evidence is saved. Its last call may not have ended yet.
		env, err := a.listen(2, func(*testhook.Process) testhook.Handler {
			a.own.fail(ctx, "", true)
			return testhook.Handler{}
		})
		if err != nil {
			return single{}, err
		}
		expand := func(arg string) string {
			return config.Scenarios{Args: []string{arg}}.Expand(a.own.Namespace, a.kubeconfig).Args[0]
		}
		c, err := u.Command(u.test(s), yamltest.Run{Program: u.tool, Private: a.dir, Expand: expand, OnFailure: []string{j.run.Self, failedArg}})
		if err != nil {
			return single{}, err
		}
		revise := func(r *Result, end ending) {
			judgeYAML(r, c.Result(end.code))
			// A trial's end state is read first, and the next trial removes the objects.
			if r.Status != Passed || !u.LeavesObjects || j.run.Keep == api.KeepAll || j.run.Drive != nil {
				return
			} else if err := a.proxy.RemoveCreated(ctx); ctx.Err() != nil {
				r.Status, r.Reason = NotRun, whyStopped(ctx)
			} else if err != nil {
				r.Status, r.Reason = Failed, "its clean-up failed: "+firstLine(err.Error())
			}
		}
		env = slices.Concat(env, []string{"PWD=" + c.Dir}, c.Env)
		return single{program: program{c.Argv, env, c.Dir}, log: j.transcriptOf(s), quit: syscall.SIGTERM, revise: revise}, nil
	})
}

// judgeYAML gives a result the verdict of the tool's report. A message of several lines goes in the output, unless the
// tool has printed it.
func judgeYAML(r *Result, reported yamltest.Result) {
	r.Status, r.Reason = Status(reported.Status), strings.TrimSpace(reported.Message)
	if lines := strings.Split(r.Reason, "\n"); len(lines) > 1 {
		if slices.ContainsFunc(lines, func(line string) bool { return !strings.Contains(r.Output, line) }) {
			r.Output += r.Reason + "\n"
		}
		r.Reason = "see the output"
	}
	if reported.Step != "" {
		r.Reason = fmt.Sprintf("in %s: %s", reported.Step, r.Reason)
	}
}
