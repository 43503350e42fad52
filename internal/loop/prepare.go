package loop

import (
	"context"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// prepareDelay leaves the processor to the next save, since saves come in bursts.
const prepareDelay = 4 * time.Second

// prepare does the work that follows a round, which ended in the state s: the stock link, the nodes' images, and what
// makes the next save and a change of mode quick. The next round cancels it, and it starts again after that one.
func (d *driver) prepare(ctx context.Context, s state) error {
	if err := sleep.For(ctx, prepareDelay); err != nil {
		return err
	}
	// A link would make the state folder again, and with it a project's folder that was deleted or moved.
	if s.wanted.release != nil && !CheckoutGone(d.root) {
		if err := d.prepareRelease(ctx, s); err != nil && ctx.Err() == nil {
			d.publisher.NoticeOnce("a new pod may lack the latest build until the next reload: " + err.Error())
		}
	}
	if ctx.Err() == nil {
		d.publisher.update(func(status *api.Status) { status.Preparing = false })
	}
	return ctx.Err()
}

func (d *driver) prepareRelease(ctx context.Context, s state) error {
	stock, err := d.source.Stock(ctx, s.wanted.release)
	if err != nil {
		return err
	}
	err = d.target.LoadImages(ctx, s)
	if ctx.Err() != nil || !s.runsWorkingVersion() {
		return err
	}
	if s.wanted.releaseErr == nil {
		if notPatched := d.source.PrepareSaves(ctx, stock); ctx.Err() == nil {
			d.publisher.notPatched(notPatched)
		}
	}
	if ctx.Err() == nil {
		// Whatever needs the result builds it again, and reports a failure.
		_ = d.target.Prebuild(ctx, s.wanted)
	}
	return err
}
