package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// In a shared cluster devloop writes only to objects that it creates, so that its label always
// means that it may change and delete one. Any other is used as it is, or refused.

// ownName keeps devloop's own objects apart from those of other checkouts.
func (a *applier) ownName(name string) string {
	if a.shared {
		return name + "-" + a.checkout
	}
	return name
}

// foreign returns what the cluster has under an object's name, if that is not the checkout's to change.
func (a *applier) foreign(ctx context.Context, r ref) (*metav1.PartialObjectMetadata, error) {
	if !a.shared {
		return nil, nil
	}
	mapping, err := a.kube.Mapping(r.kind().WithVersion(""))
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	live, err := a.kube.Metadata.Resource(mapping.Resource).Namespace(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil || live.Labels[kube.LabelCheckout] == a.checkout {
		return nil, ignoreNotFound(err)
	}
	if r.Kind == "ServiceAccount" && furniture(r, live) {
		// It belongs to whoever has the namespace.
		if namespace, err := a.foreign(ctx, ref{Kind: kindNamespace.Kind, Name: r.Namespace}); namespace == nil {
			return nil, err
		}
	}
	return live, nil
}

// borrowed reports whether somebody else's object serves in this one's place. It refuses one that does not.
func (a *applier) borrowed(ctx context.Context, object manifest.Object) (bool, error) {
	r := refOf(object.Unstructured)
	header, err := a.foreign(ctx, r)
	if header == nil || is(object, kindNamespace) {
		return header != nil, err
	}
	resource, err := a.kube.Resource(object.GroupVersionKind(), r.Namespace)
	if err != nil {
		return false, refused(object, err)
	}
	live, err := resource.Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil {
		return false, ignoreNotFound(err)
	}
	applied, err := resource.Apply(ctx, r.Name, object.Unstructured, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true, DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsInvalid(err) {
		return false, fmt.Errorf("%s: compare %s: %w", object.Source, r, err)
	} else if err == nil && reflect.DeepEqual(substance(live), substance(applied)) {
		return true, nil
	}
	return false, refused(object, fmt.Errorf("the cluster has one that differs, %s; leave it out, rename it or delete it there, or %s", madeBy(header), a.handOver(r)))
}

func substance(object *unstructured.Unstructured) map[string]any {
	content := maps.Clone(object.Object)
	delete(content, "metadata")
	delete(content, "status")
	return content
}

func madeBy(live metav1.Object) string {
	if checkout := live.GetLabels()[kube.LabelCheckout]; checkout != "" {
		return "which belongs to another checkout (" + checkout + ")"
	}
	return "which devloop did not make"
}

func (a *applier) handOver(r ref) string {
	words := []string{"label", "--overwrite", strings.ToLower(r.kind().String()), r.Name, kube.LabelCheckout + "=" + a.checkout}
	if r.Namespace != "" {
		words = append(words, "-n", r.Namespace)
	}
	return "let devloop change it and, at `devloop down`, delete it:\n  kubectl --kubeconfig \"$(devloop kubeconfig)\" " + shell.Command(words...)
}

// checkShared refuses, before any of it is applied, a plan that a shared cluster cannot take.
func (d *Deployer) checkShared(ctx context.Context, p *plan) error {
	if !d.applier.shared {
		return nil
	}
	const setRegistry = "set cluster.registry to a registry that the nodes can pull from"
	if !p.pods && len(p.routes) > 0 {
		return &ManifestError{errors.New("the operator has webhooks, which an existing cluster reaches through a pod; " + setRegistry)}
	} else if !p.pods && len(p.Images) > 0 {
		return &ManifestError{errors.New("`images` have no way to the nodes of an existing cluster; " + setRegistry)}
	}
	return d.applier.checkAll(ctx, slices.DeleteFunc(slices.Clone(p.early), d.applier.current))
}

// checkAlone refuses a cluster that has the operator already, whether or not devloop would apply its own.
func (d *Deployer) checkAlone(ctx context.Context, r *Release) error {
	if !d.applier.shared {
		return nil
	}
	operator, _, err := d.findOperator(r)
	if err != nil {
		return err
	}
	namespace, name := operator.Deployment.Namespace, operator.Deployment.Name
	if d.plan != nil && d.plan.operator.Deployment.Name == name && d.plan.operator.Deployment.Namespace == namespace {
		return nil
	}
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		r := ref{Group: "apps", Kind: kind, Namespace: namespace, Name: name}
		if live, err := d.applier.foreign(ctx, r); err != nil {
			return err
		} else if live != nil {
			return &ManifestError{fmt.Errorf("the cluster runs the operator already, as %s, %s; two would fight over the same objects, so remove that one or use another cluster", r, madeBy(live))}
		}
	}
	return nil
}

// checkAll names every object that stands in the way of these, not only the first.
func (a *applier) checkAll(ctx context.Context, objects []manifest.Object) error {
	var refusals []error
	for _, object := range objects {
		_, err := a.borrowed(ctx, object)
		if _, isRefusal := errors.AsType[*ManifestError](err); isRefusal {
			refusals = append(refusals, err)
		} else if err != nil {
			return err
		}
	}
	return errors.Join(refusals...)
}

// rootCA verifies the API server for a pod. In a shared cluster the kubeconfig's CA may be that of
// a proxy, or absent.
func (d *Deployer) rootCA() ([]byte, error) {
	if !d.applier.shared || d.shipper == nil {
		return d.kube.Config.CAData, nil
	}
	ctx, cancel := context.WithTimeout(d.life, settleTimeout)
	defer cancel()
	published, err := d.kube.CoreV1().ConfigMaps(inventoryNamespace).Get(ctx, kube.RootCAConfigMap, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the CA that pods trust: %w", err)
	}
	return []byte(published.Data[corev1.ServiceAccountRootCAKey]), nil
}
