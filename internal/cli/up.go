package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/ui"
)

type upFlags struct {
	mode, reload, cluster     string
	plain, json, detach, wait bool
	// background marks the process that --detach or the screen starts, and tethered the screen's.
	background, tethered bool
}

func (a *app) upCommand() *cobra.Command {
	var f upFlags
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the loop: keep a cluster up, and reload the operator on every save",
		Long: "Run the loop: create or reuse the project's cluster, deploy the operator, and reload it on every save.\n" +
			"On a terminal it shows a screen, where ? lists the keys.\n" +
			"Leaving keeps the cluster. If the project has a loop already, attach to it.",
		Args: cobra.NoArgs,
		RunE: a.inProject(func(ctx context.Context, root config.Root, _ []string) error { return a.up(ctx, root, f) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.mode, "mode", "", "where the operator runs: pod, host or debug")
	flags.StringVar(&f.reload, "reload", "", "how a save reaches the pod: swap or image")
	flags.StringVar(&f.cluster, "cluster", "", "which cluster to use: auto, kind, embedded or existing")
	flags.BoolVar(&f.wait, "wait", false, "in debug mode, hold the operator until an editor attaches")
	flags.BoolVar(&f.plain, "plain", false, "print lines, even on a terminal")
	flags.BoolVar(&f.json, "json", false, "print one JSON event a line")
	flags.BoolVar(&f.detach, "detach", false, "run in the background, and return once the operator is reconciling or cannot")
	flags.BoolVar(&f.background, "background", false, "")
	_ = flags.MarkHidden("background")
	flags.BoolVar(&f.tethered, "tethered", false, "")
	_ = flags.MarkHidden("tethered")
	return cmd
}

// parseFlag parses a flag's value, if it was given.
func parseFlag[T any](name, value string, parse func(string) (T, error), into *T) (err error) {
	if value != "" {
		if *into, err = parse(value); err != nil {
			return usagef("--%s: %w", name, err)
		}
	}
	return nil
}

func (a *app) up(ctx context.Context, root config.Root, f upFlags) error {
	o, err := a.loopOptions(root)
	if err != nil {
		return err
	}
	o.WaitForDebugger = f.wait
	if err := errors.Join(
		parseFlag("mode", f.mode, config.ParseMode, &o.Overrides.Mode),
		parseFlag("reload", f.reload, config.ParseReload, &o.Overrides.Reload),
		parseFlag("cluster", f.cluster, config.ParseProvider, &o.Overrides.Provider),
	); err != nil {
		return err
	}
	if f.plain && f.json {
		return usagef("--plain and --json cannot be combined")
	} else if f.wait && o.Overrides.Mode != config.ModeDebug {
		return usagef("--wait needs --mode debug")
	}
	if f.detach {
		return a.upDetached(ctx, o, f)
	} else if f.tethered {
		ctx = a.untilInputEnds(ctx)
	} else if a.interactive() && !f.plain && !f.json && child.Getenv(a.env, "TERM") != "dumb" {
		return a.screen(ctx, o)
	}

	l, err := loop.New(ctx, o)
	if errors.Is(err, loop.ErrRunning) {
		if f.background {
			return nil
		}
		return a.attach(ctx, o, f)
	} else if err != nil {
		return err
	} else if f.background {
		return l.Run()
	}

	// The view outlasts an interrupt, to show the loop's last steps.
	client := loop.NewClient(root)
	events, err := client.Events(context.WithoutCancel(ctx), loop.Span{History: true, Follow: true})
	ended := make(chan error, 1)
	go func() { ended <- l.Run() }()
	if err != nil {
		return errors.Join(err, client.Quit(ctx))
	}
	view := a.lineView(f)
	for e := range events {
		view(e)
	}
	if <-ended != nil {
		return shown(exitFailed)
	} else if ctx.Err() != nil {
		a.sayKept(root)
	}
	return nil
}

func (a *app) sayKept(root config.Root) {
	if info := loop.Idle(root).Cluster; info.Name != "" {
		a.progressf("The cluster %s is kept. `devloop up` carries on; `devloop down` %s.", info.Name, downDoes(info))
	}
}

func (a *app) lineView(f upFlags) ui.View {
	if f.json {
		return ui.JSON(a.Out)
	}
	return ui.Plain(a.Out)
}

// attach shows a loop that another process runs.
func (a *app) attach(ctx context.Context, o loop.Options, f upFlags) error {
	client := loop.NewClient(o.Root)
	status, err := awaitLoop(ctx, client, time.After(startTimeout))
	if err != nil {
		return err
	}
	request, err := switchTo(o, status)
	if err != nil {
		return err
	}
	a.progressf("Attached to the running loop, pid %d. Leaving does not stop it; `devloop down` does.", status.PID)
	events, err := client.Events(ctx, loop.Span{History: true, Follow: true})
	if err != nil {
		return err
	}
	// Its result comes as events.
	go func() { _, _ = client.Sync(ctx, request) }()
	view := a.lineView(f)
	for e := range events {
		view(e)
	}
	return nil
}
