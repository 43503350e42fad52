package keep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/kube"
)

const (
	podLogLines = 5000
	// listTimeout keeps one kind, such as one behind a paused conversion webhook, from costing the rest.
	listTimeout = 15 * time.Second
)

// snapshot is a namespace at one moment. Its objects are redacted, and its texts are yet to be.
type snapshot struct {
	secrets *redactor

	mu      sync.Mutex
	objects []*unstructured.Unstructured
	events  []string
	// writes is the operator's timeline.
	writes string
	// logs are by file name.
	logs map[string]string
	// gaps say what could not be read.
	gaps []string
}

func (s *snapshot) gap(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gaps = append(s.gaps, fmt.Sprintf("%s: %v", what, err))
}

// snapshot takes what it can get.
func (c *Cluster) snapshot(ctx context.Context, namespace string, secrets *redactor, withLogs bool) *snapshot {
	s := &snapshot{secrets: secrets, logs: map[string]string{}}
	a, err := c.listAll(ctx, s, namespace, true)
	if err != nil {
		s.gap("the cluster, so no objects are saved and Secret values may be left in the logs", err)
		return s
	}
	var work errgroup.Group
	work.SetLimit(2 * requestLimit)
	for _, o := range s.objects {
		if pod, ok := as[corev1.Pod](o, "Pod"); ok && withLogs {
			work.Go(func() error { s.podLogs(ctx, a, pod); return nil })
		}
	}
	_ = work.Wait()
	for _, o := range s.objects {
		secrets.object(o)
	}
	slices.SortFunc(s.objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(identity(a), identity(b)) })
	slices.Sort(s.events)
	slices.Sort(s.gaps)
	return s
}

// listAll fills s with a namespace's objects as they are, and has its redactor learn the Secrets.
// A kind that cannot be listed is a gap, and no error.
func (c *Cluster) listAll(ctx context.Context, s *snapshot, namespace string, withEvents bool) (*api, error) {
	a, err := c.connect()
	if err != nil {
		return nil, err
	}
	if err := c.learnSecrets(ctx, namespace, s.secrets); err != nil {
		return nil, err
	}
	kinds, err := a.Listables(ctx)
	if err != nil {
		return nil, err
	}
	var work errgroup.Group
	work.SetLimit(2 * requestLimit)
	for _, k := range kinds {
		// CRDs and nodes are large, and mention namespaces without belonging to them.
		if name := k.GroupResource().String(); k.GroupVersionResource != kube.CRDs && name != "nodes" && (withEvents || name != "events") {
			work.Go(func() error { s.list(ctx, a, k, namespace); return nil })
		}
	}
	_ = work.Wait()
	for _, o := range s.objects {
		if secret, ok := as[corev1.Secret](o, "Secret"); ok {
			s.secrets.learn(secret)
		}
	}
	return a, nil
}

// learnSecrets reads the Secrets of the namespace, and those that belong to no scenario, such as the operator's.
func (c *Cluster) learnSecrets(ctx context.Context, namespace string, secrets *redactor) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	a, err := c.connect()
	if err != nil {
		return err
	}
	scenarios, err := c.Namespaces(ctx)
	if err != nil {
		return err
	}
	list, err := a.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, secret := range list.Items {
		if secret.Namespace == namespace || !slices.ContainsFunc(scenarios, func(r Record) bool { return r.Namespace == secret.Namespace }) {
			secrets.learn(&secret)
		}
	}
	return nil
}

func (s *snapshot) list(ctx context.Context, a *api, k kube.Listable, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	scope := namespace
	if !k.Namespaced {
		scope = metav1.NamespaceNone
	}
	list, err := a.Dynamic.Resource(k.GroupVersionResource).Namespace(scope).List(ctx, metav1.ListOptions{})
	if err != nil {
		s.gap(k.GroupResource().String(), err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range list.Items {
		o := &list.Items[i]
		if event, ok := as[corev1.Event](o, "Event"); ok {
			s.events = append(s.events, eventLine(event))
		} else if k.Namespaced || belongs(o, namespace) {
			s.objects = append(s.objects, o)
		}
	}
}

// belongs reports whether a cluster-scoped object names the namespace anywhere: in its own name,
// a label, an owner, a subject or a claim. The random suffix rules out chance.
func belongs(o *unstructured.Unstructured, namespace string) bool {
	content, err := o.MarshalJSON()
	return err == nil && strings.Contains(string(content), namespace)
}

// as converts an object of the core group, if it is of the given kind.
func as[Object any](o *unstructured.Unstructured, kind string) (*Object, bool) {
	if o.GetAPIVersion() != "v1" || o.GetKind() != kind {
		return nil, false
	}
	typed := new(Object)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, typed) == nil
}

func title(o *unstructured.Unstructured) string { return o.GetKind() + "/" + o.GetName() }

func identity(o *unstructured.Unstructured) string {
	return title(o) + " " + o.GroupVersionKind().Group
}

func eventLine(e *corev1.Event) string {
	at := cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
	line := fmt.Sprintf("%s %s %s %s/%s: %s", at.UTC().Format(time.RFC3339), e.Type, e.Reason, e.InvolvedObject.Kind, e.InvolvedObject.Name, strings.TrimSpace(e.Message))
	if e.Count > 1 {
		line += fmt.Sprintf(" (%d times)", e.Count)
	}
	return line
}

func (s *snapshot) podLogs(ctx context.Context, a *api, pod *corev1.Pod) {
	fetch := func(container, suffix string, previous bool) {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		options := &corev1.PodLogOptions{Container: container, Previous: previous, Timestamps: true, TailLines: new(int64(podLogLines))}
		content, err := a.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if err != nil {
			s.gap(fmt.Sprintf("the log of %s in %s", container, pod.Name), err)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		// A file's name has at most 255 bytes, and a pod's may have 253.
		s.logs[pod.Name[max(0, len(pod.Name)-150):]+"_"+container+suffix] = string(content)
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
