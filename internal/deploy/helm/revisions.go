package helm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// hookGrace is how long an object may wait before the hooks that should follow it are run first.
const hookGrace = 5 * time.Second

// Revisions are those of several releases that are deployed together: Begin, then an apply of the ordinary objects, then
// Finish. After a cancellation or an error, a later call continues where the earlier one stopped, and repeats no
// hook. Only a hook that fails ends its revision. For deployed revisions the methods do nothing.
type Revisions []*Revision

// Plan holds the objects that Releases.Render returned, with devloop's changes.
type Plan struct {
	// Objects include the hooks.
	Objects []manifest.Object
	// Absent objects are of kinds that the cluster lacks. Begin turns the due hooks among them into ordinary objects, in
	// place, so that they are applied when their kinds appear.
	Absent []manifest.Object
	// Inventory is the one that prunes the objects.
	Inventory *apply.Inventory
}

// SplitHooks separates the ordinary objects from the hooks.
func SplitHooks(objects []manifest.Object) (ordinary, hooks []manifest.Object) {
	for _, object := range objects {
		if object.Hook {
			hooks = append(hooks, object)
		} else {
			ordinary = append(ordinary, object)
		}
	}
	return ordinary, hooks
}

// Due returns those of the hooks that the revisions are to run.
func (rs Revisions) Due(hooks []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(hooks), func(hook manifest.Object) bool {
		return !slices.ContainsFunc(rs, func(r *Revision) bool { return r.isDue(hook) })
	})
}

// Begin applies the plan's namespaces and CRDs, starts Helm, and runs the pre-install or pre-upgrade hooks.
func (rs Revisions) Begin(ctx context.Context, p Plan) error {
	for _, r := range rs {
		if r.deployed {
			continue
		} else if err := kube.Retry(ctx, apply.SettleTimeout, isSettling, func() error { return r.begin(ctx, p) }); err != nil {
			return err
		}
	}
	return nil
}

// isSettling reports whether a hook waits for something that needs no operator, such as a new namespace's ServiceAccount.
func isSettling(err error) bool { return apply.IsWaiting(err) && !kube.IsWebhookFailure(err) }

// Finish runs the post-install or post-upgrade hooks, and lets Helm record the revisions as deployed. If the cluster
// cannot take a hook within patience, it returns an apply.WaitingError. ranHooks reports whether any hook got further.
func (rs Revisions) Finish(ctx context.Context, patience time.Duration) (ranHooks bool, _ error) {
	err := kube.Retry(ctx, patience, apply.IsWaiting, func() error {
		for _, r := range rs {
			ran, err := r.advance(ctx, true)
			ranHooks = ranHooks || ran
			if err != nil {
				return err
			}
		}
		return nil
	})
	return ranHooks, err
}

// Continue is like Finish, but returns without an error once a hook must wait, or when limit has passed.
func (rs Revisions) Continue(ctx context.Context, limit time.Duration) (ranHooks bool, _ error) {
	// A deadline would not do, since a request may fail by it just before the context ends.
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(limit, cancel).Stop()
	ranHooks, err := rs.Finish(limited, 0)
	if errors.Is(err, context.Canceled) {
		return ranHooks, ctx.Err()
	}
	return ranHooks, apply.IgnoreWaiting(err)
}

// Drain applies the backlog as Applier.Drain does. If objects still wait after hookGrace, it first runs the remaining hooks,
// which may supply what those wait for, such as a webhook's CA bundle.
func (rs Revisions) Drain(ctx context.Context, a *apply.Applier, b *apply.Backlog, patience time.Duration) error {
	if rs.Unfinished() {
		if err := a.Drain(ctx, b, hookGrace); !apply.IsWaiting(err) {
			return err
		} else if _, err := rs.Finish(ctx, 0); apply.IgnoreWaiting(err) != nil {
			return err
		}
	}
	return a.Drain(ctx, b, patience)
}

// Unfinished reports whether Helm is waiting for Finish.
func (rs Revisions) Unfinished() bool {
	return slices.ContainsFunc(rs, func(r *Revision) bool { return r.operation != nil })
}
