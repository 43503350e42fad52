package scenario

import (
	"fmt"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
)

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

// reserved are the variables that only the run may set for a scenario. Values from the user are dropped.
var reserved = []string{"KUBECONFIG", api.EnvSocket, api.EnvRun, api.EnvNamespace, api.EnvUpdate, api.EnvDebug, api.EnvTimeout, api.EnvAxes}

func withoutReserved(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(reserved, name)
	})
}

// environment returns the variables of a scenario's process. grant is empty for a library package.
func (r *run) environment(s Scenario, grant api.Grant) []string {
	// A later entry wins, so the configuration's env overrides an image's variable.
	env := slices.Concat(r.env, child.Environ(grant.Images), withoutReserved(child.Environ(s.source.Env)))
	env = append(env, "PWD="+s.Dir, api.EnvSocket+"="+r.socket, api.EnvRun+"="+r.id+s.variantSuffix())
	if grant.Namespace != "" {
		env = append(env, "KUBECONFIG="+grant.Kubeconfig, api.EnvNamespace+"="+grant.Namespace)
	}
	if r.Update {
		env = append(env, api.EnvUpdate+"=1")
	}
	if len(r.Axes) > 0 {
		env = append(env, api.EnvAxes+"="+strings.Join(r.Axes, ","))
	}
	if r.Debug {
		return append(env, api.EnvDebug+"=1")
	}
	return append(env, api.EnvTimeout+"="+s.timeout().String())
}
