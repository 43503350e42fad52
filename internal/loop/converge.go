package loop

import (
	"context"
	"errors"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
)

// converge makes the cluster run the wanted release or, with keepBuild, the one that was last started.
func (d *driver) converge(ctx context.Context, t trigger, keepBuild bool) error {
	w, o := &d.state.wanted, &d.state.observed
	if w.release == nil {
		_, err := d.target.Converge(ctx, nil, deploy.ConvergeOptions{})
		return err
	}
	// A pod that was lost before now is repaired by this round. Its Deployment or image may have gone too. The
	// new pod gets the stock binary, which its image may have started already.
	select {
	case <-d.publisher.lost:
		t.repair, t.stock = true, true
	default:
	}
	working := w.release
	if keepBuild {
		working = o.release
	}
	if t.stock && working.Patched() {
		stock, err := d.link(ctx, working)
		if err != nil {
			return err
		} else if working == w.release {
			w.release, o.converged = stock, false
		}
		working = stock
	}
	toRun := w.toRun(working)
	// Only a new build waits for the debugger. A switch does not, even if its first attempt failed.
	t.interrupt = t.interrupt || w.profile != o.profile || o.otherVersion && w.version == nil
	o.otherProfile = o.otherProfile || w.profile != ""
	before := d.publisher.current()
	reached, err := d.target.Converge(ctx, toRun, t.options(toRun.Settings(), before))
	o.unfinished, o.debugged = reached.unfinished, append(debugged(before), debugged(d.publisher.current())...)
	if reached.started && t.build {
		d.publisher.notPatched(working.NotPatched())
	}
	if reached.started {
		o.release, o.profile = working, w.profile
		o.otherVersion, o.otherProfile = w.version != nil, w.profile != ""
	}
	if _, operatorFailed := errors.AsType[*runner.OperatorError](err); working != w.release && (err == nil || operatorFailed) {
		// Only a release that waits for the debugger can be newer than the one that scenarios hold.
		return runner.ErrDebugging
	}
	return err
}

// link returns r with its stock binaries, as a stage of the round.
func (d *driver) link(ctx context.Context, r *release.Release) (*release.Release, error) {
	defer d.publisher.Stage(api.StageBuild)()
	return d.source.Stock(ctx, r)
}
