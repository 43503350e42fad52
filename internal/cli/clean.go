package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func (a *app) cleanCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "clean [SCENARIO...]",
		Short: "Remove the namespaces that scenarios have left",
		Long: "Removes the kept, abandoned and stuck namespaces of the named scenarios, or of all. A name may also be a\n" +
			"glob or a namespace. Running scenarios are left alone, and evidence stays.",
		RunE: a.inProject(func(ctx context.Context, root config.Root, names []string) error {
			return a.clean(ctx, root, names, force)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove the finalizers that are in the way")
	return cmd
}

func (a *app) clean(ctx context.Context, root config.Root, names []string, force bool) error {
	namespaces := loop.Namespaces(root)
	var records []keep.Record
	if info, ok := cluster.Recorded(loop.StateDir(root)); ok {
		var err error
		if records, err = namespaces.Namespaces(ctx); err != nil && info.Shared() {
			return fmt.Errorf("the cluster %s does not answer; if you have logged in anew, `devloop up` takes the new credentials: %w", info.Name, err)
		} else if err != nil {
			return fmt.Errorf("the cluster %s does not answer; `devloop up` starts it, and `devloop down` deletes it: %w", info.Name, err)
		}
	}
	// Asked after the listing, so that a scenario which starts in between is not in it.
	busy, err := keep.NewClient(loop.SocketPath(root)).Busy(ctx)
	noLoop := errors.Is(err, keep.ErrNoLoop)
	if err != nil && !noLoop {
		return err
	}
	for _, name := range names {
		if _, err := recordsNamed(records, name, "namespace"); err != nil {
			return err
		}
	}
	records = slices.DeleteFunc(records, func(r keep.Record) bool {
		if len(names) > 0 && !slices.ContainsFunc(names, r.Matches) {
			return true
		}
		running := !r.Kept && slices.Contains(busy, r.Namespace)
		if running {
			a.progressf("leaving %s, as %s is running", r.Namespace, ui.OneLine(r.Scenario))
		} else {
			a.progressf("removing %s", r.Namespace)
		}
		return running
	})
	if len(records) == 0 {
		a.resultf("Nothing to remove.")
		return nil
	}
	stuck, err := namespaces.Remove(ctx, force, records...)
	if err != nil {
		return fmt.Errorf("cannot remove the namespaces: %w", err)
	}
	for _, r := range records {
		if reason, ok := stuck[r.Namespace]; ok {
			a.progressf("devloop: %s", reason)
		} else {
			a.resultf("Removed %s, of %s.", r.Namespace, ui.OneLine(r.Scenario))
		}
	}
	if len(stuck) == 0 {
		return nil
	} else if noLoop {
		a.progressf("No loop is running. After `devloop up`, the operator can run its finalizers.")
	}
	return shown(exitFailed)
}

// recordsNamed returns the records that a word from the command line names, and refuses a word
// that names none. what is the thing that the user is looking for.
func recordsNamed(records []keep.Record, word, what string) ([]keep.Record, error) {
	var found []keep.Record
	var names []string
	for _, r := range records {
		if names = append(names, r.Scenario); r.Matches(word) {
			found = append(found, r)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	if near, ok := phrase.Nearest(word, names); ok {
		return nil, usagef("found no %s of %q; did you mean %q?", what, word, near)
	}
	return nil, usagef("found no %s of %q", what, word)
}
