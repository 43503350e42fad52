package namespace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
)

const (
	// Ready is the condition that sums an object up. It is listed first.
	Ready = "Ready"

	browseTimeout = 10 * time.Second
	// maxPerKind limits how many objects of one kind are listed.
	maxPerKind = 500
)

// Object summarises an object for a list. Its texts may hold control characters.
type Object struct {
	Group, Kind, Namespace, Name, UID string
	Created                           time.Time
	// Phase is status.phase, or "being deleted".
	Phase      string
	Conditions []evidence.Condition

	content *unstructured.Unstructured
}

// Listing is the result of one query. Gaps say what could not be read.
type Listing struct {
	Objects      []Object
	Events, Gaps []string
}

// Browser reads a cluster's objects for a person to look at. It never writes, never returns the values
// of a Secret, and is safe for concurrent use.
type Browser struct{ cluster *Cluster }

// NewBrowser returns a Browser that connects when it is first used.
func NewBrowser(cluster *Cluster) *Browser { return &Browser{cluster} }

// Resources lists, in every namespace, the objects of the CRDs that devloop has applied.
func (b *Browser) Resources(ctx context.Context) (listing Listing, err error) {
	ctx, cancel := context.WithTimeout(ctx, browseTimeout)
	defer cancel()
	client, err := b.cluster.Client()
	if errors.Is(err, fs.ErrNotExist) {
		return listing, errors.New("it is not up yet")
	} else if err != nil {
		return listing, err
	}
	applied := metav1.ListOptions{LabelSelector: kube.LabelCheckout + "=" + b.cluster.Checkout}
	crds, err := client.Dynamic.Resource(kube.CRDs).List(ctx, applied)
	if err != nil {
		return listing, err
	}
	for _, crd := range crds.Items {
		list, err := client.Dynamic.Resource(kube.Stored(&crd)).List(ctx, metav1.ListOptions{Limit: maxPerKind})
		if err != nil {
			listing.Gaps = append(listing.Gaps, fmt.Sprintf("%s: %v", crd.GetName(), err))
			continue
		} else if list.GetContinue() != "" {
			listing.Gaps = append(listing.Gaps, fmt.Sprintf("%s beyond the first %d; use kubectl", crd.GetName(), maxPerKind))
		}
		for i := range list.Items {
			listing.Objects = append(listing.Objects, objectOf(&list.Items[i]))
		}
	}
	return listing, nil
}

// Namespace lists a namespace's objects and events. Objects with conditions come first.
func (b *Browser) Namespace(ctx context.Context, name string) (Listing, error) {
	live := b.cluster.Reader().Live(ctx, name)
	listing := Listing{Events: live.Events, Gaps: live.Gaps}
	for _, o := range live.Objects {
		listing.Objects = append(listing.Objects, objectOf(o))
	}
	slices.SortStableFunc(listing.Objects, func(a, b Object) int { return min(len(b.Conditions), 1) - min(len(a.Conditions), 1) })
	return listing, ctx.Err()
}

// Describe returns an object's conditions and YAML as they were listed. Its events, what it owns, and the logs of
// its pods are as they are now.
func (b *Browser) Describe(ctx context.Context, o Object) ([]evidence.Section, error) {
	content, err := yaml.Marshal(o.content.Object)
	if err != nil {
		return nil, err
	}
	sections := []evidence.Section{{Title: "YAML", Text: string(content)}}
	var lines []string
	for _, c := range o.Conditions {
		lines = append(lines, strings.TrimRight(fmt.Sprintf("%s=%s  %s  %s", c.Type, c.Status, c.Reason, c.Message), " "))
	}
	if len(lines) > 0 {
		sections = append(sections, evidence.Section{Title: "Conditions", Text: strings.Join(lines, "\n")})
	}
	ctx, cancel := context.WithTimeout(ctx, browseTimeout)
	defer cancel()
	lines, err = b.cluster.Reader().Events(ctx, o.Namespace, o.UID)
	if err != nil {
		lines = []string{"They cannot be read: " + err.Error()}
	}
	sections = append(sections, evidence.Section{Title: evidence.TitleEvents, Text: cmp.Or(strings.Join(lines, "\n"), "There are none.")})
	owned, err := b.cluster.Reader().Owned(ctx, o.content)
	if err != nil {
		owned = []evidence.Section{{Title: evidence.TitleOwned, Text: "What it owns cannot be read: " + err.Error()}}
	}
	return append(sections, owned...), nil
}

func objectOf(u *unstructured.Unstructured) Object {
	u.SetManagedFields(nil)
	o := Object{Group: u.GroupVersionKind().Group, Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: string(u.GetUID()), content: u}
	o.Created, o.Phase = u.GetCreationTimestamp().Time, kube.Text(u.Object, "status", "phase")
	if u.GetDeletionTimestamp() != nil {
		o.Phase = "being deleted"
	}
	for _, condition := range evidence.Conditions(u) {
		if condition.Type == Ready {
			o.Conditions = slices.Insert(o.Conditions, 0, condition)
		} else {
			o.Conditions = append(o.Conditions, condition)
		}
	}
	return o
}

// Reader returns a reader of the namespaces' contents.
func (c *Cluster) Reader() evidence.Reader {
	return evidence.Reader{Connect: c.Client, Checkout: c.Checkout}
}

// Suggestions returns the arguments of kubectl commands that are worth running in a namespace as it is now.
func (c *Cluster) Suggestions(ctx context.Context, namespace string) [][]string {
	const maxPods = 3
	commands := [][]string{{"get", "all"}, {"get", "events", "--sort-by=.lastTimestamp"}}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	client, err := c.Client()
	var kinds kindCache
	if err != nil || kinds.refresh(ctx, client) != nil {
		return commands
	}
	var custom []string
	for _, o := range listObjects(ctx, client, kinds.custom, namespace)[namespace] {
		custom = append(custom, o.GroupResource().String())
	}
	if len(custom) > 0 {
		commands = append(commands, []string{"get", strings.Join(slices.Compact(custom), ","), "-o", "yaml"})
	}
	if list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: maxPods}); err == nil {
		for _, pod := range list.Items {
			commands = append(commands, []string{"logs", pod.Name, "--all-containers"})
		}
	}
	return commands
}

// Shell returns the user's shell, with a KUBECONFIG whose default is the namespace. The caller connects
// its streams and runs it.
func (c *Cluster) Shell(namespace string, env []string) (*exec.Cmd, error) {
	kubeconfig, err := c.writeKubeconfig(namespace)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(cmp.Or(child.Getenv(env, "SHELL"), "/bin/sh"))
	cmd.Env = append(slices.Clone(env), "KUBECONFIG="+kubeconfig, api.EnvNamespace+"="+namespace)
	return cmd, nil
}
