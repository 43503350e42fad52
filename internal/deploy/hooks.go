package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// forInstall leaves out the hooks that are for upgrades alone.
func forInstall(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return o.Hook != nil && o.Hook.UpgradeOnly })
}

func splitHooks(objects []manifest.Object) (plain, before, after []manifest.Object) {
	for _, object := range objects {
		switch {
		case object.Hook == nil:
			plain = append(plain, object)
		case object.Hook.After:
			after = append(after, object)
		default:
			before = append(before, object)
		}
	}
	return plain, before, after
}

// foundations picks what even a hook needs before it can run.
func foundations(objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return !is(o, kindNamespace) && !is(o, kindCRD) })
}

// runHooksOnce runs the operator's hooks of one moment: those of an install the first time, and
// those of an upgrade when one of them has changed, or the operator's version has.
func (d *Deployer) runHooksOnce(ctx context.Context, p *plan, moment string, hooks []manifest.Object) error {
	upgrade := slices.DeleteFunc(slices.Clone(hooks), func(o manifest.Object) bool { return o.Hook.InstallOnly })
	return d.once(ctx, "hooks-"+moment, digest([]string{digest(upgrade), p.Version}), func() error {
		if _, installed := d.done["hooks-"+moment]; installed {
			hooks = upgrade
		} else {
			hooks = forInstall(hooks)
		}
		if len(hooks) == 0 {
			return nil
		}
		defer d.Report.Stage("hooks")()
		return d.runHooks(ctx, hooks)
	})
}

// runHooks runs a chart's hooks as Helm does: by weight, each Job or Pod afresh and to its end.
func (d *Deployer) runHooks(ctx context.Context, hooks []manifest.Object) error {
	// After a newer save has cancelled the wait, the next call goes on with what was begun.
	defer func() {
		if ctx.Err() == nil {
			for _, hook := range hooks {
				delete(d.begun, digest(hook.Object))
			}
		}
	}()
	runs := func(o manifest.Object) bool { return o.GetKind() == "Job" || o.GetKind() == "Pod" }
	last := func(o manifest.Object) int {
		if runs(o) {
			return 5
		}
		return rank(o)
	}
	hooks = slices.Clone(hooks)
	slices.SortStableFunc(hooks, func(x, y manifest.Object) int {
		return cmp.Or(cmp.Compare(x.Hook.Weight, y.Hook.Weight), cmp.Compare(last(x), last(y)), cmp.Compare(x.GetName(), y.GetName()))
	})
	for _, hook := range hooks {
		if runs(hook) && !d.Cluster.Info().RunsPods() {
			d.Report.Notice(fmt.Sprintf("skipping the hook %s, since this cluster runs no pods", refOf(hook.Unstructured)))
			continue
		} else if content := digest(hook.Object); runs(hook) && !d.begun[content] {
			if err := d.removeHook(ctx, hook); err != nil {
				return err
			}
			d.begun[content] = true
		}
		if err := d.applier.applyAll(ctx, []manifest.Object{hook}, nil); err != nil {
			return err
		}
		if runs(hook) {
			if err := d.awaitWorkload(ctx, hook); err != nil {
				return err
			}
		}
	}
	for _, hook := range slices.Backward(hooks) {
		if hook.Hook.Fleeting && !slices.Contains(neverPruned, hook.GroupVersionKind().GroupKind()) {
			if err := d.removeHook(ctx, hook); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeHook deletes what an earlier run of a hook left.
func (d *Deployer) removeHook(ctx context.Context, hook manifest.Object) error {
	d.applier.applied.Delete(refOf(hook.Unstructured))
	resource, err := d.kube.Resource(hook.GroupVersionKind(), hook.GetNamespace())
	if err != nil {
		return err
	}
	live, err := resource.Get(ctx, hook.GetName(), metav1.GetOptions{})
	if err != nil || live.GetLabels()[kube.LabelCheckout] != d.Project.ID {
		return ignoreNotFound(err)
	}
	return deleteAndWait(ctx, resource, hook.GetName())
}
