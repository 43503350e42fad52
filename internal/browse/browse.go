// Package browse reads a cluster's objects for a person to look at. It only ever reads, and never
// returns the values of a Secret.
package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/keep"
	"github.com/devloop-k8s/devloop/internal/kube"
)

const (
	// Ready is the condition that sums an object up. It is listed first.
	Ready = "Ready"

	timeout = 10 * time.Second
	// perKind bounds the objects that are listed of one kind.
	perKind = 500
)

// Object is an object at a glance. Its texts may hold control characters.
type Object struct {
	Kind, Namespace, Name, UID string
	Created                    time.Time
	// Phase is its status.phase, or says that it is being deleted.
	Phase      string
	Conditions []Condition

	content *unstructured.Unstructured
}

// Condition is an entry of status.conditions.
type Condition struct{ Type, Status, Reason, Message string }

// Listing is what one look has found. Gaps say what it could not read.
type Listing struct {
	Objects      []Object
	Events, Gaps []string
}

// Cluster is a checkout's cluster. It is safe for concurrent use.
type Cluster struct {
	kept *keep.Cluster

	mu     sync.Mutex
	client *kube.Client
}

// New returns the cluster that has these scenario namespaces. It connects when it is used.
func New(kept *keep.Cluster) *Cluster { return &Cluster{kept: kept} }

// use calls read with a client. After a failure the kubeconfig is read again, since the cluster may be a new one.
func (c *Cluster) use(read func(*kube.Client) error) (err error) {
	c.mu.Lock()
	if c.client == nil {
		c.client, err = kube.Connect(c.kept.Kubeconfig)
	}
	client := c.client
	c.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("it is not up yet")
	} else if err != nil {
		return err
	}
	if err = read(client); err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.client = nil
	}
	return err
}

// Resources lists, in every namespace, the objects of the CRDs that devloop has applied.
func (c *Cluster) Resources(ctx context.Context) (listing Listing, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = c.use(func(client *kube.Client) error {
		crds, err := client.Dynamic.Resource(kube.CRDs).List(ctx, metav1.ListOptions{LabelSelector: kube.LabelCheckout + "=" + c.kept.Checkout})
		if err != nil {
			return err
		}
		for _, crd := range crds.Items {
			list, err := client.Dynamic.Resource(kube.Stored(&crd)).List(ctx, metav1.ListOptions{Limit: perKind})
			if err != nil {
				listing.Gaps = append(listing.Gaps, fmt.Sprintf("%s: %v", crd.GetName(), err))
				continue
			} else if list.GetContinue() != "" {
				listing.Gaps = append(listing.Gaps, fmt.Sprintf("%s beyond the first %d; use kubectl", crd.GetName(), perKind))
			}
			for i := range list.Items {
				listing.Objects = append(listing.Objects, objectOf(&list.Items[i]))
			}
		}
		return nil
	})
	return listing, err
}

// Namespace lists all that a namespace holds, with its events. What has conditions comes first.
func (c *Cluster) Namespace(ctx context.Context, name string) (Listing, error) {
	objects, events, gaps := c.kept.Look(ctx, name)
	listing := Listing{Events: events, Gaps: gaps}
	for _, o := range objects {
		listing.Objects = append(listing.Objects, objectOf(o))
	}
	slices.SortStableFunc(listing.Objects, func(a, b Object) int { return min(len(b.Conditions), 1) - min(len(a.Conditions), 1) })
	return listing, ctx.Err()
}

// Describe returns an object's conditions and YAML as they were listed, and its events as they are now.
func (c *Cluster) Describe(ctx context.Context, o Object) ([]keep.Section, error) {
	content, err := yaml.Marshal(o.content.Object)
	if err != nil {
		return nil, err
	}
	sections := []keep.Section{{Title: "YAML", Text: string(content)}}
	var lines []string
	for _, condition := range o.Conditions {
		lines = append(lines, strings.TrimRight(fmt.Sprintf("%s=%s  %s  %s", condition.Type, condition.Status, condition.Reason, condition.Message), " "))
	}
	if len(lines) > 0 {
		sections = append(sections, keep.Section{Title: "Conditions", Text: strings.Join(lines, "\n")})
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if lines, err = c.kept.EventsOf(ctx, o.Namespace, o.UID); err != nil {
		lines = []string{"They cannot be read: " + err.Error()}
	}
	return append(sections, keep.Section{Title: keep.TitleEvents, Text: cmp.Or(strings.Join(lines, "\n"), "There are none.")}), nil
}

func objectOf(u *unstructured.Unstructured) Object {
	u.SetManagedFields(nil)
	o := Object{Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: string(u.GetUID()), Created: u.GetCreationTimestamp().Time, content: u}
	if o.Phase = kube.Text(u.Object, "status", "phase"); u.GetDeletionTimestamp() != nil {
		o.Phase = "being deleted"
	}
	for _, entry := range entries(u.Object, "status", "conditions") {
		condition := Condition{kube.Text(entry, "type"), kube.Text(entry, "status"), kube.Text(entry, "reason"), kube.Text(entry, "message")}
		if condition.Type == Ready {
			o.Conditions = slices.Insert(o.Conditions, 0, condition)
		} else {
			o.Conditions = append(o.Conditions, condition)
		}
	}
	return o
}

func entries(object map[string]any, path ...string) (found []map[string]any) {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	list, _ := value.([]any)
	for _, item := range list {
		if entry, ok := item.(map[string]any); ok {
			found = append(found, entry)
		}
	}
	return found
}
