package keep

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/kube"
)

// What a scenario's namespace carries.
const (
	// labelOwner is not the label of the operator's own objects, which the deployer prunes by.
	labelOwner    = kube.LabelPrefix + "scenario-of"
	labelState    = kube.LabelPrefix + "state"
	labelScenario = kube.LabelPrefix + "scenario"
	labelBuild    = kube.LabelPrefix + "build"
	labelTime     = kube.LabelPrefix + "time"
	// annotationRecord holds the Record as JSON, since labels cannot hold a test's name.
	annotationRecord = kube.LabelPrefix + "record"

	stateRunning  = "running"
	stateKept     = "kept"
	stateRemoving = "removing"

	compactTime = "20060102T150405Z"
)

func describe(r Record, state string) metav1.ObjectMeta {
	r.Timings = nil
	// These have no bound, and annotations do.
	r.Steps, r.Unmet = nil, nil
	record, _ := json.Marshal(r)
	return metav1.ObjectMeta{
		Name: r.Namespace,
		Labels: map[string]string{
			labelState: state, labelScenario: slug(r.Scenario, maxLabel), labelBuild: r.Build, labelTime: r.Began.UTC().Format(compactTime),
		},
		Annotations: map[string]string{annotationRecord: string(record)},
	}
}

// create makes the namespace that r names.
func (c *Cluster) create(ctx context.Context, r Record, pods bool) (kubeconfig string, err error) {
	a, err := c.connect()
	if err != nil {
		return "", err
	}
	namespace := &corev1.Namespace{ObjectMeta: describe(r, stateRunning)}
	namespace.Labels[labelOwner] = c.Checkout
	if _, err := a.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return "", err
	}
	if pods {
		// Pods are refused until it exists, and its controller may be behind.
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
		if _, err := a.CoreV1().ServiceAccounts(r.Namespace).Create(ctx, account, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return "", err
		}
	}
	return c.writeKubeconfig(a, r.Namespace)
}

// mark sets a namespace's state and record.
func (c *Cluster) mark(ctx context.Context, r Record, state string) error {
	a, err := c.connect()
	if err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: describe(r, state)})
	if err != nil {
		return err
	}
	marked, err := a.CoreV1().Namespaces().Patch(ctx, r.Namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil && state == stateKept && marked.DeletionTimestamp != nil {
		return fmt.Errorf("the namespace %s is being deleted", r.Namespace)
	}
	return err
}

// Transient is a label selector for the namespaces of scenarios that are running or are being removed.
const Transient = labelState + " in (" + stateRunning + "," + stateRemoving + ")"

// Selector is a label selector for all of a checkout's scenario namespaces.
func Selector(checkout string) string { return labelOwner + "=" + checkout }

func (c *Cluster) selector(state string) metav1.ListOptions {
	selector := Selector(c.Checkout)
	if state != "" {
		selector += "," + labelState + "=" + state
	}
	return metav1.ListOptions{LabelSelector: selector}
}

// Namespaces returns every scenario namespace that the cluster has, newest first, whether it is
// kept, in use, abandoned or on its way out.
func (c *Cluster) Namespaces(ctx context.Context) ([]Record, error) {
	records, _, err := c.list(ctx, "")
	return records, err
}

// Kept returns the kept namespaces, newest first.
func (c *Cluster) Kept(ctx context.Context) ([]Record, error) {
	records, _, err := c.list(ctx, stateKept)
	return slices.DeleteFunc(records, func(r Record) bool { return !r.Kept }), err
}

func (c *Cluster) list(ctx context.Context, state string) (records []Record, version string, err error) {
	a, err := c.connect()
	if err != nil {
		return nil, "", err
	}
	list, err := a.CoreV1().Namespaces().List(ctx, c.selector(state))
	if err != nil {
		return nil, "", err
	}
	for _, namespace := range list.Items {
		var r Record
		if json.Unmarshal([]byte(namespace.Annotations[annotationRecord]), &r) != nil {
			r = Record{Scenario: namespace.Labels[labelScenario], Build: namespace.Labels[labelBuild], Began: namespace.CreationTimestamp.Time}
		}
		r.Namespace, r.Kept = namespace.Name, namespace.Labels[labelState] == stateKept && namespace.DeletionTimestamp == nil
		records = append(records, r)
	}
	slices.SortFunc(records, newestFirst)
	return records, list.ResourceVersion, nil
}

func newestFirst(a, b Record) int {
	return cmp.Or(b.Ended().Compare(a.Ended()), cmp.Compare(a.Namespace, b.Namespace))
}

// Ended is when the scenario ended.
func (r Record) Ended() time.Time {
	return r.Began.Add(time.Duration(r.Seconds * float64(time.Second)))
}
