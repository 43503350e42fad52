package keep

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	// stuckInterval spaces the passes while nothing but stuck removals is left.
	stuckInterval = 3 * time.Second
	// reconnectInterval spaces attempts to reach a cluster that does not answer.
	reconnectInterval = time.Second
	// memory is how long an ended scenario of no open run can still be told of.
	memory = time.Minute
)

// enqueue hands a namespace to the background clean-up. The caller holds s.mu.
func (s *Server) enqueue(namespace string) {
	if _, ok := s.removing[namespace]; !ok {
		s.removing[namespace] = ""
		s.broadcast()
	}
}

// Sweep removes, in the background, the namespaces that are neither kept nor in use.
func (s *Server) Sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweeps++
	s.broadcast()
}

// cleanUp is the one goroutine that sweeps and removes.
func (s *Server) cleanUp() {
	r := &remover{cluster: s.Cluster, patience: s.Patience}
	jobs := map[string]*removal{}
	for s.await(s.life, func() bool { return !s.paused && (s.sweeps > s.swept || len(s.removing) > 0) }) {
		failure := s.sweep()
		s.mu.Lock()
		for namespace := range s.removing {
			if jobs[namespace] == nil {
				jobs[namespace] = &removal{namespace: namespace}
			}
			// No finalizer runs while the debugger holds the operator.
			if job := jobs[namespace]; job.stuck == "" && s.resumed.After(job.since) {
				job.since = s.resumed
			}
		}
		limit := terminatingIdle
		if s.active > 0 {
			limit = terminatingBusy
		}
		s.mu.Unlock()
		if failure == nil && len(jobs) > 0 {
			failure = r.pass(s.life, slices.Collect(maps.Values(jobs)), limit)
		}
		s.report(jobs, failure)
		if failure != nil {
			pause(s.life, reconnectInterval)
			continue
		}
		if len(jobs) > 0 {
			pause(s.life, passInterval)
		}
		ctx, cancel := context.WithTimeout(s.life, stuckInterval)
		s.await(ctx, func() bool { return !s.settled() })
		cancel()
	}
}

// settled reports whether the clean-up has done all that it can. The caller holds s.mu.
func (s *Server) settled() bool {
	return s.sweeps == s.swept && !slices.Contains(slices.Collect(maps.Values(s.removing)), "")
}

func (s *Server) report(jobs map[string]*removal, failure error) {
	var notices []string
	s.mu.Lock()
	s.emptied = map[string]bool{}
	for namespace, job := range jobs {
		s.emptied[namespace] = job.terminating || job.stuck != ""
		if job.gone {
			delete(jobs, namespace)
			delete(s.removing, namespace)
			continue
		}
		if job.stuck != "" && s.removing[namespace] == "" {
			notices = append(notices, job.stuck)
		}
		s.removing[namespace] = job.stuck
	}
	s.passes, s.passFailure = s.passes+1, failure
	s.broadcast()
	s.mu.Unlock()
	for _, text := range notices {
		s.notice(text)
	}
}

// drain waits until every removal has ended or is stuck.
func (s *Server) drain(ctx context.Context) (stuck []string, err error) {
	s.mu.Lock()
	before := s.passes
	s.mu.Unlock()
	answered := s.await(ctx, func() bool {
		if s.passes > before+1 && s.passFailure != nil {
			err = fmt.Errorf("cannot clean up: %w; the next loop takes it up again", s.passFailure)
			return true
		}
		stuck = slices.Sorted(maps.Values(s.removing))
		return s.settled()
	})
	if !answered {
		return nil, errStopping
	}
	return stuck, err
}

// sweep does what Sweep has asked for, if anything.
func (s *Server) sweep() error {
	s.mu.Lock()
	asked := s.sweeps
	if asked == s.swept {
		s.mu.Unlock()
		return nil
	}
	// Forgetting comes before the listing, so that what is unknown afterwards is listed in its final state.
	maps.DeleteFunc(s.scenarios, func(_ string, sc *scenario) bool {
		return !s.busy(sc) && !sc.run.open && (sc.abandonedAt >= 0 && sc.abandonedAt < asked || sc.abandonedAt < 0 && time.Since(sc.ended) > memory)
	})
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.life, passTimeout)
	defer cancel()
	records, err := s.Cluster.Namespaces(ctx)
	if err != nil {
		return err
	}
	files, _ := os.ReadDir(s.Cluster.kubeconfigDir())
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		if !r.Kept && s.scenarios[r.Namespace] == nil {
			s.enqueue(r.Namespace)
		}
	}
	for _, file := range files {
		if s.scenarios[file.Name()] == nil && !slices.ContainsFunc(records, func(r Record) bool { return r.Namespace == file.Name() }) {
			_ = os.Remove(s.Cluster.kubeconfigPath(file.Name()))
		}
	}
	s.swept = asked
	return nil
}

// followKept tells the loop what is kept, whoever changes that.
func (s *Server) followKept() {
	for {
		if version, err := s.refreshKept(s.life); err == nil && s.awaitKeptChange(version) {
			continue
		}
		if !pause(s.life, reconnectInterval) {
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
