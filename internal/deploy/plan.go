package deploy

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/helm"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// plan is a release as one cluster will get it: the objects in the order of their application, and how the operators run.
type plan struct {
	*release.Release
	// operators starts with the first operator. It leaves out a further one whose Deployment a profile has turned off.
	operators []*runner.Spec
	// Refs lists every object of the release except its hooks. Other objects may be pruned.
	Refs []apply.Ref
	// early objects are applied before the operator runs. late ones are applied once its webhooks answer.
	early, late []manifest.Object
	// hooks are those of the charts. Helm runs the ones that are due in revisions.
	hooks     []manifest.Object
	revisions helm.Revisions
	// absent objects are of kinds that the cluster lacks. They join the backlog when their kind appears.
	absent []manifest.Object
	// backlog holds the objects that the cluster could not take before the operator started.
	backlog apply.Backlog
	// forcedLate is set once the late objects have been tried without waiting for the operator.
	forcedLate bool
	// rollouts are the other workloads that run the project's code.
	rollouts    []apply.Rollout
	certManager api.CertManager
}

// environment is everything that planning loads, queries and locks.
type environment interface {
	// loadImage makes sure that the nodes have a program's image, and returns the image's name.
	loadImage(context.Context, nodeimage.Request) (string, error)
	// isNamespaced reports the scope of a kind. If the cluster lacks the kind, meta.IsNoMatchError accepts the error.
	isNamespaced(schema.GroupVersionKind) (bool, error)
	hasCertManager(context.Context) (bool, error)
	// clusterCA returns the certificate by which the operator verifies the API server.
	clusterCA(context.Context) ([]byte, error)
	// userName returns the name by which the API server knows the user.
	userName(context.Context) (string, error)
	// isForeignNamespace reports whether a namespace exists and belongs to somebody else.
	isForeignNamespace(ctx context.Context, name string) (bool, error)
	// ownObjects lists the objects that devloop may add for an operator, other than its Deployment.
	ownObjects(*runner.Spec) []apply.Ref
	// reservePort locks a port of this machine for an operator, and reports whether it is free.
	reservePort(operator string, port int) bool
	// releaseIdlePorts unlocks an operator's ports unless it is using them, and reports whether it did.
	releaseIdlePorts(operator string) bool
}

// planner turns releases into plans. It acts only through env and ca.
type planner struct {
	env    environment
	ca     authority
	report apply.Progress
	// checkout is the checkout's ID.
	checkout string
	// runsPods is set if the cluster has nodes, loadsImages if devloop's images can reach them, and shared
	// if other people use the cluster.
	runsPods, loadsImages, shared bool

	// certManager caches whether the cluster has cert-manager. It is nil until a release needs to know.
	certManager *bool
	// absent caches the optional kinds that the cluster lacks.
	absent []schema.GroupVersionKind
	// ports holds the ports that were chosen for each operator on the host, by its name.
	ports map[string]runner.HostPorts
}

// findOperators returns a Spec with the workload of each of a release's operators, and the other objects. name is for
// the Deployment that devloop adds to manifests that have none.
func findOperators(r *release.Release, name string) (specs []*runner.Spec, _ []manifest.Object, notice string, _ error) {
	objects, settings, notice := manifest.WithWorkloads(r.Objects, name, r.Settings())
	// A profile's Helm values may turn a further operator off.
	settings = slices.DeleteFunc(settings, func(o config.Operator) bool {
		return len(r.Profile.Values) > 0 && !o.IsFirst() && !manifest.HasWorkloadFor(objects, o)
	})
	workloads, objects, err := manifest.FindOperators(objects, settings)
	if err != nil {
		return nil, nil, notice, &apply.ManifestError{Err: err}
	}
	for i, workload := range workloads {
		operator := r.Operators[slices.Index(r.Names(), settings[i].Name)]
		specs = append(specs, &runner.Spec{Operator: operator, Version: r.Version, Dir: r.Dir, Workload: workload})
	}
	return specs, objects, notice, nil
}

func (pl *planner) findOperators(r *release.Release) ([]*runner.Spec, []manifest.Object, error) {
	specs, objects, notice, err := findOperators(r, "devloop-operator-"+pl.checkout)
	pl.report.NoticeOnce(notice)
	return specs, objects, err
}

// makePlan decides what to apply for a release, and in which order. It does not change the release.
func (pl *planner) makePlan(ctx context.Context, r *release.Release) (*plan, error) {
	specs, objects, err := pl.findOperators(r)
	if err != nil {
		return nil, err
	}
	p := &plan{Release: r, operators: specs}
	objects = slices.DeleteFunc(copyObjects(objects), func(object manifest.Object) bool {
		scales := slices.ContainsFunc(specs, func(spec *runner.Spec) bool { return spec.Workload.ScaledBy(object.Unstructured) })
		if scales {
			pl.report.NoticeOnce(fmt.Sprintf("leaving out %s, so that one copy of the operator runs", apply.RefOf(object.Unstructured)))
		}
		return scales
	})
	built, err := pl.useImages(ctx, p, objects)
	if err != nil {
		return nil, err
	}
	objects, err = pl.supplyCertificates(ctx, p, objects)
	if err != nil {
		return nil, err
	}
	objects, p.absent, err = pl.placeInNamespaces(objects)
	if err != nil {
		return nil, err
	}
	p.rollouts = apply.RolloutsOf(objects, built)

	for _, spec := range specs {
		if err := pl.planOperator(ctx, r, spec, objects); err != nil {
			return nil, config.ErrorAbout(spec.Settings.Name, err)
		}
	}
	if err := pl.planHosts(p, objects); err != nil {
		return nil, err
	}
	if !pl.runsPods {
		objects = pl.withoutUnservedAPIs(objects, p.routes())
	}
	exemptDevloop(objects)
	publishNotReady(objects, p.routes())
	if !pl.loadsImages {
		for _, spec := range specs {
			routeToHost(objects, spec.Routes, spec.Ports)
		}
	}
	objects = append(missingNamespaces(objects, dependencyRefs(r), p.workloads()...), objects...)
	if pl.shared {
		if err := pl.confine(ctx, p.workloads(), objects); err != nil {
			return nil, err
		}
	}
	p.schedule(objects)
	for _, spec := range specs {
		if pl.loadsImages {
			p.Refs = append(p.Refs, deploymentOf(spec))
		}
		// A further operator may be removed from the settings, and its objects are then pruned.
		if !spec.Settings.IsFirst() {
			p.Refs = append(p.Refs, pl.env.ownObjects(spec)...)
		}
	}
	return p, nil
}

