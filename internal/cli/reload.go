package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) reloadCommand() *cobra.Command {
	request := loop.Request{Insist: true}
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Look at the disk now, and return when the operator matches it",
		Long: "Look at the disk now, and return when the running operator matches it, or with the reason that it cannot.\n" +
			"Every object is applied again, and an operator that is out of date is restarted even while it is being debugged.",
		Args: cobra.NoArgs,
		RunE: a.inProject(func(ctx context.Context, root config.Root, _ []string) error {
			return a.request(ctx, root, request)
		}),
	}
	cmd.Flags().BoolVar(&request.Confirm, "confirm", false, "apply a CRD change even though stored objects lose fields or a version by it")
	return cmd
}

func (a *app) request(ctx context.Context, root config.Root, request loop.Request) error {
	status, err := a.sync(ctx, loop.NewClient(root), request, a.progressView(), false)
	if err == nil {
		a.resultf("%s", ui.StatusLine(status))
	}
	return err
}

// progressView shows the loop's steps. A problem is left to the error that ends the command.
func (a *app) progressView() ui.View {
	plain := ui.Plain(a.Err)
	return func(e loop.Event) {
		if e.Type != loop.EventLog && e.Type != loop.EventProblem {
			plain(e)
		}
	}
}

// sync makes a request, and shows the loop's events until it is answered.
func (a *app) sync(ctx context.Context, client *loop.Client, request loop.Request, view ui.View, history bool) (loop.Status, error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	events, err := client.Events(watching, loop.Span{History: history, Follow: true})
	if err != nil {
		return loop.Status{}, err
	}
	// shownUpTo carries the number of the latest round whose end has been shown.
	shownUpTo := make(chan int)
	go func() {
		defer close(shownUpTo)
		for e := range events {
			if view(e); e.Type == loop.EventStatus && e.Status.Last != nil {
				shownUpTo <- e.Status.Last.Number
			}
		}
	}()
	var status loop.Status
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		status, err = client.Sync(ctx, request)
	}()

	for seen, open, waiting := 0, true, answered; open; {
		select {
		case seen, open = <-shownUpTo:
		case <-waiting:
			waiting = nil
		}
		if waiting == nil && (status.Last == nil || seen >= status.Last.Number) {
			stop()
		}
	}
	<-answered
	return status, err
}
