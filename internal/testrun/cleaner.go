package testrun

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/remove"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// stuckInterval is the time between passes while only stuck removals are left.
	stuckInterval = 3 * time.Second
	// reconnectInterval is the time between attempts to reach a cluster that does not answer.
	reconnectInterval = time.Second
)

// cleaner removes namespaces in the background: those that it is given, and those that a reap finds
// to be neither kept nor in use.
type cleaner struct {
	remover  *namespace.Remover
	registry *registry
	changes  *signal
	notice   func(text string)

	mu sync.Mutex
	// queue holds the namespaces to remove, each with its progress after the last pass.
	queue map[string]namespace.Removal
	// reaped is the number of the last reap that was done; see activity.reaps.
	reaped int
	// passes counts the passes over the queue, and passErr is the error of the last one.
	passes  int
	passErr error
}

func (c *cleaner) enqueue(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.queue[name]; !ok {
		c.queue[name] = namespace.Removal{Namespace: name}
		c.changes.broadcast()
	}
}

func (c *cleaner) has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.queue[name]
	return ok
}

// run reaps and removes until ctx ends. It rests while the debugger has paused the operator.
func (c *cleaner) run(ctx context.Context) {
	hasWork := func() bool {
		now := c.registry.current()
		return !now.paused && (now.reaps > c.reaped || len(c.queue) > 0)
	}
	for c.changes.await(ctx, &c.mu, hasWork) == nil {
		err := c.reap(ctx)
		jobs := c.jobs()
		if err == nil && len(jobs) > 0 {
			err = c.remover.Pass(ctx, jobs, c.maxTerminating())
		}
		for _, text := range c.recordPass(jobs, err) {
			c.notice(text)
		}
		if err != nil {
			_ = sleep.For(ctx, reconnectInterval)
			continue
		}
		if len(jobs) > 0 {
			_ = sleep.For(ctx, remove.Interval)
		}
		resting, cancel := context.WithTimeout(ctx, stuckInterval)
		_ = c.changes.await(resting, &c.mu, func() bool { return !c.idle() })
		cancel()
	}
}

// reap queues the namespaces that are neither kept nor in use, if that has been requested.
func (c *cleaner) reap(ctx context.Context) error {
	requested := c.registry.current().reaps
	// Only this goroutine writes c.reaped, so it may read without the lock.
	if requested == c.reaped {
		return nil
	}
	// Forget before listing, so that the list shows the final labels of every namespace that has no scenario.
	c.registry.forgetExpired(requested)
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	records, err := c.remover.Cluster.Namespaces(ctx)
	if err != nil {
		return err
	}
	busy := c.registry.busyNamespaces()
	for _, r := range records {
		if !r.Kept && c.registry.scenario(r.Namespace) == nil && !slices.Contains(busy, r.Namespace) {
			c.enqueue(r.Namespace)
		}
	}
	c.remover.Cluster.PruneKubeconfigs(func(name string) bool {
		return c.registry.scenario(name) != nil || slices.ContainsFunc(records, func(r api.Record) bool { return r.Namespace == name })
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reaped = requested
	return nil
}

// jobs returns copies of the queued removals, which a pass may change without the lock.
func (c *cleaner) jobs() (jobs []*namespace.Removal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	resumed := c.registry.current().resumed
	for _, job := range c.queue {
		// A paused operator runs no finalizers, so their timeout starts again when it resumes.
		if job.Stuck == "" && resumed.After(job.Since) {
			job.Since = resumed
		}
		jobs = append(jobs, &job)
	}
	return jobs
}

func (c *cleaner) maxTerminating() int {
	if running, _ := c.registry.filter(func(sc *scenario) bool { return sc.progress.ended.IsZero() }); len(running) > 0 {
		return namespace.MaxTerminatingBusy
	}
	return namespace.MaxTerminatingIdle
}

// recordPass puts the unfinished jobs back in the queue, and returns the reasons of those that have just become stuck.
func (c *cleaner) recordPass(jobs []*namespace.Removal, err error) (newlyStuck []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, job := range jobs {
		if job.Gone {
			delete(c.queue, job.Namespace)
			continue
		}
		if job.Stuck != "" && c.queue[job.Namespace].Stuck == "" {
			newlyStuck = append(newlyStuck, job.Stuck)
		}
		c.queue[job.Namespace] = *job
	}
	c.passes++
	c.passErr = err
	c.changes.broadcast()
	return newlyStuck
}

// idle reports whether no reap is pending and every removal that is left is stuck. The caller holds c.mu.
func (c *cleaner) idle() bool {
	for _, job := range c.queue {
		if job.Stuck == "" {
			return false
		}
	}
	return c.registry.current().reaps == c.reaped
}

// drain waits until every removal has finished or is stuck, and returns the reasons of the stuck ones.
func (c *cleaner) drain(ctx context.Context) (stuck []string, err error) {
	c.mu.Lock()
	before := c.passes
	c.mu.Unlock()
	stopped := c.changes.await(ctx, &c.mu, func() bool {
		// Only the error of a pass that began after this call counts.
		if c.passes > before+1 && c.passErr != nil {
			err = fmt.Errorf("cannot clean up: %w; the next loop will try again", c.passErr)
			return true
		}
		if !c.idle() {
			return false
		}
		for _, job := range c.queue {
			stuck = append(stuck, job.Stuck)
		}
		return true
	})
	slices.Sort(stuck)
	return stuck, cmp.Or(stopped, err)
}

// awaitFinalizers waits until the removals give the operator no more work, or a pass fails.
func (c *cleaner) awaitFinalizers(ctx context.Context) error {
	return c.changes.await(ctx, &c.mu, func() bool {
		for _, job := range c.queue {
			if !job.Terminating && job.Stuck == "" && c.passErr == nil {
				return false
			}
		}
		return true
	})
}
