package loop

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/disk"
)

func (l *Loop) clusterAnswers() bool {
	if l.deployer != nil {
		return l.deployer.Ping(l.life) == nil && access(l.Root) == l.access
	}
	select {
	case <-l.ensuring.done:
		return l.ensuring.err == nil
	default:
		return true
	}
}

// ensureCluster starts to bring the cluster up, beside whatever the round does first.
func (l *Loop) ensureCluster() {
	first := l.ensuring == nil
	if l.deployer != nil {
		l.deployer.Close()
		l.deployer, l.converged = nil, false
		l.board.Health(deploy.Health{State: deploy.Stopped})
	}
	end := l.board.Stage(stageCluster)
	l.ensuring = try(l.life, func(ctx context.Context) error {
		err := in(stageCluster, l.ensure(ctx, first))
		end()
		if err != nil && first && ctx.Err() == nil {
			l.board.fail(problemOf(stageCluster, err))
			l.stop(err)
		}
		return err
	})
}

// ensure also makes up for a state folder that was deleted under the loop, as by `git clean`.
func (l *Loop) ensure(ctx context.Context, first bool) error {
	if !first {
		if err := disk.MakeIgnored(StateDir(l.Root)); err != nil {
			return err
		}
		l.scenarios.announce()
	}
	err := l.cluster.Ensure(ctx)
	l.access = access(l.Root)
	return err
}

func (l *Loop) awaitEnsured(ctx context.Context) error {
	select {
	case <-l.ensuring.done:
		return l.ensuring.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