// planOperator sets what one of a release's operators needs in any mode. objects are the release's other objects.
func (pl *planner) planOperator(ctx context.Context, r *release.Release, spec *runner.Spec, objects []manifest.Object) error {
	spec.Workload = spec.Workload.WithoutElection().With(spec.Settings.Settings)
	if spec.Settings.IsFirst() {
		spec.Workload = spec.Workload.With(r.Profile.Settings)
	}
	if spec.Settings.Variant.Race {
		spec.Workload = spec.Workload.ReportingRaces()
	}
	spec.Routes = findRoutes(objects, spec.Workload)
	if spec.Settings.NoTap {
		return nil
	}
	return pl.planTap(ctx, spec)
}

// routes returns the routes of all operators.
func (p *plan) routes() (routes []runner.Route) {
	for _, spec := range p.operators {
		routes = append(routes, spec.Routes...)
	}
	return routes
}

// workloads returns the workload of each operator.
func (p *plan) workloads() (workloads []manifest.Operator) {
	for _, spec := range p.operators {
		workloads = append(workloads, spec.Workload)
	}
	return workloads
}

func deploymentOf(spec *runner.Spec) apply.Ref { return deploymentRef(spec.Workload.Deployment) }

func deploymentRef(d *appsv1.Deployment) apply.Ref {
	return apply.Ref{Group: appsv1.GroupName, Kind: "Deployment", Namespace: d.Namespace, Name: d.Name}
}

// planTap gives the tap its certificates, and turns on the operator's metrics.
func (pl *planner) planTap(ctx context.Context, spec *runner.Spec) error {
	root, err := pl.ca.root()
	if err != nil {
		return err
	}
	clusterCA, err := pl.env.clusterCA(ctx)
	if err != nil {
		return err
	}
	own, err := pl.ca.issue(root, certificateSpec{CommonName: "devloop-tap", IPAddresses: []string{"127.0.0.1"}})
	if err != nil {
		return err
	}
	spec.Tap = runner.TapSettings{
		Spec:  wire.TapSpec{CA: clusterCA, Cert: own.Cert, Key: own.Key},
		Trust: slices.Concat(clusterCA, []byte("\n"), root.Cert),
	}
	spec.Workload = runner.WithMetrics(spec.Workload, spec.Flags)
	return nil
}

// schedule sorts objects into the plan's steps. The custom resources that the operator's webhooks default, validate
// or convert come late, so that they pass through those.
func (p *plan) schedule(objects []manifest.Object) {
	intercepted, routed := interceptedKinds(objects), len(p.routes()) > 0
	for _, object := range objects {
		switch {
		case object.Hook:
			p.hooks = append(p.hooks, object)
		case routed && intercepted[object.GroupVersionKind().GroupKind()]:
			p.late = append(p.late, object)
		default:
			p.early = append(p.early, object)
		}
		if p.Version != "" && apply.IsKind(object, apply.KindCRD) {
			apply.Annotate(object.Unstructured, apply.AnnotationVersion, p.Version)
		}
	}
	p.Refs = apply.RefsOf(p.early, p.late)
	for _, spec := range p.operators {
		var read []*unstructured.Unstructured
		for _, object := range p.early {
			if spec.Workload.Reads(object) {
				read = append(read, object.Unstructured)
			}
		}
		spec.Configuration = apply.Digest(read)
	}
}

// interceptedKinds returns the kinds that objects define, and for which they also define a webhook.
func interceptedKinds(objects []manifest.Object) map[schema.GroupKind]bool {
	var rules []map[string]any
	for _, object := range objects {
		for _, hook := range apply.AdmissionWebhooks(object) {
			for _, item := range apply.Nested[[]any](hook, "rules") {
				rule, _ := item.(map[string]any)
				rules = append(rules, rule)
			}
		}
	}
	kinds := map[schema.GroupKind]bool{}
	for _, crd := range apply.CRDs(objects) {
		resource := kube.Stored(crd.Unstructured)
		matches := func(rule map[string]any) bool {
			lists := func(field, name string) bool {
				return slices.ContainsFunc(apply.Nested[[]any](rule, field), func(item any) bool { return item == name || item == "*" || item == "*/*" })
			}
			return lists("apiGroups", resource.Group) && lists("resources", resource.Resource)
		}
		kind := schema.GroupKind{Group: resource.Group, Kind: kube.Text(crd.Object, "spec", "names", "kind")}
		kinds[kind] = len(apply.ClientConfigs(crd)) > 0 || slices.ContainsFunc(rules, matches)
	}
	return kinds
}

func copyObjects(objects []manifest.Object) []manifest.Object {
	objects = slices.Clone(objects)
	for i := range objects {
		objects[i].Unstructured = objects[i].DeepCopy()
	}
	return objects
}
