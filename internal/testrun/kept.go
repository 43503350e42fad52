package testrun

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// watchKept publishes the kept namespaces whenever anyone changes them, until the server ends. The server
// stores no list of them, since the labels in the cluster say what is kept.
func (s *Server) watchKept() {
	for {
		if version, err := s.publishKept(s.life); err == nil && s.Cluster.AwaitKeptChange(s.life, version) {
			continue
		}
		if sleep.For(s.life, reconnectInterval) != nil {
			return
		}
	}
}

// publishKept passes the kept namespaces to the loop, or none if the cluster does not answer.
func (s *Server) publishKept(ctx context.Context) (version string, err error) {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	records, version, err := s.Cluster.KeptVersion(ctx)
	if s.life.Err() == nil {
		s.Loop.SetKept(records)
	}
	return version, err
}

// enforceLimits removes the oldest kept namespaces and evidence beyond their limits, except those of open runs and
// of current, and those in use.
func (s *Server) enforceLimits(ctx context.Context, current *run) {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	kept, err := s.Cluster.Kept(ctx)
	if err != nil {
		return
	}
	protected := func(id string) bool { return id == current.id || s.registry.openRun(id) != nil }
	limit := s.Loop.State().MaxKept
	busy := s.registry.busyNamespaces()
	over := slices.DeleteFunc(overLimit(kept, limit, protected), func(r api.Record) bool { return slices.Contains(busy, r.Namespace) })
	for _, r := range over {
		if s.Cluster.MarkRemoving(ctx, r) != nil {
			continue
		}
		s.cleaner.enqueue(r.Namespace)
		text := fmt.Sprintf("removing the oldest kept namespace, %s of %s, as keep.max is %d", r.Namespace, r.Scenario, limit)
		if r.Evidence != "" {
			text += "; its evidence stays"
		}
		s.notice(text)
	}
	if len(kept)-len(over) > limit && !current.warnedOfLimit {
		current.warnedOfLimit = true
		s.notice(fmt.Sprintf("more namespaces are kept than keep.max, which is %d, because those of the latest run always stay; "+
			"`devloop clean` removes them", limit))
	}
	evidence.Prune(s.Cluster.StateDir, kept, protected)
}

// overLimit returns the oldest records that must go so that at most limit are left, skipping those
// of protected runs. records are newest first.
func overLimit(records []api.Record, limit int, protected func(run string) bool) (over []api.Record) {
	for _, r := range slices.Backward(records) {
		if len(records)-len(over) > limit && !protected(r.Run) {
			over = append(over, r)
		}
	}
	return over
}
