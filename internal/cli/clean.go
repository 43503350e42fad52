package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/remove"
	"github.com/devloop-k8s/devloop/internal/ui"
)

func newCleanCommand(e *environment) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "clean [SCENARIO...]",
		Short: "Remove the namespaces and objects that scenarios have left behind",
		Long: "Remove the namespaces and objects that the named scenarios, or all, have left behind. Evidence stays.\n\n" +
			"A name may also be a glob or a namespace. It removes kept, abandoned and stuck namespaces, and what else the\n" +
			"scenarios created. It spares what a running scenario uses, and what another scenario keeps.\n" +
			"It waits until the namespaces have gone, and exits with 1 if a finalizer keeps one for more than 20 seconds.\n" +
			"--force gives the operator 3 seconds and then removes the finalizers, so what they would have cleaned up remains.\n" +
			"It needs no loop, unless deleting an object needs one of the operator's webhooks.",
		RunE: e.inProject(func(ctx context.Context, root config.Root, names []string) error {
			return clean(ctx, e, root, names, force)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove the finalizers that block the deletion")
	return cmd
}

func clean(ctx context.Context, e *environment, root config.Root, names []string, force bool) error {
	// A loop that does not answer may be running scenarios, whose namespaces must not be removed.
	if _, err := api.NewClient(root).Status(ctx); err != nil && !errors.Is(err, api.ErrNotRunning) {
		return err
	}
	namespaces := namespace.Of(root)
	var records []api.Record
	var creators []string
	if info, ok := cluster.Recorded(root.StateDir()); ok {
		var err error
		records, err = namespaces.Namespaces(ctx)
		if err != nil && info.Shared() {
			return fmt.Errorf("the cluster %s does not answer; "+
				"if you have logged in again, `devloop up` picks up the new credentials: %w", info.Name, err)
		} else if err != nil {
			return fmt.Errorf("the cluster %s does not answer; `devloop up` starts it, and `devloop down` deletes it: %w", info.Name, err)
		}
		creators, err = leftover.Scenarios(ctx, namespaces)
		if err != nil {
			return err
		}
	}
	// Ask after listing the namespaces, so that every listed scenario that is running is reported as busy.
	busy, err := api.NewClient(root).Busy(ctx)
	noLoop := errors.Is(err, api.ErrNotRunning)
	if err != nil && !noLoop {
		return err
	}
	records, creators, err = leftBehindBy(records, creators, names, root)
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(r api.Record) bool {
		running := slices.Contains(busy, r.Namespace)
		if running && r.Kept {
			e.progressf("leaving %s, as a running suite still uses it", r.Namespace)
		} else if running {
			e.progressf("leaving %s, as %s is running", r.Namespace, ui.OneLine(r.Scenario))
		} else {
			e.progressf("removing %s", r.Namespace)
		}
		return running
	})
	var stuck map[string]string
	if len(records) > 0 {
		stuck, err = namespaces.Remove(ctx, force, records...)
	}
	if err != nil {
		return fmt.Errorf("cannot remove the namespaces: %w", err)
	}
	for _, r := range records {
		if reason, ok := stuck[r.Namespace]; ok {
			e.progressf("devloop: %s", reason)
		} else {
			e.resultf("Removed %s, of %s.", r.Namespace, ui.OneLine(r.Scenario))
		}
	}
	var others leftover.Outcome
	if len(creators) > 0 && len(stuck) == 0 {
		others, err = leftover.Clean(ctx, namespaces, force, func(scenario string) bool { return slices.Contains(creators, scenario) })
	}
	switch {
	case err != nil:
		return fmt.Errorf("cannot remove what the scenarios created: %w", err)
	case others.Stuck != nil:
		e.progressf("devloop: %v", others.Stuck)
	case len(others.Removed) > 0:
		e.resultf("Removed %s.", strings.Join(phrase.Few(remove.Describe(others.Removed), 10), ", "))
	case len(records) == 0:
		e.resultf("Nothing to remove.")
	}
	if len(stuck) == 0 && others.Stuck == nil {
		return nil
	} else if noLoop {
		e.progressf("No loop is running. After `devloop up`, the operator can run its finalizers.")
	}
	return exitStatus(exitFailed)
}

// leftBehindBy returns those of the namespaces, and of the scenarios that have created other objects, that the words name.
// Several failures may have kept one namespace, which has only the latest one's record, so the others are looked up in
// the saved evidence.
func leftBehindBy(namespaces []api.Record, creators, words []string, root config.Root) ([]api.Record, []string, error) {
	failures, _ := evidence.List(root.StateDir())
	candidates := slices.Clone(namespaces)
	for _, r := range namespaces {
		for _, failure := range failures {
			if failure.Shares(r) && slices.Contains(failure.KeptNamespaces, r.Namespace) {
				candidates = append(candidates, api.Record{Scenario: failure.Scenario, Test: failure.Test, Namespace: r.Namespace})
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(creators))) {
		candidates = append(candidates, api.Record{Scenario: name})
		if i := slices.IndexFunc(failures, func(r api.Record) bool { return r.Scenario == name }); i >= 0 {
			candidates = append(candidates, api.Record{Scenario: name, Test: failures[i].Test})
		}
	}
	named, err := recordsNamed(candidates, words, "namespace")
	namespaces = slices.DeleteFunc(namespaces, func(r api.Record) bool {
		return !slices.ContainsFunc(named, func(n api.Record) bool { return n.Namespace == r.Namespace })
	})
	return namespaces, scenariosOf(slices.DeleteFunc(named, func(r api.Record) bool { return r.Namespace != "" })), err
}

// recordsNamed returns the records that match any of the words from the command line, or all records if there
// are no words. A word that matches nothing is a usage error, in which what is the noun, such as "failure".
func recordsNamed(records []api.Record, words []string, what string) ([]api.Record, error) {
	for _, word := range words {
		if slices.ContainsFunc(records, func(r api.Record) bool { return r.Matches(word) }) {
			continue
		}
		if near, ok := phrase.Nearest(word, scenariosOf(records)); ok {
			return nil, usagef("found no %s of %q; did you mean %q?", what, word, near)
		}
		return nil, usagef("found no %s of %q", what, word)
	}
	return slices.DeleteFunc(records, func(r api.Record) bool { return len(words) > 0 && !slices.ContainsFunc(words, r.Matches) }), nil
}

func scenariosOf(records []api.Record) (names []string) {
	for _, r := range records {
		names = append(names, r.Scenario)
	}
	return names
}
