package cli

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// chooseToRun is choose, but --debug with no selection takes the latest failure, if there is one. --watch then stays with it.
func (c *testCommand) chooseToRun(ctx context.Context, view func(scenario.Event)) (*config.Project, []scenario.Scenario, error) {
	f, want := &c.flags, &c.selection
	if !f.debug || f.failed || f.shard != "" || len(want.Names)+len(want.Labels)+len(want.IDs) > 0 {
		return c.choose(ctx, view)
	}
	project, err := config.Load(c.options.Root, c.options.Overrides)
	if err != nil {
		return nil, nil, err
	}
	// With no record of failures, or a damaged one, the project may still have only one scenario.
	ids, _ := scenario.FailedIDs(project)
	if len(ids) == 0 {
		return c.choose(ctx, view)
	}
	want.IDs = ids
	project, failed, err := c.choose(ctx, view)
	want.IDs = nil
	if err != nil {
		return nil, nil, err
	}
	latest, err := scenario.LatestFailure(project, failed)
	if latest != "" {
		want.IDs = []string{latest}
	}
	if err != nil || latest != "" && len(failed) == 1 {
		return project, failed, err
	}
	return c.choose(ctx, view)
}

// toStart returns the options for a loop that this command starts, which with --debug begins in debug mode.
func (l *testLoop) toStart(o loop.Options) loop.Options {
	if l.debug {
		o.Overrides.Mode, o.Overrides.DebugInPod = config.ModeDebug, l.debugInPod
	}
	return o
}

// debugOperator puts the operator of a loop that was already running under the debugger, until leave.
func (l *testLoop) debugOperator(ctx context.Context) (err error) {
	s := l.session
	if !l.debug || s.Started() {
		return nil
	} else if l.debugInPod && s.Status.Mode == config.ModeDebug && !s.Status.DebugInPod {
		l.progressf("note: the operator stays under the debugger on this machine; `devloop mode debug --pod` moves it")
	}
	l.undoDebug, err = scenario.DebugOperator(ctx, s.Client, l.debugInPod, func(request api.Request) error {
		if err := loop.CheckMode(s.Status.Cluster, request.Mode, request.Pod); err != nil {
			return err
		}
		_, err := syncLoop(ctx, s.Client, request, l.showProgress, false)
		return err
	})
	return err
}
