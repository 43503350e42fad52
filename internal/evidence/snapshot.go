package evidence

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/nsset"
)

const (
	podLogLines      = 5000
	parallelRequests = 8
	// requestTimeout stops one slow kind, such as one whose conversion webhook is paused, from using up the time of the others.
	requestTimeout = 15 * time.Second
)

// Reader reads namespaces from one checkout's cluster.
type Reader struct {
	// Connect returns the same client until the cluster is replaced.
	Connect func() (*kube.Client, error)
	// Checkout is the project's ID.
	Checkout string
}

// Snapshot is the content of some namespaces at one moment, with the cluster-scoped objects that refer to them.
type Snapshot struct {
	Objects []*unstructured.Unstructured
	// Events has one line for each event, oldest first.
	Events []string
	// Gaps say what could not be read.
	Gaps  []string
	scope Scope
	// logs holds the containers' logs by their path in the folder of pods.
	logs map[string]string
	// deleted marks the objects that no longer existed.
	deleted map[types.UID]bool
	// mu guards the fields while parallel requests fill them.
	mu sync.Mutex
}

// SnapshotOf makes a Snapshot of objects that the caller has read, in their order. deleted marks those that are given in
// their last state, since they no longer exist.
func SnapshotOf(objects []*unstructured.Unstructured, deleted map[types.UID]bool, gaps []string) *Snapshot {
	s := &Snapshot{Gaps: gaps, deleted: deleted}
	for _, o := range objects {
		if name := o.GetNamespace(); name != "" && !slices.Contains(s.scope.Namespaces, name) {
			s.scope.Namespaces = append(s.scope.Namespaces, name)
		}
	}
	for _, o := range objects {
		if event, isEvent := as[corev1.Event](o, "Event"); isEvent {
			s.Events = append(s.Events, eventLine(event, s.scope.where(event.Namespace)))
		} else {
			s.Objects = append(s.Objects, o.DeepCopy())
		}
	}
	slices.Sort(s.Events)
	return s
}

func (s *Snapshot) addGap(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Gaps = append(s.Gaps, fmt.Sprintf("%s: %v", what, err))
}

// Snapshot reads a scope's objects and its pods' logs for Save. The result is not redacted yet.
func (r Reader) Snapshot(ctx context.Context, scope Scope) *Snapshot {
	return r.snapshot(ctx, scope, true)
}

// Live returns a redacted snapshot without logs.
func (r Reader) Live(ctx context.Context, namespaces ...string) *Snapshot {
	s := r.snapshot(ctx, Scope{Namespaces: namespaces}, false)
	secrets := r.currentSecrets(ctx, namespaces...)
	s.redactObjects(secrets)
	for i, line := range s.Events {
		s.Events[i] = secrets.textOrWithheld(line)
	}
	return s
}

// Events returns the redacted events of the object with this UID, oldest first.
func (r Reader) Events(ctx context.Context, namespace, uid string) (lines []string, err error) {
	client, err := r.Connect()
	if err != nil {
		return nil, err
	}
	list, err := client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + uid})
	if err != nil {
		return nil, err
	}
	secrets := r.currentSecrets(ctx, namespace)
	if secrets.unread != nil {
		return nil, secrets.unread
	}
	for _, event := range list.Items {
		lines = append(lines, secrets.Text(eventLine(&event, "")))
	}
	slices.Sort(lines)
	return lines, nil
}

// snapshot never fails: whatever it cannot read becomes a gap.
func (r Reader) snapshot(ctx context.Context, scope Scope, withLogs bool) *Snapshot {
	s := &Snapshot{scope: scope, logs: map[string]string{}}
	client, err := r.Connect()
	if err == nil {
		err = s.readKinds(ctx, client, true)
	}
	if err != nil {
		s.addGap("the cluster, so no objects are saved", err)
		return s
	}
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for _, o := range s.Objects {
		if pod, ok := as[corev1.Pod](o, "Pod"); ok && withLogs {
			requests.Go(func() error { s.readLogs(ctx, client, pod); return nil })
		}
	}
	_ = requests.Wait()
	slices.SortFunc(s.Objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(identity(a), identity(b)) })
	slices.Sort(s.Events)
	slices.Sort(s.Gaps)
	return s
}

