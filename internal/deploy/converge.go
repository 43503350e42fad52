package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/helm"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// The objects of a plan and its operator may each need the other. So devloop applies what the cluster takes, starts
// the operator, and keeps trying the rest while the operator starts and after that.

const (
	// retryInterval spaces the tries while the operator starts.
	retryInterval = 250 * time.Millisecond
	// suspendTimeout is how long the API server may keep calling a webhook that has been suspended.
	suspendTimeout = 3 * time.Second
	// An operator that is not ready after stallTimeout may be waiting for one of the objects that wait for its
	// webhooks. debugStallTimeout also leaves time for Delve to load the program.
	stallTimeout      = 5 * time.Second
	debugStallTimeout = 30 * time.Second

	// registerTimeout is how long an operator that is ready may take to register a CRD of its own API group.
	registerTimeout = 10 * time.Second

	// maxStaleTries limits the new pods for an operator that changes a mounted Secret at each start, and always fails.
	maxStaleTries = 2

	// annotationUnchecked marks an object that was applied past the operator's webhooks. Removing it is an update,
	// which the webhooks then see.
	annotationUnchecked = kube.LabelPrefix + "unchecked"
)

// applyEarly applies what the cluster takes before the operator runs, and leaves the rest in the plan's backlog.
func (d *Deployer) applyEarly(ctx context.Context, p *plan) error {
	err := d.pastStoppedWebhooks(ctx, p, func() error {
		if err := d.inventory.Add(ctx, p.Refs); err != nil {
			return err
		} else if err := d.applier.ApplyAll(ctx, p.beforeHooks()); apply.IgnoreWaiting(err) != nil {
			return err
		}
		return p.revisions.Begin(ctx, helm.Plan{Objects: slices.Concat(p.early, p.late, p.hooks), Absent: p.absent, Inventory: d.inventory})
	})
	if err != nil {
		return err
	}
	// An APIService follows the operator's start. Until its server runs, it only breaks discovery. And until kube-proxy
	// knows its Service, the API server's connection leaves the cluster, where a proxy may accept it and keep it for good.
	var apis []manifest.Object
	p.backlog.Objects = nil
	for _, object := range p.early {
		if apply.IsKind(object, apply.KindAPIService) {
			apis = append(apis, object)
		} else if !apply.IsWebhookConfiguration(object) {
			p.backlog.Objects = append(p.backlog.Objects, object)
		}
	}
	if err := d.pastStoppedWebhooks(ctx, p, func() error { return d.applier.Drain(ctx, &p.backlog, 0) }); apply.IsWaiting(err) {
		// Say so now, since the operator may fail to start for want of these objects.
		d.Report.NoticeOnce(fmt.Sprintf("starting the operator without %s, which the cluster cannot take yet", namesOf(p.backlog.Objects)))
	} else if err != nil {
		return err
	}
	p.backlog.Objects = append(p.backlog.Objects, apis...)
	return d.applyWebhooks(ctx, p)
}

// applyWebhooks applies the plan's webhook configurations. They follow the other objects, since their server may not run yet.
// One that a chart has left as a hook is applied too, since devloop may have suspended it or moved the operator's port.
func (d *Deployer) applyWebhooks(ctx context.Context, p *plan) error {
	var configurations []manifest.Object
	for _, object := range slices.Concat(p.hooks, p.early) {
		if !apply.IsWebhookConfiguration(object) {
			continue
		}
		if object.Hook && !d.applier.IsCurrent(object) {
			resource, err := d.kube.Resource(object.GroupVersionKind(), "")
			if err == nil {
				_, err = resource.Get(ctx, object.GetName(), metav1.GetOptions{})
			}
			if apierrors.IsNotFound(err) || slices.Contains(p.Refs, apply.RefOf(object.Unstructured)) {
				continue
			} else if err != nil {
				return err
			}
		}
		configurations = append(configurations, object)
	}
	return d.applier.ApplyAll(ctx, configurations)
}

