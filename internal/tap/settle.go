package tap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// quietPeriod is the time allowed for a watch event to get from the tap to the operator's queue.
	quietPeriod = 100 * time.Millisecond
	// shortRequeue is the longest RequeueAfter that counts as unfinished work. A longer one is a
	// periodic check, which never ends.
	shortRequeue = 2 * time.Second
	// quietPollInterval replaces pollInterval while Settle only waits for the operator to stay quiet.
	quietPollInterval = 200 * time.Millisecond
)

var (
	errActive    = errors.New("the operator is still active in the namespace")
	errRestarted = errors.New("the operator has been restarted")
	errBypassed  = errors.New("none of the operator's requests has passed through the tap; " +
		"devloop cannot watch a client that gets the API server's address in another way")
)

// Settling says what a call of Settle waits for.
type Settling struct {
	// Namespaces is empty for the whole cluster.
	Namespaces nsset.Set
	// Since is the earliest time at which they can have given the operator work. An object that has been
	// failing since before then is not awaited. Zero means no limit.
	Since time.Time
	// Quiet is how long the operator must then change nothing in the namespace. If it is set, an
	// operator with no metrics counts as settled after that long with no traffic there.
	Quiet time.Duration
	// Once makes Settle wait for one reconcile of each change, and not for retries.
	Once bool
	// Waiting, if set, is called each time that the reason for waiting changes.
	Waiting func(why string)
}

// settle returns once the operator has dealt with everything that has happened in the namespaces up to idleAt.
// It fails at once with an error for which Impossible is true, or with the latest reason for waiting when ctx ends.
func (t *Tap) settle(ctx context.Context, request Settling) (idleAt time.Time, _ error) {
	s := &settler{Settling: request, tap: t, asked: time.Now(), obstacle: errors.New("the timeout passed before the first check")}
	for {
		pause := pollInterval
		idle, err := s.findIdle(ctx)
		if err == nil {
			pause, err = s.checkPending(idle)
		}
		if err == nil {
			return idle.at, nil
		} else if Impossible(err) {
			return time.Time{}, err
		}
		s.report(ctx, err)
		if sleep.For(ctx, pause) != nil {
			return time.Time{}, fmt.Errorf("the operator has not settled: %w", s.obstacle)
		}
	}
}

// settler is one call of Settle.
type settler struct {
	Settling
	tap   *Tap
	asked time.Time
	// obstacle is the latest reason for waiting, and latest is the latest snapshot.
	obstacle error
	latest   snapshot
	// quietFrom is the first idle moment since the operator last changed something, and quietSince is when Settle found it.
	quietFrom  idleMoment
	quietSince time.Time
}

// idleMoment is a snapshot after which the operator was seen to have no work in progress.
type idleMoment struct {
	snapshot
	// measured is set if the metrics showed that. Without metrics, only the lack of traffic does.
	measured bool
}

// findIdle checks each place that an event passes through, in order: the watch, the queue, the worker.
// The result is valid only if the namespace had no traffic from the first check to the last.
func (s *settler) findIdle(ctx context.Context) (idleMoment, error) {
	first, err := s.quietSnapshot(ctx)
	if err != nil {
		return idleMoment{}, err
	}
	// Scrape early, to tell the reconciles before this call from those after it.
	_, _ = s.tap.scrape(ctx, first)
	if err := checkWatches(ctx, first.connection.Kube, first.Watches, s.Namespaces); err != nil {
		return idleMoment{}, err
	}
	if err := sleep.For(ctx, quietPeriod); err != nil {
		return idleMoment{}, err
	}
	idle, err := s.awaitWorkers(ctx)
	if err != nil {
		return idle, err
	}
	// The operator's own last write, or another controller's, may still be on its way to it.
	after, err := s.quietSnapshot(ctx)
	if err != nil {
		return idle, err
	}
	if err := checkWatches(ctx, after.connection.Kube, after.Watches, s.Namespaces); err != nil {
		return idle, err
	}
	switch {
	case after.process != first.process || after.connection != first.connection:
		return idle, errRestarted
	case after.Activity != first.Activity:
		return idle, errActive
	// Other scenarios change cluster-scoped objects too, so those need to be quiet only from the idle moment on.
	case after.Shared != idle.Shared:
		return idle, errors.New("the operator is still receiving changes to cluster-scoped objects")
	case idle.measured && !after.Used && s.Quiet == 0:
		return idle, errBypassed
	}
	idle.snapshot = first
	return idle, nil
}

// quietSnapshot returns a snapshot. It fails unless the operator is ready and has no request in flight in the namespace.
func (s *settler) quietSnapshot(ctx context.Context) (snapshot, error) {
	v, err := s.tap.tappedSnapshot(ctx, s.Namespaces...)
	if err != nil {
		return v, err
	}
	s.latest = v
	s.tap.mu.Lock()
	running := v.process.running || v.connection.External
	s.tap.mu.Unlock()
	switch {
	case !running || !v.connection.Ready():
		return v, errNoOperator
	case v.Busy > 0:
		return v, errActive
	}
	return v, nil
}

