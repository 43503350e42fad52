package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/session"
)

// downCommand is one `devloop down`.
type downCommand struct {
	*environment
	keepCluster, force bool
}

func newDownCommand(e *environment) *cobra.Command {
	c := &downCommand{environment: e}
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the loop and the operator, and delete the cluster",
		Long: "Stop the loop and the operator, and delete the cluster. On an existing cluster, remove only what devloop created.\n\n" +
			"For a checkout that has been deleted, give its former folder with -C.\n\n" +
			"On an existing cluster it deletes, in this order:\n" +
			"  1. The custom resources of the manifests and the scenarios, and all else that those created. If a finalizer takes\n" +
			"     more than two minutes, or no operator runs, it names the objects and exits with 1. --force waits 20 seconds\n" +
			"     and then removes those finalizers, so what they would have cleaned up may remain.\n" +
			"  2. The operator, the other manifests, dependencies, hooks, and devloop's records in kube-system.\n" +
			"  3. Each CRD and namespace that devloop created, unless it holds someone else's object, such as one made with kubectl.\n" +
			"Objects that the operator or a test of the e2e library made elsewhere, with no owner, stay.\n" +
			"Run it again to continue after a failure.\n" +
			"It works without .devloop/, as long as the configuration names the cluster.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.force && c.keepCluster {
				return usagef("--keep-cluster deletes no objects, so it cannot be combined with --force")
			}
			root, err := c.findRoot(cmd.Context())
			if err == nil && !c.keepCluster {
				err = confirmDown(cmd.Context(), e, root)
			}
			if err != nil {
				return err
			}
			return c.run(cmd.Context(), root)
		},
	}
	cmd.Flags().BoolVar(&c.keepCluster, "keep-cluster", false, "keep the cluster, with its CRDs and objects")
	cmd.Flags().BoolVar(&c.force, "force", false, "on an existing cluster, remove the finalizers of devloop's custom resources that are stuck")
	return cmd
}

// findRoot finds the project that -C leads to. The checkout may have been deleted, for example by
// `git worktree remove`, as long as its loop or its cluster still exists.
func (c *downCommand) findRoot(ctx context.Context) (config.Root, error) {
	dir, err := filepath.Abs(c.dir)
	if err != nil {
		// The working directory has been deleted, and only the shell remembers its name.
		dir = filepath.Join(child.Getenv(c.env, "PWD"), c.dir)
	}
	if loop.CheckoutGone(dir) && disk.Exists(filepath.Join(dir, config.StateDirName)) {
		// Only the checkout's state is left. Looking upward could find another project, and delete its cluster.
		return config.FormerRoot(dir), nil
	}
	root, notFound := config.FindRoot(c.dir)
	if notFound == nil {
		return root, nil
	}
	for filepath.IsAbs(dir) {
		o, err := c.loopOptions(config.FormerRoot(dir))
		if err != nil {
			return root, err
		}
		if api.PID(o.Root) != 0 || cluster.Exists(ctx, loop.ClusterOptions(o, nil)) {
			return o.Root, nil
		}
		// Try the parent: dir may have been a subfolder of the deleted checkout.
		dir = filepath.Dir(dir)
		if disk.Exists(dir) {
			break
		}
	}
	return root, notFound
}

func (c *downCommand) run(ctx context.Context, root config.Root) error {
	o, err := c.loopOptions(root)
	if err != nil {
		return err
	}
	done := c.sayIfSlow("another `devloop down` to finish")
	end, err := api.BeginDown(ctx, root)
	done()
	if err != nil {
		return err
	}
	defer end()

	existing, unreachable := reopenExisting(ctx, o)
	if existing != nil && unreachable == nil && !c.keepCluster {
		if err := c.withdraw(ctx, root, existing); err != nil {
			return err
		}
		_ = os.RemoveAll(loop.VersionsDir(o))
		return nil
	}
	release, err := c.stopLoop(ctx, root)
	if err != nil {
		return err
	}
	defer release()

	info, recorded := cluster.Recorded(root.StateDir())
	if unreachable != nil {
		return fmt.Errorf("no loop runs now, but nothing was removed from the cluster: %w", unreachable)
	} else if existing != nil {
		info, recorded = existing.Info, true
	}
	if c.keepCluster && recorded {
		defer c.sayIfSlow("the cluster to stop the operator")()
		if err := runner.StopOperator(ctx, info.Kubeconfig, root.ID); err != nil {
			return fmt.Errorf("the loop has stopped, but the operator could not be removed from the cluster %s: %w", info.Name, err)
		}
		c.resultf("Stopped the operator. The cluster %s is kept; `devloop down` %s.", info.Name, whatDownDoes(info))
		return nil
	} else if c.keepCluster {
		c.resultf("This project has no cluster.")
		return nil
	}
	_ = os.RemoveAll(loop.VersionsDir(o))
	// Ignore an interrupt: the container engine goes on deleting whether or not anyone waits for it.
	deleted, err := cluster.Delete(context.WithoutCancel(ctx), loop.ClusterOptions(o, c.showStep))
	if err == nil {
		// A record that stays names nothing in a new cluster.
		_ = leftover.Forget(root.StateDir())
	}
	if err == nil && deleted != "" {
		c.resultf("Deleted the cluster %s.", deleted)
	} else if err == nil {
		c.resultf("This project has no cluster of its own to delete.")
	}
	return err
}

