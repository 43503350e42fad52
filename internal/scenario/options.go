package scenario

import (
	"context"
	"fmt"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
)

// DefaultParallel does not depend on the number of CPUs, because scenarios mostly wait.
const DefaultParallel = 8

// Options describe a run. If NeedsLoop, the project's loop must be running, or starting.
type Options struct {
	Project *config.Project
	// Scenarios come from Finder.Choose, and serve one run.
	Scenarios []Scenario
	// Choose, if set, finds and selects the scenarios again. Run calls it if the project's generators may
	// have written tests since.
	Choose func(context.Context) ([]Scenario, error)
	// Env is the environment of child processes, Self is devloop's executable, and CacheDir is the cache that projects share.
	Env            []string
	Self, CacheDir string
	// Envtest returns the socket of the server for envtest suites, the same each time. Only they need it.
	Envtest func() (socket string, err error)

	Keep api.Policy
	// Parallel is how many scenarios may run at once, and Count how often all of them are run, one
	// iteration after another. Zero means DefaultParallel and 1. Unless it is zero, Parallel also lifts the turns
	// that plain Go tests take, and is the number of processes for a Ginkgo suite.
	Parallel, Count int
	// Axes selects the combinations of matrices by "axis=value".
	Axes []string
	// Update rewrites golden files.
	Update bool
	// Debug runs the only scenario, or the specs of one suite, with no timeout. A Go test runs under Delve at DebugAddress.
	// It starts when an editor has continued it or an operator; see DebugOperator.
	Debug bool
	// Race builds the operator with the race detector. Cover, if set, is the file for the operator's coverage.
	Race  bool
	Cover string
	// Drain waits until the namespaces of the scenarios that passed have gone, or are stuck.
	Drain bool
	// Drive, if set, decides how often the scenarios run, instead of Count. The report has the last trials.
	Drive Driver
}

// DebugAddress is where the debugger of a scenario listens: one port above the operator's.
func DebugAddress(project *config.Project) string {
	return config.Debug{Port: project.Operator.Debug.Port + 1}.Address()
}

// Check returns an error if Debug is set and the scenarios cannot be debugged. Run calls it too.
func (o Options) Check() error {
	if !o.Debug {
		return nil
	} else if len(o.Scenarios) == 0 || len(o.Scenarios) > 1 && (!o.Scenarios[0].IsSpec() || len(bySuite(o.Scenarios)) > 1) {
		return fmt.Errorf("the debugger takes one scenario, and %d are selected; name one", len(o.Scenarios))
	} else if !o.Scenarios[0].runsUnderDelve() {
		return nil
	}
	return debug.CheckPort(DebugAddress(o.Project))
}

// NeedsLoop reports whether any scenario runs against the loop's operator.
func (o Options) NeedsLoop() bool { return slices.ContainsFunc(o.Scenarios, Scenario.inCluster) }

func (o Options) needsEnvtest() bool {
	return slices.ContainsFunc(o.Scenarios, func(s Scenario) bool { return !s.inCluster() })
}

func (o Options) root() config.Root { return config.Root{Path: o.Project.Root, ID: o.Project.ID} }