// redactObjects redacts the objects in place. If some Secrets could not be read, it keeps only the
// fields that identify each object.
func (s *Snapshot) redactObjects(secrets *Redactor) {
	if secrets.unread != nil {
		s.addGap("the Secrets, so no logs, events or contents of objects are saved", secrets.unread)
	}
	for i, o := range s.Objects {
		if secrets.unread != nil {
			s.Objects[i] = &unstructured.Unstructured{}
			s.Objects[i].SetGroupVersionKind(o.GroupVersionKind())
			s.Objects[i].SetNamespace(o.GetNamespace())
			s.Objects[i].SetName(o.GetName())
			s.Objects[i].SetUID(o.GetUID())
			s.Objects[i].SetResourceVersion(o.GetResourceVersion())
		}
		secrets.Object(s.Objects[i])
	}
}

// readKinds adds the objects of every kind. A kind that cannot be listed is a gap, not an error.
func (s *Snapshot) readKinds(ctx context.Context, client *kube.Client, withEvents bool) error {
	kinds, err := client.Listables(ctx)
	if err != nil {
		return err
	}
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for _, kind := range kinds {
		// CRDs and nodes are large, and mention namespaces without belonging to them.
		name := kind.GroupResource().String()
		if kind.GroupVersionResource == kube.CRDs || name == "nodes" || !withEvents && name == "events" {
			continue
		}
		namespaces := s.scope.Namespaces
		if !kind.Namespaced {
			namespaces = nsset.Set{metav1.NamespaceNone}
		}
		for _, namespace := range namespaces {
			requests.Go(func() error { s.readKind(ctx, client, kind, namespace); return nil })
		}
	}
	return requests.Wait()
}

func (s *Snapshot) readKind(ctx context.Context, client *kube.Client, kind kube.Listable, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := client.Dynamic.Resource(kind.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		s.addGap(kind.GroupResource().String()+s.scope.where(namespace), err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range list.Items {
		o := &list.Items[i]
		// Events are chosen by their time, since a cluster may store them apart, with other resource versions.
		switch event, isEvent := as[corev1.Event](o, "Event"); {
		case isEvent && (!slices.Contains(s.scope.Foreign, namespace) || s.scope.includes(eventTime(event))):
			s.Events = append(s.Events, eventLine(event, s.scope.where(namespace)))
		case !isEvent && s.scope.covers(o):
			s.Objects = append(s.Objects, o)
		}
	}
}

// refersTo reports whether any key or string in a decoded value names one of the namespaces. That
// finds them in an object's own name, a label, an owner, a subject or a claim.
func refersTo(value any, namespaces nsset.Set) bool {
	switch v := value.(type) {
	case string:
		return namespaces.NamedBy(v)
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return refersTo(item, namespaces) })
	case map[string]any:
		for key, field := range v {
			if namespaces.NamedBy(key) || refersTo(field, namespaces) {
				return true
			}
		}
	}
	return false
}

func (s *Snapshot) readLogs(ctx context.Context, client *kube.Client, pod *corev1.Pod) {
	fetch := func(container, suffix string, previous bool) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		options := &corev1.PodLogOptions{Container: container, Previous: previous, Timestamps: true, TailLines: new(int64(podLogLines))}
		content, err := client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			// The pod has gone since it was listed.
			return
		} else if err != nil {
			s.addGap(fmt.Sprintf("the log of %s in %s", container, pod.Name), err)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		// A file name has at most 255 bytes, and a pod's name alone may have 253.
		name := pod.Name[max(0, len(pod.Name)-150):] + "_" + container + suffix
		if len(s.scope.Namespaces) > 1 {
			name = filepath.Join(pod.Namespace, name)
		}
		s.logs[name] = string(content)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.State.Waiting == nil {
			fetch(status.Name, ".log", false)
		}
		if status.LastTerminationState.Terminated != nil {
			fetch(status.Name, ".previous.log", true)
		}
	}
}
