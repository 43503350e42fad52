package keep

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

// followKept tells the loop what is kept, whoever changes that.
func (s *Server) followKept() {
	for {
		if version, err := s.refreshKept(s.life); err == nil && s.awaitKeptChange(version) {
			continue
		}
		if sleep.For(s.life, reconnectInterval) != nil {
			return
		}
	}
}

func (s *Server) awaitKeptChange(version string) bool {
	a, err := s.Cluster.connect()
	if err != nil {
		return false
	}
	// A connection to a cluster that has gone can stay silent.
	ctx, cancel := context.WithTimeout(s.life, time.Minute)
	defer cancel()
	options := s.Cluster.selector(stateKept)
	options.ResourceVersion = version
	watcher, err := a.CoreV1().Namespaces().Watch(ctx, options)
	if err != nil {
		return false
	}
	defer watcher.Stop()
	event, ok := <-watcher.ResultChan()
	return ok && event.Type != watch.Error
}

// refreshKept reports none where the cluster does not answer.
func (s *Server) refreshKept(ctx context.Context) (version string, err error) {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	records, version, err := s.Cluster.list(ctx, stateKept)
	if s.life.Err() == nil {
		s.Loop.SetKept(slices.DeleteFunc(records, func(r Record) bool { return !r.Kept }))
	}
	return version, err
}

// applyCap removes the oldest kept namespaces beyond the cap, but none of an open run or of current.
func (s *Server) applyCap(ctx context.Context, current *run) {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	kept, err := s.Cluster.Kept(ctx)
	if err != nil {
		return
	}
	limit := s.Loop.State().Max
	over := overCap(kept, limit, s.spared(current))
	for _, r := range over {
		if s.Cluster.mark(ctx, r, stateRemoving) != nil {
			continue
		}
		s.mu.Lock()
		s.enqueue(r.Namespace)
		s.mu.Unlock()
		text := fmt.Sprintf("removing the oldest kept namespace, %s of %s, as keep.max is %d", r.Namespace, r.Scenario, limit)
		if r.Evidence != "" {
			text += "; its evidence stays"
		}
		s.notice(text)
	}
	if len(kept)-len(over) > limit && !current.toldOfCap {
		current.toldOfCap = true
		s.notice(fmt.Sprintf("more namespaces are kept than keep.max, which is %d, since the latest run's all stay; `devloop clean` removes them", limit))
	}
	pruneEvidence(s.Cluster.StateDir, kept, s.spared(current))
}

func (s *Server) spared(current *run) func(id string) bool {
	return func(id string) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return id == current.id || s.runs[id] != nil
	}
}

// overCap returns the oldest of records, which are newest first, until at most limit are left.
// It passes over those of the runs that are spared.
func overCap(records []Record, limit int, spared func(run string) bool) (over []Record) {
	for _, r := range slices.Backward(records) {
		if len(records)-len(over) > limit && !spared(r.Run) {
			over = append(over, r)
		}
	}
	return over
}