// pastStoppedWebhooks calls do. If a webhook does not answer, it calls do again with the operator's webhooks suspended.
func (d *Deployer) pastStoppedWebhooks(ctx context.Context, p *plan, do func() error) error {
	if err := do(); !apply.LacksWebhook(err) {
		return err
	}
	timeout := suspendTimeout
	if len(p.Dependencies) > 0 {
		timeout = webhookTimeout
	}
	return d.applier.WithoutAdmission(ctx, func() error { return kube.Retry(ctx, timeout, apply.LacksWebhook, do) })
}

// awaitOperators waits for the operators, and meanwhile applies what becomes possible. If some fail, and the cluster
// has got further objects, changed volumes or another operator since they started, it starts them again, since they may have lacked those.
func (d *Deployer) awaitOperators(ctx context.Context, p *plan) error {
	for try := 0; ; try++ {
		p.backlog.Changed = false
		var result awaited
		err := d.applyWhileStarting(ctx, p, func(ctx context.Context) (err error) {
			result, err = d.Operators.await(ctx, p.operators)
			return err
		})
		if _, failed := errors.AsType[*runner.OperatorError](err); !failed {
			return err
		}
		if err := d.catchUp(ctx, p, true); err != nil {
			return err
		}
		ranHooks, hookErr := p.revisions.Finish(ctx, 0)
		if apply.IgnoreWaiting(hookErr) != nil {
			// The hook may have failed for want of the operator. The error stays the hook's, so that the next save runs that again.
			return fmt.Errorf("%w\nThe operator had failed before that: %s", hookErr, err.Error())
		}
		stale := try < maxStaleTries && d.Operators.deleteStalePods(ctx, result.failed)
		lacked := "all of the manifests were applied"
		switch {
		case stale:
			lacked = "its volumes had the latest Secrets and ConfigMaps"
		case p.backlog.Changed || ranHooks:
		case result.early:
			lacked = "the other operators were ready"
		default:
			return err
		}
		var again ConvergeOptions
		for _, spec := range result.failed {
			again.Restart = append(again.Restart, spec.Settings.Name)
			d.Report.Notice(config.About(spec.Settings.Name, "starting the operator again, since it failed before "+lacked))
		}
		if err := d.Operators.run(ctx, p, result.failed, again); err != nil {
			return err
		}
	}
}

// applyWhileStarting calls catchUp regularly, until await returns.
func (d *Deployer) applyWhileStarting(ctx context.Context, p *plan, await func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready := make(chan error, 1)
	go func() { ready <- await(ctx) }()
	stalledAt := time.Now().Add(stallTimeout)
	if slices.ContainsFunc(p.operators, func(spec *runner.Spec) bool { return spec.Settings.Mode == config.ModeDebug }) {
		stalledAt = time.Now().Add(debugStallTimeout)
	}
	for {
		select {
		case err := <-ready:
			return err
		case now := <-time.After(retryInterval):
			if err := d.catchUp(ctx, p, now.After(stalledAt)); err != nil {
				cancel()
				<-ready
				return err
			}
		}
	}
}

// catchUp tries the plan's backlog once. If the operator is stalled, it also applies the late objects, and then runs
// the hooks that would otherwise follow its start, since it may need their results.
func (d *Deployer) catchUp(ctx context.Context, p *plan, stalled bool) error {
	if err := d.placeAbsent(ctx, p); err != nil {
		return err
	}
	if err := d.applier.Try(ctx, &p.backlog); apply.IgnoreWaiting(err) != nil {
		return err
	}
	if !stalled {
		return nil
	} else if p.forcedLate {
		ranHooks, err := p.revisions.Continue(ctx, stallTimeout)
		p.backlog.Changed = p.backlog.Changed || ranHooks
		return err
	}
	p.forcedLate = true
	return d.forceLate(ctx, p)
}

// forceLate applies the late objects although the operator is not ready, past its webhooks if those do not answer.
// `kubectl apply` does the same when it creates them before the webhook configurations.
func (d *Deployer) forceLate(ctx context.Context, p *plan) error {
	late := apply.Backlog{Objects: p.late}
	defer func() { p.backlog.Changed = p.backlog.Changed || late.Changed }()
	if err := d.applier.Try(ctx, &late); !kube.IsWebhookFailure(err) {
		return apply.IgnoreWaiting(err)
	}
	late.Objects = copyObjects(late.Objects)
	for _, object := range late.Objects {
		apply.Annotate(object.Unstructured, annotationUnchecked, "true")
	}
	d.Report.NoticeOnce(fmt.Sprintf("applying %s past the operator's webhooks, since it is not ready and may need that; they check it once they answer",
		namesOf(late.Objects)))
	err := d.applier.WithoutAdmission(ctx, func() error { return d.applier.Drain(ctx, &late, suspendTimeout) })
	if apply.IgnoreWaiting(err) != nil {
		return err
	}
	return d.applyWebhooks(ctx, p)
}