func (c *downCommand) showStep(step string) { c.progressf("%s", step) }

// sayIfSlow prints what the command is waiting for, unless done is called soon.
func (c *downCommand) sayIfSlow(awaited string) (done func() bool) {
	return time.AfterFunc(session.QuietWait, func() { c.progressf("Waiting for %s.", awaited) }).Stop
}

// stopLoop stops the project's loop, and keeps a new one from starting until release is called.
func (c *downCommand) stopLoop(ctx context.Context, root config.Root) (release func(), err error) {
	defer c.sayIfSlow("the loop to stop")()
	return api.Exclude(ctx, root)
}

// confirmDown asks the user, before anything is stopped, whether kept namespaces may be deleted. It also
// asks if the cluster does not answer, because there may be some. Without a terminal it asks nothing.
func confirmDown(ctx context.Context, e *environment, root config.Root) error {
	info, recorded := cluster.Recorded(root.StateDir())
	if !recorded || !isTerminal(e.In) || !isTerminal(e.Err) {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	kept, err := namespace.Of(root).Kept(asking)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		e.progressf("The cluster %s does not answer. Any kept namespaces in it would be deleted; their evidence stays.", info.Name)
	case len(kept) > 0:
		e.progressf("These kept namespaces would be deleted; their evidence stays:")
	default:
		return nil
	}
	for _, k := range kept {
		e.progressf("  %s, of %s", k.Namespace, k.Scenario)
	}
	question := "Delete the cluster?"
	if info.Shared() {
		question = "Remove them, and all else that devloop made in the cluster?"
	}
	// Input that ends or fails is not a yes.
	answer, _ := e.ask(ctx, question+" [y/N]")
	if strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes") {
		return nil
	}
	return cmp.Or(ctx.Err(), errors.New("nothing was stopped or deleted; `devloop down --keep-cluster` stops the loop and leaves them"))
}

// reopenExisting returns the project's cluster if its provider is "existing", and otherwise nil.
func reopenExisting(ctx context.Context, o loop.Options) (*cluster.Reopened, error) {
	options := loop.ClusterOptions(o, nil)
	if info, recorded := cluster.Recorded(options.StateDir); recorded && !info.Shared() {
		return nil, nil
	}
	// The cluster record is enough to connect, so a broken configuration is not an error here.
	if project, err := config.Load(o.Root, o.Overrides); err == nil {
		options.Config = project.Cluster
	}
	return cluster.Reopen(ctx, options)
}

// withdraw removes devloop's objects from an existing cluster. It deletes the custom resources before it
// stops the loop, so that the operator can still run their finalizers.
func (c *downCommand) withdraw(ctx context.Context, root config.Root, existing *cluster.Reopened) error {
	w, err := deploy.NewWithdrawal(existing.Kubeconfig, root.ID, namespace.Selector(root.ID), c.showStep)
	if err != nil {
		return err
	}
	w.Force = c.force
	removeLeftovers := func() error {
		tested := &namespace.Cluster{StateDir: root.StateDir(), Kubeconfig: existing.Kubeconfig, Checkout: root.ID}
		outcome, err := leftover.Clean(ctx, tested, c.force, func(string) bool { return true })
		return cmp.Or(err, outcome.Stuck)
	}
	status, err := api.NewClient(root).Status(ctx)
	err = w.Finalize(ctx, err == nil && status.Count(api.NamedOperator.IsRunning) > 0)
	if err == nil {
		err = removeLeftovers()
	}
	if err != nil {
		return fmt.Errorf("the operator is left running in the cluster %s: %w", existing.Name, err)
	}
	release, err := c.stopLoop(ctx, root)
	if err != nil {
		return err
	}
	defer release()

	kept, err := w.Finish(ctx)
	for _, sentence := range kept {
		c.resultf("%s", sentence)
	}
	// The scenarios' namespaces have gone now, so the CRDs that their objects needed can go too.
	if err == nil {
		err = removeLeftovers()
	}
	if err == nil {
		err = namespace.Of(root).RemoveKubeconfigs()
	}
	if err == nil {
		err = existing.Release(ctx)
	}
	if err != nil {
		return fmt.Errorf("the loop has stopped, but the cluster %s still has some of devloop's objects: %w\n"+
			"`devloop down` carries on from here", existing.Name, err)
	}
	c.resultf("Removed what devloop made in the cluster %s.", existing.Name)
	if existing.Registry != "" {
		c.resultf("Its images stay below %s.", existing.Registry)
	}
	return nil
}

// whatDownDoes completes a sentence about the cluster that starts with "`devloop down`".
func whatDownDoes(info cluster.Info) string {
	if info.Shared() {
		return "removes what devloop made there"
	}
	return "removes it"
}
