package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// metricsStartTimeout is how long a ready operator may take to start serving its metrics.
const metricsStartTimeout = 15 * time.Second

// Metrics returns the operator's metrics, in Prometheus' text format. Until ctx ends, it waits for an
// operator that cannot be reached, for example while the loop reconnects to its pod.
func (t *Tap) Metrics(ctx context.Context) ([]byte, error) {
	for {
		var text []byte
		v, err := t.tappedSnapshot(ctx)
		if err == nil {
			text, err = v.connection.Metrics(ctx)
			err = t.checkServed(v, err)
		}
		if err == nil || Impossible(err) || sleep.For(ctx, quietPeriod) != nil {
			return text, err
		}
	}
}

// checkServed takes the error of a scrape. It turns ErrNotServed into ErrNoMetrics once a ready operator has
// given that for metricsStartTimeout.
func (t *Tap) checkServed(v snapshot, err error) error {
	missing := errors.Is(err, ErrNotServed) && v.connection.Ready()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.unservedSince = time.Time{}
	case missing && t.unservedSince.IsZero():
		t.unservedSince = time.Now()
	case missing && time.Since(t.unservedSince) > metricsStartTimeout:
		return fmt.Errorf("%w: %w", ErrNoMetrics, err)
	}
	return err
}

// scrape reads the metrics of the process in v, and records their counts. It reads twice, because one
// scrape is not atomic, and an item that is passing from the queue to a worker is in neither.
func (t *Tap) scrape(ctx context.Context, v snapshot) (load, error) {
	var pair [2]load
	for i := range pair {
		text, err := v.connection.Metrics(ctx)
		if err != nil {
			return load{}, err
		}
		pair[i] = parseLoad(text)
	}
	l := pair[1]
	// The answers may have come from a newer process.
	if after, err := t.snapshot(ctx); err != nil {
		return load{}, err
	} else if after.process != v.process {
		return load{}, errRestarted
	}
	steady := maps.Equal(pair[0].counts, l.counts)
	l.busy = cmp.Or(l.busy, pair[0].busy)
	if l.busy == "" && !steady {
		l.busy = "a controller has just finished a reconcile"
	}
	if steady {
		t.mu.Lock()
		defer t.mu.Unlock()
		v.process.readings.add(reading{at: time.Now(), counts: l.counts})
	}
	return l, nil
}

// Workers returns how many reconciles can run at once in each controller that has worked since a time, or 1 if that
// is not known or there are several operators. It goes by the counts that Settle has read since the operator's start.
func (s *Set) Workers(ctx context.Context, since time.Time) int {
	t := s.all()[0]
	v, err := t.tappedSnapshot(ctx)
	if err != nil || s.Several() {
		return 1
	}
	l, _ := t.scrape(ctx, v)
	t.mu.Lock()
	defer t.mu.Unlock()
	var workers []int
	for controller, now := range l.counts {
		if v.process.readings.since(since)[0].counts[controller] != now {
			workers = append(workers, max(1, l.workers[controller]))
		}
	}
	if len(workers) == 0 {
		return 1
	}
	return slices.Min(workers)
}

// load is what controller-runtime's metrics say of an operator's work.
type load struct {
	// hasWorkers is set if some controller reports its active workers, and isControllerRuntime if any
	// series comes from controller-runtime.
	hasWorkers, isControllerRuntime bool
	// busy describes some work in progress, or is empty.
	busy string
	// counts and workers are by controller.
	counts  map[string]counts
	workers map[string]int
	panics  int
}

// counts are the reconciles of one controller, by how they ended.
type counts struct {
	succeeded, requeued, requeuedAfter int
	// failed includes terminal.
	failed, terminal int
}

// final counts the reconciles after which an object is not in backoff.
func (c counts) final() int { return c.succeeded + c.requeuedAfter + c.terminal }

// retriedErrors counts the failures that are tried again.
func (c counts) retriedErrors() int { return c.failed - c.terminal }

func parseLoad(text []byte) load {
	l := load{counts: map[string]counts{}, workers: map[string]int{}}
	for line := range strings.Lines(string(text)) {
		end := strings.IndexAny(line, "{ ")
		if end < 0 || !strings.HasPrefix(line, "controller_runtime_") && !strings.HasPrefix(line, "workqueue_depth") {
			continue
		}
		afterLabels := max(end, strings.LastIndex(line, "}")+1)
		number, _, _ := strings.Cut(strings.TrimSpace(line[afterLabels:]), " ")
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			l.add(line[:end], line[end:afterLabels], int(value))
		}
	}
	return l
}

// add takes one series.
func (l *load) add(name, labelText string, value int) {
	l.isControllerRuntime = l.isControllerRuntime || name != "workqueue_depth"
	if strings.HasSuffix(name, "_bucket") {
		return
	}
	labels := logline.Fields(labelText)
	controller, named := labels["controller"]
	if !named {
		// Before controller-runtime 0.19 a queue has only this label.
		controller = labels["name"]
	}
	c := l.counts[controller]
	switch name {
	case "controller_runtime_active_workers":
		l.hasWorkers = true
		if value > 0 {
			l.busy = fmt.Sprintf("controller %s is in the middle of a reconcile", controller)
		}
	case "controller_runtime_max_concurrent_reconciles":
		l.workers[controller] = value
	case "workqueue_depth":
		if value > 0 && l.busy == "" {
			l.busy = fmt.Sprintf("controller %s has work in its queue", controller)
		}
	case "controller_runtime_reconcile_panics_total", "controller_runtime_webhook_panics_total",
		"controller_runtime_conversion_webhook_panics_total":
		l.panics += value
	case "controller_runtime_terminal_reconcile_errors_total":
		c.terminal = value
	case "controller_runtime_reconcile_total":
		switch labels["result"] {
		case "success":
			c.succeeded = value
		case "requeue":
			c.requeued = value
		case "requeue_after":
			c.requeuedAfter = value
		case "error":
			c.failed = value
		}
	}
	if c != (counts{}) {
		l.counts[controller] = c
	}
}