// awaitWorkers waits for a moment at which no controller has work, in any namespace.
func (s *settler) awaitWorkers(ctx context.Context) (idleMoment, error) {
	for {
		v, err := s.quietSnapshot(ctx)
		if err != nil {
			return idleMoment{}, err
		}
		load, err := s.tap.scrape(ctx, v)
		if err == nil && !load.isControllerRuntime {
			err = fmt.Errorf("%w: the metrics that it serves are not controller-runtime's", ErrNoMetrics)
		} else if err == nil && !load.hasWorkers {
			err = fmt.Errorf("%w for a controller", ErrNotServed)
		}
		if (errors.Is(err, ErrNoMetrics) || errors.Is(err, ErrNotServed)) && s.tap.hasNoQueue(v) {
			return idleMoment{snapshot: v}, nil
		}
		err = s.tap.checkServed(v, err)
		switch {
		case errors.Is(err, ErrNoMetrics) && s.Quiet > 0:
			return idleMoment{snapshot: v}, nil
		case errors.Is(err, ErrNoMetrics):
			return idleMoment{}, fmt.Errorf("devloop cannot tell when the operator is idle: %w; %s", err, metricsAdvice)
		case err != nil:
			return idleMoment{}, fmt.Errorf("cannot read the operator's metrics: %w", err)
		case load.busy == "":
			return idleMoment{snapshot: v, measured: true}, nil
		}
		s.report(ctx, errors.New(load.busy))
		if err := sleep.For(ctx, pollInterval); err != nil {
			return idleMoment{}, err
		}
	}
}

// hasNoQueue reports whether a further operator works only while it answers a request, so that its traffic is all that
// there is to wait for. Such a program has logged no controller, and is a webhook server or has made no request at all.
func (t *Tap) hasNoQueue(v snapshot) bool {
	if t.operator == config.FirstOperator {
		return false
	}
	role := v.connection.Role()
	return !role.Controllers && (role.Webhooks || !v.Used)
}

const metricsAdvice = "serve controller-runtime's metrics where 127.0.0.1 reaches them, " +
	"and give their port in the container's --metrics-bind-address or as a port named `metrics`; " +
	"or pass e2e.QuietPeriod(d) to e2e.New, or --quiet-period d to `devloop settle`, " +
	"with a time d for which the operator is never silent in the middle of its work"

// window returns the period in which the namespace can have caused work, as of a snapshot. The caller holds Tap.mu.
func (s *settler) window(v snapshot) window {
	since := later(s.Since, v.process.settled[settledKey(s.Namespaces)])
	w := window{namespaces: s.Namespaces, since: since, active: since, asked: s.asked, now: v.at, supervisorNow: v.Now}
	if !v.Active.IsZero() {
		w.active = later(since, v.at.Add(v.Active.Sub(v.Now)))
	}
	return w
}

// checkPending decides whether an idle operator has more work to come. If so, it returns how long to wait before the next check.
func (s *settler) checkPending(idle idleMoment) (pause time.Duration, err error) {
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	p, w := idle.process, s.window(idle.snapshot)
	if !s.Once {
		if err := p.pendingRetry(w); err != nil {
			s.quietSince = time.Time{}
			return pollInterval, err
		}
	}
	changed := idle.Activity != s.quietFrom.Activity
	if idle.measured {
		// Reads and heartbeats are left out, or an operator that polls would never settle.
		step, found := s.tap.lastWrite(func(w Write) bool { return w.Step() && w.Concerns(s.Namespaces) })
		changed = found && step.Time.After(s.quietSince)
	}
	if changed || s.quietSince.IsZero() || p != s.quietFrom.process {
		s.quietFrom, s.quietSince = idle, time.Now()
	}
	if left := s.quietSince.Add(s.Quiet).Sub(w.now); s.Quiet > 0 && left > 0 {
		return min(left, quietPollInterval), fmt.Errorf("the operator has not been quiet in the namespace for %s", s.Quiet)
	}
	if s.Once {
		return 0, nil
	}
	if last, found := p.lastRequeueAfter(w.since); found {
		// If the namespace stays unchanged for shortRequeue, the RequeueAfter is only a periodic check.
		if left := min(last.Sub(w.now), s.quietSince.Sub(w.now)) + withMargin(shortRequeue); left > 0 {
			err := fmt.Errorf("the operator has returned RequeueAfter, so the namespace must stay unchanged for %s", shortRequeue)
			return min(left, quietPollInterval), err
		}
	}
	p.markSettled(w, time.Now())
	return 0, nil
}

// report records the reason for waiting, and passes it to Waiting. If a reconcile is failing it reports
// that instead, as the likelier cause. To errActive it adds the latest write.
func (s *settler) report(ctx context.Context, obstacle error) {
	s.tap.mu.Lock()
	if errors.Is(obstacle, errActive) {
		if write, found := s.tap.lastWrite(func(w Write) bool { return w.Concerns(s.Namespaces) }); found {
			obstacle = fmt.Errorf("%w; its latest write: %s", obstacle, write)
		}
	}
	if p := s.latest.process; p != nil && p.running && !s.Once {
		w := s.window(s.latest)
		w.supervisorNow = w.supervisorNow.Add(-time.Second)
		if failing := p.loggedRetry(w); failing != nil {
			obstacle = failing
		}
	}
	s.tap.mu.Unlock()
	if ctx.Err() != nil || obstacle.Error() == s.obstacle.Error() {
		return
	}
	s.obstacle = obstacle
	if s.Waiting != nil {
		s.Waiting(obstacle.Error())
	}
}