// awaitOwnKinds adds to the plan the objects whose kinds have appeared. It waits for those that one of the plan's
// APIServices is to serve, and for those in the API group of one of its CRDs. Other kinds may never appear, so they
// must not delay a save.
func (d *Deployer) awaitOwnKinds(ctx context.Context, p *plan) error {
	for began := time.Now(); ; {
		if err := d.placeAbsent(ctx, p); err != nil {
			return err
		}
		patience, err := p.missingOwnKind()
		if err == nil || time.Since(began) > patience {
			return err
		}
		if err := sleep.For(ctx, retryInterval); err != nil {
			return err
		}
	}
}

// missingOwnKind returns an error if an absent object is of one of the project's own kinds, and how long that kind
// may take to appear.
func (p *plan) missingOwnKind() (patience time.Duration, _ error) {
	for _, object := range p.absent {
		kind := object.GroupVersionKind()
		if slices.Contains(p.Refs, apply.Ref{Group: apply.KindAPIService.Group, Kind: apply.KindAPIService.Kind, Name: kind.Version + "." + kind.Group}) {
			return apply.SettleTimeout, fmt.Errorf("%s: apply %s: its APIService does not serve that kind; check its spelling, and the server behind the APIService",
				object.Source, apply.RefOf(object.Unstructured))
		}
		for own := range customKinds(p.early) {
			if own.Group == kind.Group {
				return registerTimeout, noSuchKind(object)
			}
		}
	}
	return 0, nil
}

// placeAbsent moves the objects whose kinds have appeared into the plan's backlog.
func (d *Deployer) placeAbsent(ctx context.Context, p *plan) error {
	if len(p.absent) == 0 || !d.FindNewKinds(ctx) {
		return nil
	}
	placed, absent, err := d.planner.placeInNamespaces(p.absent)
	if err != nil {
		return err
	}
	placed = append(missingNamespaces(placed, slices.Concat(p.Refs, dependencyRefs(p.Release))), placed...)
	// No hook among them is due, since Revisions.Begin has made ordinary objects of those.
	plain, _ := helm.SplitHooks(placed)
	p.absent = absent
	p.Refs, p.backlog.Objects = slices.Concat(p.Refs, apply.RefsOf(plain)), slices.Concat(p.backlog.Objects, plain)
	return d.inventory.Add(ctx, p.Refs)
}

// FindNewKinds reports whether the cluster now has a kind whose objects were skipped, so that Converge would apply
// them. It reports that only once.
func (d *Deployer) FindNewKinds(ctx context.Context) bool {
	found := slices.ContainsFunc(d.planner.absent, func(kind schema.GroupVersionKind) bool {
		// Ask for the one group: refreshing all of discovery would slow down a save.
		var list metav1.APIResourceList
		err := d.kube.Discovery().RESTClient().Get().AbsPath("/apis", kind.Group, kind.Version).MaxRetries(0).Do(ctx).Into(&list)
		return err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind })
	})
	if found {
		d.planner.absent = nil
	}
	return found
}

// reportAbsent tells the user of the kinds whose objects are skipped.
func (d *Deployer) reportAbsent(objects []manifest.Object) {
	for _, object := range objects {
		kind := object.GroupVersionKind().GroupKind()
		d.Report.NoticeOnce(fmt.Sprintf("skipping every %s, since the cluster has no CRD for %s; to apply them, add it to `dependencies` in %s",
			kind.Kind, kind, config.FileName))
	}
}

// namesOf names a few of the objects.
func namesOf(objects []manifest.Object) string {
	var names []string
	for _, r := range apply.RefsOf(objects) {
		names = append(names, r.String())
	}
	return strings.Join(phrase.Few(names, 3), ", ")
}
