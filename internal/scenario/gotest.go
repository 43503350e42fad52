package scenario

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// plainSuite is the tests of a package that know nothing of devloop. Each has a process of its own.
type plainSuite struct {
	*goPackage
	// parallel reports whether `go test` would run a test beside others, and whether it can do so in its own process.
	// Each process runs TestMain, so none can in a package that has one.
	parallel func(test string) bool
	// withGinkgo is set if the package also has a Ginkgo suite.
	withGinkgo bool
}

// turn returns the plan's turn for a suite in the package. Ginkgo runs one suite after another, while `go test` runs
// packages side by side. Envtest suites share no cluster.
func (p *goPackage) turn(withGinkgo bool) string {
	if withGinkgo && p.source.Envtest == "" {
		return string(Ginkgo)
	}
	return p.Dir
}

func (u *plainSuite) plan(r *run, chosen []Scenario) plan {
	return oneEach(u.name(), u.turn(u.withGinkgo), chosen, func(s Scenario) bool { return r.parallelGiven || u.parallel(s.Test) })
}

func (u *plainSuite) execute(ctx context.Context, j *job) {
	j.runSingle(ctx, func(a *access) (single, error) {
		env, err := a.listen(1, func(p *testhook.Process) testhook.Handler {
			a.hook.Store(p)
			a.enter(nil)
			return testhook.Handler{
				Begin: func(string) agent.Answer {
					a.enter(a.own)
					return agent.Answer{}
				},
				Failed: func(failure agent.Failure) { a.own.fail(ctx, "", !failure.Panicking) },
				Ended:  func(agent.Report) { a.leave(ctx, a.own) },
			}
		})
		argv := j.testCommand(u.binary, testArguments([]Scenario{a.scenario}, 1))
		// SIGQUIT makes a Go program print the stack of every goroutine.
		return single{program: program{argv, env, u.Dir}, log: j.goTranscript(u.binary), quit: syscall.SIGQUIT}, err
	})
}

// goTranscript returns the transcript for a test binary.
func (j *job) goTranscript(binary string) *transcript {
	onOutput := func(test, text string) { j.emitFor(test, Event{Type: EventOutput, Text: text}) }
	return newTranscript(j.scenarios, j.scenarios[0].framed() && escapesOutput(binary), onOutput)
}

// scenario returns the scenario that a Go test or subtest belongs to.
func (j *job) scenario(test string) (Scenario, bool) {
	if i := slices.IndexFunc(j.scenarios, func(s Scenario) bool { return s.Test == topOf(test) }); i >= 0 {
		return j.scenarios[i], true
	}
	return Scenario{}, false
}

// emitFor emits an event for a Go test. Output from outside any test goes to the first scenario.
func (j *job) emitFor(test string, event Event) {
	s, ok := j.scenario(test)
	if !ok {
		s, test = j.scenarios[0], ""
	}
	event.Name = strings.TrimPrefix(test, s.Test)
	j.emit(s, event)
}

// testArguments returns the arguments for the test binary that runs these scenarios, which share a package.
func testArguments(scenarios []Scenario, parallel int) []string {
	first := scenarios[0]
	// Turn the binary's timeout off: it would count time spent in the debugger, and exit without telling the loop.
	args := []string{"-test.paniconexit0", "-test.timeout=0"}
	if !first.framed() {
		return append(args, first.source.Args...)
	}
	run, skip, rest := splitFilters(first.source.Args)
	if run == "" || slices.ContainsFunc(scenarios, func(s Scenario) bool { return s.Only != nil }) {
		run = runPattern(scenarios)
	} else {
		// The configuration uses the binary's only -test.run, so exclude the tests that were not chosen with -test.skip.
		others := slices.DeleteFunc(slices.Clone(first.packageTests), func(test string) bool {
			return slices.ContainsFunc(scenarios, func(s Scenario) bool { return s.Test == test })
		})
		if len(others) > 0 {
			skip = strings.TrimSuffix(anyOf(others)+"|"+skip, "|")
		}
	}
	args = append(args, "-test.v=test2json", "-test.run="+run)
	if skip != "" {
		args = append(args, "-test.skip="+skip)
	}
	if first.Kind == Library {
		args = append(args, fmt.Sprint("-test.parallel=", parallel))
	}
	return append(args, rest...)
}

// splitFilters takes -test.run and -test.skip out of the configured args. It also drops -test.v, which
// would override -test.v=test2json.
func splitFilters(args []string) (run, skip string, rest []string) {
	filters := map[string]*string{"-test.run": &run, "-test.skip": &skip}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		if strings.HasPrefix(name, "--") {
			name = name[1:]
		}
		switch filter := filters[name]; {
		case filter != nil && joined:
			*filter = value
		case filter != nil && i+1 < len(args):
			i++
			*filter = args[i]
		case name != "-test.v":
			rest = append(rest, args[i])
		}
	}
	return run, skip, rest
}

// filtered reports whether the scenario's configured args leave some of its package's tests out.
func (s Scenario) filtered() bool {
	run, skip, _ := splitFilters(s.source.Args)
	return run != "" || skip != ""
}

// leftOut reports whether the configured args keep a top-level test from running.
func (s Scenario) leftOut() bool {
	run, skip, _ := splitFilters(s.source.Args)
	// The test binary reports an invalid expression.
	runs, _ := regexp.MatchString(topOf(run), s.Test)
	skipped, _ := regexp.MatchString(skip, s.Test)
	return !runs || skip != "" && skipped
}

// runPattern is the value of -test.run for scenarios of one package.
func runPattern(scenarios []Scenario) string {
	var whole, alternatives []string
	for _, s := range scenarios {
		if s.Only == nil {
			whole = append(whole, s.Test)
		}
		for _, subtest := range s.Only {
			levels := strings.Split(s.Test+"/"+subtest, "/")
			for i, level := range levels {
				levels[i] = globRegexp(level)
			}
			alternatives = append(alternatives, strings.Join(levels, "/"))
		}
	}
	if whole != nil {
		alternatives = append(alternatives, anyOf(whole))
	}
	return strings.Join(alternatives, "|")
}

// anyOf matches top-level tests with one group, since the testing package compiles each
// alternative again for every test.
func anyOf(tests []string) string { return "^(" + strings.Join(tests, "|") + ")$" }
