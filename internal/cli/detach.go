package cli

import (
	"context"

	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) upDetached(ctx context.Context, o loop.Options, f upFlags) error {
	client := loop.NewClient(o.Root)
	status, started, err := a.ensureLoop(ctx, client, o, nil)
	if err != nil {
		return err
	}
	request, err := switchTo(o, status)
	if err != nil {
		return err
	}
	view := ui.JSON(a.Out)
	if !f.json {
		view = a.progressView()
	}
	if status, err = a.sync(ctx, client, request, view, started); ctx.Err() != nil && started {
		_ = client.Quit(context.WithoutCancel(ctx))
	} else if err == nil && !f.json {
		a.resultf("%s", ui.StatusLine(status))
	}
	if status.Running && !f.json {
		a.progressf("The loop runs in the background, pid %d. `devloop up` shows it; `devloop down` ends it.", status.PID)
	}
	return err
}
