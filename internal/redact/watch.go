package redact

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/devloop-k8s/devloop/internal/kube"
)

const (
	pageSize = 200
	// withoutHelmReleases leaves out Helm's records, which are large and compressed.
	withoutHelmReleases = "type!=helm.sh/release.v1"
	// readTimeout limits the request for one page, and one call of CatchUp.
	readTimeout = 30 * time.Second
	// retryInterval is the time between attempts to watch. forbiddenInterval replaces it when RBAC refuses.
	retryInterval     = time.Second
	forbiddenInterval = time.Minute
)

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// Read learns the Secrets of a namespace, or of all if it is empty, and returns the list's resource version.
func (m *Memory) Read(ctx context.Context, client *kube.Client, namespace string) (version string, err error) {
	return eachPage(ctx, client.CoreV1().Secrets(namespace).List, func(page *corev1.SecretList) {
		for i := range page.Items {
			m.Learn(&page.Items[i])
		}
	})
}

// eachPage visits each page of a list of Secrets, and returns the list's resource version.
func eachPage[Page metav1.ListInterface](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (Page, error), visit func(Page),
) (version string, err error) {
	options := metav1.ListOptions{FieldSelector: withoutHelmReleases, Limit: pageSize}
	for {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		page, err := list(ctx, options)
		cancel()
		if err != nil {
			return "", err
		}
		visit(page)
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return page.GetResourceVersion(), nil
		}
	}
}

// Source is a set of Secrets to watch.
type Source struct {
	// Connect returns the same client until the cluster is replaced.
	Connect func() (*kube.Client, error)
	// Namespace is empty for all of them.
	Namespace string
	// ChangesOnly skips the initial list, and reads only the Secrets that are written while the watch runs.
	ChangesOnly bool
}

// Watch passes every version of a Source's Secrets to a Memory. It owns one goroutine, which Stop ends.
type Watch struct {
	source Source
	memory *Memory
	stop   context.CancelFunc
	done   chan struct{}
	// retry ends the wait after a failure.
	retry chan struct{}

	mu sync.Mutex
	// version is the latest resource version that was read through client.
	client  *kube.Client
	version string
	// advanced is closed and replaced when version changes.
	advanced chan struct{}
}

// Watch starts a watch, which continues when the cluster is restarted or replaced.
func (m *Memory) Watch(source Source) *Watch {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{source: source, memory: m, stop: stop, done: make(chan struct{}), retry: make(chan struct{}, 1), advanced: make(chan struct{})}
	go w.run(ctx)
	return w
}

// Stop ends the watch. The Memory keeps what it has learnt.
func (w *Watch) Stop() {
	w.stop()
	<-w.done
}

func (w *Watch) run(ctx context.Context) {
	defer close(w.done)
	for ctx.Err() == nil {
		interval := retryInterval
		if apierrors.IsForbidden(w.listAndWatch(ctx)) {
			interval = forbiddenInterval
		}
		select {
		case <-ctx.Done():
		case <-w.retry:
		case <-time.After(interval):
		}
	}
}

// listAndWatch returns when the watch cannot be resumed from the last version that it saw.
func (w *Watch) listAndWatch(ctx context.Context) error {
	client, err := w.source.Connect()
	if err != nil {
		return err
	}
	version, err := w.list(ctx, client)
	if err != nil {
		return err
	}
	w.advance(client, version)
	for {
		options := metav1.ListOptions{FieldSelector: withoutHelmReleases, ResourceVersion: version, AllowWatchBookmarks: true}
		events, err := client.CoreV1().Secrets(w.source.Namespace).Watch(ctx, options)
		if err != nil {
			return err
		}
		from := version
		for event := range events.ResultChan() {
			secret, ok := event.Object.(*corev1.Secret)
			if !ok || event.Type == watch.Error {
				events.Stop()
				return apierrors.FromObject(event.Object)
			}
			w.memory.Learn(secret)
			version = secret.ResourceVersion
			w.advance(client, version)
		}
		// client-go also turns a failed connection into a watch that ends at once.
		if version == from {
			return errors.New("the watch ended with no event")
		}
	}
}

func (w *Watch) list(ctx context.Context, client *kube.Client) (version string, err error) {
	if !w.source.ChangesOnly {
		return w.memory.Read(ctx, client, w.source.Namespace)
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	page, err := client.Metadata.Resource(secretsResource).Namespace(w.source.Namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	return page.ResourceVersion, nil
}

func (w *Watch) advance(client *kube.Client, version string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.client, w.version = client, version
	close(w.advanced)
	w.advanced = make(chan struct{})
}

// CatchUp returns once the Memory has every Secret that the cluster has now, and so every version
// that was written before the newest of them. With ChangesOnly, it waits only for the watch to start.
func (w *Watch) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := w.source.Connect()
	if err != nil {
		return err
	}
	newest, err := w.newest(ctx, client)
	for {
		w.mu.Lock()
		started, version, advanced := w.client == client, w.version, w.advanced
		w.mu.Unlock()
		switch {
		case started && errors.Is(err, syscall.ECONNREFUSED):
			// An API server that has stopped takes no new Secrets.
			return nil
		case err != nil:
			return err
		case started && ordinal(version) >= newest:
			return nil
		}
		select {
		case w.retry <- struct{}{}:
		default:
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return fmt.Errorf("the watch of the Secrets has not caught up: %w", ctx.Err())
		}
	}
}

// newest returns the highest resource version among the Secrets, without reading their values.
func (w *Watch) newest(ctx context.Context, client *kube.Client) (newest uint64, err error) {
	if w.source.ChangesOnly {
		_, err := w.list(ctx, client)
		return 0, err
	}
	secrets := client.Metadata.Resource(secretsResource).Namespace(w.source.Namespace)
	_, err = eachPage(ctx, secrets.List, func(page *metav1.PartialObjectMetadataList) {
		for _, secret := range page.Items {
			newest = max(newest, ordinal(secret.ResourceVersion))
		}
	})
	return newest, err
}

// ordinal parses the resource version of a built-in kind, which is an increasing number.
func ordinal(version string) uint64 {
	n, _ := strconv.ParseUint(version, 10, 64)
	return n
}
