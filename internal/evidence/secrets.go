package evidence

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/redact"
)

// Cluster is what Secrets needs of a cluster.
type Cluster interface {
	// Client returns the same client until the cluster is replaced.
	Client() (*kube.Client, error)
	// Namespaces lists the scenarios' namespaces.
	Namespaces(ctx context.Context) ([]api.Record, error)
}

// Secrets watches a cluster's Secrets for the life of a loop. It is safe for concurrent use.
//
// In a cluster that devloop created, it reads them all. In a shared one, it reads those of the operator's
// and the scenarios' namespaces and, where that is allowed, those that are written anywhere else.
type Secrets struct {
	cluster Cluster
	shared  bool
	memory  redact.Memory
	// catchUp and stop are those of the watch of all namespaces.
	catchUp func(context.Context) error
	stop    func()

	mu sync.Mutex
	// watches holds one watch for each namespace, and users how many need it. Only a shared cluster has any.
	watches map[string]*redact.Watch
	users   map[string]int
	// scenarios holds the scenarios' namespaces, including those that have been removed.
	scenarios map[string]bool
	// missed is the latest error that left an ended scenario's Secrets unread, and missedAt its time.
	missed   error
	missedAt time.Time
}

// WatchSecrets starts watching. shared says whether other people use the cluster. The caller must call Close.
func WatchSecrets(cluster Cluster, shared bool) *Secrets {
	s := &Secrets{cluster: cluster, shared: shared, watches: map[string]*redact.Watch{}, users: map[string]int{}, scenarios: map[string]bool{}}
	everywhere := s.memory.Watch(redact.Source{Connect: cluster.Client, ChangesOnly: shared})
	s.catchUp, s.stop = everywhere.CatchUp, everywhere.Stop
	return s
}

// ReportedSecrets returns Secrets that watch no cluster. catchUp must return once every Secret so far has been passed to Learn.
func ReportedSecrets(catchUp func(context.Context) error) *Secrets {
	return &Secrets{catchUp: catchUp, stop: func() {}, scenarios: map[string]bool{}}
}

// Learn records the values of an object, if it is a Secret.
func (s *Secrets) Learn(object *unstructured.Unstructured) {
	if secret, ok := as[corev1.Secret](object, "Secret"); ok {
		s.memory.Learn(secret)
	}
}

// Close stops the watches.
func (s *Secrets) Close() {
	s.stop()
	for _, w := range s.namespaceWatches() {
		w.Stop()
	}
}

// Follow makes sure that the Secrets of these namespaces are watched, until Release is called as often for them.
func (s *Secrets) Follow(namespaces ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.shared {
		return
	}
	for _, namespace := range namespaces {
		s.users[namespace]++
		if s.watches[namespace] == nil {
			s.watches[namespace] = s.memory.Watch(redact.Source{Connect: s.cluster.Client, Namespace: namespace})
		}
	}
}

// AddScenario records that a namespace is a scenario's own, so that its short values are not hidden from other scenarios.
func (s *Secrets) AddScenario(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scenarios[namespace] = true
}

// Release undoes one Follow of a namespace.
func (s *Secrets) Release(ctx context.Context, namespace string) {
	s.mu.Lock()
	w := s.watches[namespace]
	s.mu.Unlock()
	if w == nil {
		return
	}
	err := w.CatchUp(ctx)
	s.mu.Lock()
	s.users[namespace]--
	unused := s.users[namespace] == 0
	if unused {
		delete(s.watches, namespace)
		delete(s.users, namespace)
	}
	if err != nil {
		s.missed, s.missedAt = err, time.Now()
	}
	s.mu.Unlock()
	if unused {
		w.Stop()
	}
}

func (s *Secrets) namespaceWatches() []*redact.Watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.watches))
}

// CatchUp returns once the watches have every Secret that exists, and will see every later one.
func (s *Secrets) CatchUp(ctx context.Context) error {
	if err := s.catchUp(ctx); err != nil && !s.shared {
		return err
	}
	for _, w := range s.namespaceWatches() {
		if err := w.CatchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// selects decides for the values of one namespace, given whether it is a scenario's and when a value was last seen.
func (sc Scope) selects(namespace string, ofScenario bool, lastSeen time.Time) redact.Selection {
	switch {
	case slices.Contains(sc.Namespaces, namespace):
		return redact.All
	case sc.Compared && ofScenario && !slices.Contains(sc.Process, namespace):
		return redact.None
	case sc.Compared, ofScenario && (len(sc.Namespaces) > 0 || lastSeen.Before(sc.Since)):
		return redact.Distinct
	}
	return redact.All
}

// Redactor waits for the watches to catch up with the cluster, and returns a Redactor for a scope.
func (s *Secrets) Redactor(ctx context.Context, scope Scope) *Redactor {
	err := s.CatchUp(ctx)
	// This finds the namespaces that earlier loops kept. If it fails, more is hidden, never less.
	var records []api.Record
	if s.cluster != nil {
		records, _ = s.cluster.Namespaces(ctx)
	}
	s.mu.Lock()
	for _, r := range records {
		s.scenarios[r.Namespace] = true
	}
	if err == nil && s.missedAt.After(scope.Since) {
		err = s.missed
	}
	s.mu.Unlock()
	redactor := s.Known(scope)
	redactor.unread = err
	return redactor
}

// Known returns a Redactor for the values seen so far. It does not contact the cluster.
func (s *Secrets) Known(scope Scope) *Redactor {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := s.memory.Values(func(namespace string, lastSeen time.Time) redact.Selection {
		return scope.selects(namespace, s.scenarios[namespace], lastSeen)
	})
	public := scope.Namespaces
	if len(public) == 0 {
		public = slices.Collect(maps.Keys(s.scenarios))
	}
	return &Redactor{Redactor: redact.New(values, public...)}
}
