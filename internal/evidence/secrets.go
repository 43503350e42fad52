package evidence

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	// everywhere watches all namespaces.
	everywhere *redact.Watch

	mu sync.Mutex
	// watches holds one watch for each namespace. Only a shared cluster has any.
	watches map[string]*redact.Watch
	// scenarios holds the scenarios' namespaces, including those that have been removed.
	scenarios map[string]bool
	// missed is the latest error that left an ended scenario's Secrets unread, and missedAt its time.
	missed   error
	missedAt time.Time
}

// WatchSecrets starts watching. shared says whether other people use the cluster. The caller must call Close.
func WatchSecrets(cluster Cluster, shared bool) *Secrets {
	s := &Secrets{cluster: cluster, shared: shared, watches: map[string]*redact.Watch{}, scenarios: map[string]bool{}}
	s.everywhere = s.memory.Watch(redact.Source{Connect: cluster.Client, ChangesOnly: shared})
	return s
}

// Close stops the watches.
func (s *Secrets) Close() {
	s.everywhere.Stop()
	for _, w := range s.namespaceWatches() {
		w.Stop()
	}
}

// Follow makes sure that the Secrets of these namespaces are watched.
func (s *Secrets) Follow(namespaces ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, namespace := range namespaces {
		if s.shared && s.watches[namespace] == nil {
			s.watches[namespace] = s.memory.Watch(redact.Source{Connect: s.cluster.Client, Namespace: namespace})
		}
	}
}

// BeginScenario returns once the watches will see every Secret that the scenario writes. It ignores
// errors, because Redactor meets and reports them again.
func (s *Secrets) BeginScenario(ctx context.Context, namespace string) {
	s.mu.Lock()
	s.scenarios[namespace] = true
	s.mu.Unlock()
	s.Follow(namespace)
	_ = s.catchUp(ctx)
}

// EndScenario stops the watch of a scenario's own namespace, if it has one.
func (s *Secrets) EndScenario(ctx context.Context, namespace string) {
	s.mu.Lock()
	w := s.watches[namespace]
	s.mu.Unlock()
	if w == nil {
		return
	}
	err := w.CatchUp(ctx)
	s.mu.Lock()
	delete(s.watches, namespace)
	if err != nil {
		s.missed, s.missedAt = err, time.Now()
	}
	s.mu.Unlock()
	w.Stop()
}

func (s *Secrets) namespaceWatches() []*redact.Watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.watches))
}

func (s *Secrets) catchUp(ctx context.Context) error {
	if err := s.everywhere.CatchUp(ctx); err != nil && !s.shared {
		return err
	}
	for _, w := range s.namespaceWatches() {
		if err := w.CatchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Scope selects the Secrets to hide in one kind of file. Hiding every short word of every Secret that
// ever existed would leave little to read.
type Scope struct {
	// Namespace is the scenario's namespace, or empty for the report of a whole run.
	Namespace string
	// Since is when the scenario or the run began.
	Since time.Time
	// Compared is set for golden files and end states. They are compared between runs, so they must
	// not depend on the Secrets of other scenarios.
	Compared bool
}

// selects decides for the values of one namespace, given whether it is a scenario's and when a value was last seen.
func (sc Scope) selects(namespace string, ofScenario bool, lastSeen time.Time) redact.Selection {
	switch {
	case namespace == sc.Namespace:
		return redact.All
	case sc.Compared && ofScenario:
		return redact.None
	case sc.Compared, ofScenario && (sc.Namespace != "" || lastSeen.Before(sc.Since)):
		return redact.Distinct
	}
	return redact.All
}

// Redactor waits for the watches to catch up with the cluster, and returns a Redactor for a scope.
func (s *Secrets) Redactor(ctx context.Context, scope Scope) *Redactor {
	err := s.catchUp(ctx)
	// This finds the namespaces that earlier loops kept. If it fails, more is hidden, never less.
	records, _ := s.cluster.Namespaces(ctx)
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
	public := []string{scope.Namespace}
	if scope.Namespace == "" {
		public = slices.Collect(maps.Keys(s.scenarios))
	}
	return &Redactor{Redactor: redact.New(values, public...)}
}
