package scenario

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// commandSuite is one command, which passes if it exits with 0.
type commandSuite struct{ name string }

func findCommand(project *config.Project, source *config.Scenarios) []Scenario {
	name := source.Name
	return []Scenario{{ID: name, Name: name, Kind: Command, Test: name, Dir: project.Dir, Labels: distinct(source.Labels), source: source, suite: commandSuite{name}}}
}

func (commandSuite) prepare(context.Context, *run, []Scenario, time.Time) error { return nil }

func (u commandSuite) plan(_ *run, chosen []Scenario) plan {
	return plan{name: "command " + u.name, slots: 1, serial: [][]Scenario{chosen}}
}

func (commandSuite) execute(ctx context.Context, j *job) {
	j.runSingle(ctx, func(a *access) (single, error) {
		s := a.scenario
		return single{program: program{slices.Concat(s.source.Command, s.source.Args), a.env, s.Dir}, log: j.transcriptOf(s), quit: syscall.SIGTERM}, nil
	})
}
