package keep

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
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

// Reap removes, in the background, the namespaces that are neither kept nor in use.
func (s *Server) Reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reaps++
	s.broadcast()
}

// cleanUp is the one goroutine that reaps and removes.
func (s *Server) cleanUp() {
	r := &remover{cluster: s.Cluster, patience: s.Patience}
	jobs := map[string]*removal{}
	for s.await(s.life, func() bool { return !s.paused && (s.reaps > s.reaped || len(s.removing) > 0) }) {
		failure := s.reap()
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
			_ = sleep.For(s.life, reconnectInterval)
			continue
		}
		if len(jobs) > 0 {
			_ = sleep.For(s.life, passInterval)
		}
		ctx, cancel := context.WithTimeout(s.life, stuckInterval)
		s.await(ctx, func() bool { return !s.cleanedUp() })
		cancel()
	}
}

// cleanedUp reports whether the clean-up has done all that it can. The caller holds s.mu.
func (s *Server) cleanedUp() bool {
	return s.reaps == s.reaped && !slices.Contains(slices.Collect(maps.Values(s.removing)), "")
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
		return s.cleanedUp()
	})
	if !answered {
		return nil, errStopping
	}
	return stuck, err
}

// reap does what Reap has asked for, if anything.
func (s *Server) reap() error {
	s.mu.Lock()
	asked := s.reaps
	if asked == s.reaped {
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
	s.reaped = asked
	return nil
}
