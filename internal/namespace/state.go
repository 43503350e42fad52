package namespace

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// The labels and the annotation of a scenario's namespace, and the values of labelState.
const (
	labelState    = kube.LabelPrefix + "state"
	labelScenario = kube.LabelPrefix + "scenario"
	labelBuild    = kube.LabelPrefix + "build"
	labelTime     = kube.LabelPrefix + "time"
	// annotationRecord holds the Record as JSON, since labels cannot hold a test's name.
	annotationRecord = kube.LabelPrefix + "record"

	stateRunning  = "running"
	stateKept     = "kept"
	stateRemoving = "removing"
)

// objectMeta describes the namespace with the given name, which is one of r's.
func objectMeta(name string, r api.Record, state string) metav1.ObjectMeta {
	// These can be of any size, and the size of annotations is limited.
	r.Timings, r.Steps, r.Unmet, r.ReconcileError = nil, nil, nil, nil
	record, _ := json.Marshal(r)
	return metav1.ObjectMeta{
		Name: name,
		Labels: map[string]string{
			labelState:    state,
			labelScenario: slug(r.Scenario, maxLabel),
			labelBuild:    r.Build,
			labelTime:     r.Began.UTC().Format(evidence.CompactTime),
		},
		Annotations: map[string]string{annotationRecord: string(record)},
	}
}

// Create creates the namespace that r names. It returns the path of a kubeconfig for it, and the cluster's resource
// version at its creation. pods says whether the cluster runs pods.
func (c *Cluster) Create(ctx context.Context, r api.Record, pods bool) (kubeconfig string, version uint64, err error) {
	client, err := c.Client()
	if err != nil {
		return "", 0, err
	}
	created, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: c.owned(r.Namespace, r, stateRunning)}, metav1.CreateOptions{})
	if err != nil {
		return "", 0, err
	}
	if pods {
		// Pods are refused until the default ServiceAccount exists, and the controller that creates it may be slow.
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
		_, err := client.CoreV1().ServiceAccounts(r.Namespace).Create(ctx, account, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return "", 0, err
		}
	}
	kubeconfig, err = c.writeKubeconfig(r.Namespace)
	return kubeconfig, versionOf(created), err
}

func versionOf(namespace *corev1.Namespace) uint64 {
	version, _ := strconv.ParseUint(namespace.ResourceVersion, 10, 64)
	return version
}

// owned is objectMeta with the labels that let devloop list the namespace, and so remove it.
func (c *Cluster) owned(name string, r api.Record, state string) metav1.ObjectMeta {
	meta := objectMeta(name, r, state)
	// Do not use kube.LabelCheckout, or the deployer would prune the namespace.
	meta.Labels[kube.LabelScenarioOf], meta.Labels[kube.LabelNamespaceOf] = c.Checkout, c.Checkout
	return meta
}

// ErrDeleted means that a namespace does not exist, or is being deleted.
var ErrDeleted = errors.New("it has been deleted")

func (c *Cluster) get(ctx context.Context, name string) (*corev1.Namespace, error) {
	client, err := c.Client()
	if err != nil {
		return nil, err
	}
	namespace, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && namespace.DeletionTimestamp != nil {
		return nil, ErrDeleted
	}
	return namespace, err
}

// Deleted reports whether a namespace is known to be gone or going.
func (c *Cluster) Deleted(ctx context.Context, name string) bool {
	_, err := c.get(ctx, name)
	return errors.Is(err, ErrDeleted)
}

// Admit checks the claim that a test has made a namespace. It is false for one that devloop applied, or that has not been
// written since the resource version. On a shared cluster, Admit also makes the operator's webhooks apply there.
func (c *Cluster) Admit(ctx context.Context, name string, since uint64, shared bool) (made bool, err error) {
	namespace, err := c.get(ctx, name)
	switch {
	case errors.Is(err, ErrDeleted):
		return true, nil
	case err != nil || versionOf(namespace) < since || namespace.Labels[kube.LabelCheckout] != "":
		return false, err
	case shared && namespace.Labels[kube.LabelNamespaceOf] != c.Checkout:
		err = c.patch(ctx, metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.LabelNamespaceOf: c.Checkout}})
	}
	return true, err
}

// Keep labels one of a scenario's namespaces as kept, and stores its record there. It may fail with ErrDeleted.
// If several scenarios keep one namespace, the latest failure's record stays.
func (c *Cluster) Keep(ctx context.Context, name string, r api.Record) error {
	namespace, err := c.get(ctx, name)
	if err != nil || isKept(namespace) && r.Outcome != api.Failed {
		return err
	}
	return c.patch(ctx, c.owned(name, r, stateKept))
}

