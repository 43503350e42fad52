package leftover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// Outcome is the result of removing what was recorded.
type Outcome struct {
	// Removed leaves out what went with its namespace or owner.
	Removed []remove.Object
	// Hidden are objects that stay, but that the suite would not find on a new cluster, and so must not see: what any
	// suite keeps, and those of its own that a kept object needs or that are still being deleted.
	Hidden []remove.Object
	// Stuck says why the removal did not finish. The suite can still run, so show it as a warning.
	Stuck    error
	Deployed Deployed
}

// Begin removes what earlier runs of a suite left, and returns the Record of its next run. Call it once the operator
// is deployed, and again for each iteration, after closing the last one's Record. suite is any key that stays the same
// between runs. runs reports whether a scenario is about to run, in which case its kept objects go too; kept namespaces never do.
func Begin(ctx context.Context, cluster *namespace.Cluster, suite string, runs func(scenario string) bool) (*Record, error) {
	files, unlock, err := lockFiles(ctx, cluster.StateDir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	outcome, err := sweep{chosen: func(e entry) bool { return e.Suite == suite }, runs: runs}.run(ctx, cluster, files)
	if err != nil {
		return nil, fmt.Errorf("remove what earlier tests left: %w", err)
	}
	record, err := create(filepath.Join(cluster.StateDir, dirName), suite)
	if err != nil {
		return nil, err
	}
	record.Outcome = outcome
	return record, nil
}

// Clean removes what the named scenarios of any suite created, kept or not, except what another scenario keeps. What a
// suite created outside a test has the scenario "". Remove the kept namespaces first: the CRDs of the objects in one
// that devloop made may stay otherwise. With force, Clean removes the finalizers that no controller handles. It asks
// nothing of the cluster if nothing is recorded.
func Clean(ctx context.Context, cluster *namespace.Cluster, force bool, named func(scenario string) bool) (Outcome, error) {
	files, unlock, err := lockFiles(ctx, cluster.StateDir)
	if err != nil {
		return Outcome{}, err
	}
	defer unlock()
	if len(files) == 0 {
		return Outcome{}, nil
	}
	return sweep{chosen: func(e entry) bool { return named(e.Scenario) }, runs: named, cleaning: true, force: force}.run(ctx, cluster, files)
}

// Scenarios names the scenarios that have created what is recorded, some of them repeatedly.
func Scenarios(ctx context.Context, cluster *namespace.Cluster) (names []string, _ error) {
	files, unlock, err := lockFiles(ctx, cluster.StateDir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for _, entries := range files {
		for _, e := range entries {
			names = append(names, e.Scenario)
		}
	}
	return names, nil
}

// Forget deletes the records, once their cluster has gone.
func Forget(stateDir string) error { return os.RemoveAll(filepath.Join(stateDir, dirName)) }

// lockFiles reads the files of all Records. Until unlock is called, no other process can read, add or delete any.
func lockFiles(ctx context.Context, stateDir string) (files map[string][]entry, unlock func(), _ error) {
	dir := filepath.Join(stateDir, dirName)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, remove.Interval/10); err != nil {
		return nil, nil, err
	}
	files, err := readFiles(dir)
	if err != nil {
		return nil, nil, errors.Join(err, lock.Unlock())
	}
	return files, func() { _ = lock.Unlock() }, nil
}

// sweep is one removal of recorded objects.
type sweep struct {
	chosen func(entry) bool
	// runs reports whether the objects that a scenario keeps may go.
	runs func(scenario string) bool
	// cleaning also removes the namespaces that those scenarios keep, and waits for what was deleted earlier.
	cleaning, force bool

	entries        map[types.UID]entry
	keptNamespaces sets.Set[string]
	deployed       Deployed
}

// run removes the chosen objects, and then the files that list nothing of any further use.
func (s sweep) run(ctx context.Context, cluster *namespace.Cluster, files map[string][]entry) (Outcome, error) {
	client, err := cluster.Client()
	if err != nil {
		return Outcome{}, err
	}
	g, err := s.survey(ctx, cluster, client, files)
	if err != nil {
		return Outcome{}, err
	}
	doomed, hidden := s.plan(g)
	outcome := Outcome{Removed: doomed, Hidden: hidden, Deployed: s.deployed}
	outcome.Stuck = Remover{Client: client, Timeout: Timeout, Force: s.force}.Remove(ctx, doomed...)
	if outcome.Stuck != nil {
		outcome.Removed, outcome.Hidden = nil, append(hidden, doomed...)
	}
	gone := g.Under(func(o remove.Object) bool {
		return slices.ContainsFunc(outcome.Removed, func(removed remove.Object) bool { return removed.UID == o.UID })
	})
	matters := func(e entry) bool {
		o, present := g.byUID[e.UID]
		return e.open || !s.chosen(e) || g.unlisted.Has(e.Resource) || present && !gone.Has(e.UID) && !s.deployed.Has(o)
	}
	for path, entries := range files {
		if !slices.ContainsFunc(entries, matters) {
			_ = os.Remove(path)
		}
	}
	return outcome, ctx.Err()
}

// survey fills in the sweep's facts. It reads every kind only if there is something to remove, since that is slow.
func (s *sweep) survey(ctx context.Context, cluster *namespace.Cluster, client *kube.Client, files map[string][]entry) (g Graph, err error) {
	s.entries, s.keptNamespaces = map[types.UID]entry{}, sets.New[string]()
	resources := sets.New[string]()
	for _, entries := range files {
		for _, e := range entries {
			s.entries[e.UID] = e
			if s.chosen(e) || e.Kept {
				resources.Insert(e.Resource)
			}
		}
	}
	s.deployed, err = readDeployed(ctx, client, cluster.Checkout)
	if err != nil {
		return g, err
	}
	kept, err := cluster.Kept(ctx)
	if err != nil || len(kept)+len(resources) == 0 {
		return g, err
	}
	for _, r := range kept {
		if !s.cleaning || !s.runs(r.Scenario) {
			s.keptNamespaces.Insert(r.Namespace)
		}
	}
	resources.Insert(remove.Namespaces.Resource)
	g, err = ReadGraph(ctx, client, func(kind kube.Listable) bool { return resources.Has(kind.GroupResource().String()) })
	if doomed, _ := s.plan(g); err != nil || len(doomed) == 0 {
		return g, err
	}
	return ReadGraph(ctx, client, nil)
}

// plan decides which objects to remove, and which of those that stay to hide from the suite.
func (s sweep) plan(g Graph) (doomed, hidden []remove.Object) {
	untouchable := func(o remove.Object) bool { return s.entries[o.UID].open || s.deployed.Has(o) }
	recorded := func(o remove.Object) bool {
		e, ok := s.entries[o.UID]
		return ok && s.chosen(e) && !untouchable(o)
	}
	keptNamespace := func(o remove.Object) bool { return IsNamespace(o) && s.keptNamespaces.Has(o.Name) }
	// A recorded namespace, owner or CRD stays if its deletion would take along an object that is not the suite's.
	ours := g.Under(recorded)
	othersNeed := g.Needs(func(o remove.Object) bool {
		return !ours.Has(o.UID) || untouchable(o) || IsCRD(o) && g.unlisted.Has(o.Name)
	})
	stays := g.Needs(func(o remove.Object) bool {
		e := s.entries[o.UID]
		runsAgain := recorded(o) && (e.Scenario == "" || s.runs(e.Scenario))
		// A run does not wait for what was deleted earlier: a namespace takes seconds to go, and a finalizer may be stuck.
		terminating := !s.cleaning && recorded(o) && o.DeletionTimestamp != nil
		return keptNamespace(o) || s.keptNamespaces.Has(o.Namespace) || e.Kept && !runsAgain || terminating
	})
	removable := func(o remove.Object) bool { return recorded(o) && !othersNeed.Has(o.UID) }
	for _, o := range g.Objects {
		home := g.byRef[namespaceRef(o.Namespace)]
		switch {
		case untouchable(o):
		case removable(home) || home.DeletionTimestamp != nil || home.Labels[kube.LabelScenarioOf] != "":
			// The object is removed, kept or hidden with its namespace.
		case stays.Has(o.UID) && (removable(o) || keptNamespace(o) || s.entries[o.UID].Kept):
			hidden = append(hidden, o)
		case removable(o):
			doomed = append(doomed, o)
		}
	}
	return doomed, hidden
}
