package loop

import (
	"context"
	"errors"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// leaveTimeout bounds the work that lets the pod carry on without the loop.
const leaveTimeout = 3 * time.Minute

// spareWork prepares, between rounds, for a move between the pod and the host.
func (l *Loop) spareWork(ctx context.Context) error {
	if l.cluster.Images() == nil || l.release.Settings.Mode == config.ModePod && l.maker.node == hostPlatform {
		return nil
	}
	// Saves come in bursts, and the next one needs the processor more.
	if err := sleep.For(ctx, 2*time.Second); err != nil {
		return err
	}
	if l.release.Settings.Mode == config.ModePod {
		_, err := l.maker.compile(ctx, l.release.Settings.Main, target{platform: hostPlatform}, false)
		return err
	}
	return l.stockPod(ctx)
}

// stockPod gives the pod the code that the host runs.
func (l *Loop) stockPod(ctx context.Context) error {
	operator := l.release.Operator
	if operator.Binary.Debug && l.unmade == nil || operator.Binary.Platform != l.maker.node {
		var err error
		if operator, err = l.maker.compile(ctx, l.release.Settings.Main, target{platform: l.maker.node}, false); err != nil {
			return err
		}
	}
	return l.deployer.Stock(ctx, operator)
}

func (l *Loop) shutDown() {
	l.scenarios.close()
	l.spare.abandon()
	l.ensuring.abandon()
	if l.deployer != nil {
		if !errors.Is(context.Cause(l.life), errDown) && l.release != nil {
			l.leave()
		}
		l.deployer.Close()
	}
	l.maker.close()
	l.board.update(func(s *Status) {
		s.Running, s.Round, s.Debug, s.Operator.State = false, nil, Debug{}, Idle(l.Root).Operator.State
	})
	l.board.feed.close()
	l.socket.release()
}

// leave lets the pod carry on with the latest build.
func (l *Loop) leave() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.life), leaveTimeout)
	defer cancel()
	if l.pinned, l.profile = nil, ""; l.pinLingers || l.profileLingers {
		l.board.step("stopping", "bringing the working version back")
		if _, err := l.deployer.Converge(ctx, l.wanted(), deploy.Effort{Interrupt: true}); err != nil {
			l.board.Notice("the next `devloop up` brings the working version back: " + err.Error())
		}
	}
	if l.cluster.Images() == nil {
		// A cluster that does not answer calls no webhook either.
		_ = l.deployer.Leave(ctx)
		return
	}
	l.board.step("stopping", "leaving the pod with the latest build")
	var err error
	if l.release.Settings.Mode != config.ModePod {
		err = l.stockPod(ctx)
	}
	if err = errors.Join(err, l.deployer.Leave(ctx)); err != nil {
		l.board.Notice("the pod may lack the latest build, and will then wait for the next `devloop up`: " + err.Error())
	}
}