func isKept(namespace *corev1.Namespace) bool {
	return namespace.Labels[labelState] == stateKept && namespace.DeletionTimestamp == nil
}

// MarkRemoving labels a namespace as no longer kept, so that the next loop removes it if this process does not.
func (c *Cluster) MarkRemoving(ctx context.Context, r api.Record) error {
	return c.patch(ctx, objectMeta(r.Namespace, r, stateRemoving))
}

func (c *Cluster) patch(ctx context.Context, meta metav1.ObjectMeta) error {
	client, err := c.Client()
	if err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: meta})
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Namespaces().Patch(ctx, meta.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// Transient is a label selector for the namespaces of scenarios that are running or are being removed.
const Transient = labelState + " in (" + stateRunning + "," + stateRemoving + ")"

// Selector is a label selector for all of a checkout's scenario namespaces.
func Selector(checkout string) string { return kube.LabelScenarioOf + "=" + checkout }

func (c *Cluster) selector(state string) metav1.ListOptions {
	selector := Selector(c.Checkout)
	if state != "" {
		selector += "," + labelState + "=" + state
	}
	return metav1.ListOptions{LabelSelector: selector}
}

// Namespaces returns every scenario namespace that the cluster has, newest first, whether it is
// kept, in use, abandoned or being removed.
func (c *Cluster) Namespaces(ctx context.Context) ([]api.Record, error) {
	records, _, err := c.list(ctx, "")
	return records, err
}

// Kept returns the kept namespaces, newest first.
func (c *Cluster) Kept(ctx context.Context) ([]api.Record, error) {
	records, _, err := c.KeptVersion(ctx)
	return records, err
}

// KeptVersion is Kept, and also returns the list's resource version.
func (c *Cluster) KeptVersion(ctx context.Context) (records []api.Record, version string, err error) {
	records, version, err = c.list(ctx, stateKept)
	return slices.DeleteFunc(records, func(r api.Record) bool { return !r.Kept }), version, err
}

func (c *Cluster) list(ctx context.Context, state string) (records []api.Record, version string, err error) {
	client, err := c.Client()
	if err != nil {
		return nil, "", err
	}
	list, err := client.CoreV1().Namespaces().List(ctx, c.selector(state))
	if err != nil {
		return nil, "", err
	}
	for _, namespace := range list.Items {
		var r api.Record
		if json.Unmarshal([]byte(namespace.Annotations[annotationRecord]), &r) != nil {
			r = api.Record{Scenario: namespace.Labels[labelScenario], Build: namespace.Labels[labelBuild], Began: namespace.CreationTimestamp.Time}
		}
		r.Namespace, r.Kept = namespace.Name, isKept(&namespace)
		records = append(records, r)
	}
	slices.SortFunc(records, evidence.NewestFirst)
	return records, list.ResourceVersion, nil
}

// AwaitKeptChange blocks until the kept namespaces change after a resource version that KeptVersion
// returned. It reports false if the watch fails or times out.
func (c *Cluster) AwaitKeptChange(ctx context.Context, version string) bool {
	client, err := c.Client()
	if err != nil {
		return false
	}
	// A connection to a deleted cluster can stay open and silent.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	options := c.selector(stateKept)
	options.ResourceVersion = version
	watcher, err := client.CoreV1().Namespaces().Watch(ctx, options)
	if err != nil {
		return false
	}
	defer watcher.Stop()
	event, ok := <-watcher.ResultChan()
	return ok && event.Type != watch.Error
}

// KeptNow returns a project's kept namespaces for its status. A cluster that is absent or does not answer has none.
func KeptNow(ctx context.Context, root config.Root) []api.Kept {
	if _, ok := cluster.Recorded(root.StateDir()); !ok {
		return []api.Kept{}
	}
	// The cluster may be stopped.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	records, _ := Of(root).Kept(ctx)
	return Summarise(records)
}

// Summarise converts records of kept namespaces for a status. The result is never nil, so that its JSON is a list.
func Summarise(records []api.Record) []api.Kept {
	kept := []api.Kept{}
	for _, r := range records {
		kept = append(kept, api.Kept{Scenario: r.Scenario, Namespace: r.Namespace, Evidence: r.Evidence})
	}
	return kept
}
