package e2e

// This file is Settle for the controller-runtime managers that run in the test's own process.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

const (
	// tappedDelivery is the time allowed for a change to get from the tap to a worker, and untappedDelivery
	// from the API server.
	tappedDelivery, untappedDelivery = 100 * time.Millisecond, 500 * time.Millisecond
	// shortRequeue is the longest RequeueAfter that counts as unfinished work, with a margin for a late timer.
	shortRequeue = 2250 * time.Millisecond
	// unseenBackoff bounds the backoff that an object is taken to have built up before Settle was called.
	unseenBackoff = 5120 * time.Millisecond
)

var errNoManager = errors.New("no controller-runtime manager is running in this process: start it before Settle, " +
	"or pass e2e.QuietPeriod(d) to e2e.Connect, with a time d in which the operator deals with any change")

// An inProcessSettler is one call of Settle after Connect.
type inProcessSettler struct {
	s     *Scenario
	asked time.Time
	// objects is the namespace's latest state, which has been the same since unchanged.
	objects   []*unstructured.Unstructured
	unchanged time.Time
}

func (s *Scenario) settleInProcess() error {
	ctx, cancel := s.waitContext()
	defer cancel()
	settler, why := &inProcessSettler{s: s, asked: time.Now()}, errors.New("nothing yet")
	// The first pause also lets a goroutine that starts the manager begin.
	for sleep(ctx, tick) {
		switch err := settler.check(ctx); {
		case err == nil, errors.Is(err, errNoManager):
			return err
		case ctx.Err() == nil:
			why = err
		}
	}
	return fmt.Errorf("%w\nlast seen: %w", context.Cause(ctx), why)
}

// check returns nil if the controllers have settled, and otherwise what they are still doing.
func (p *inProcessSettler) check(ctx context.Context) error {
	quiet := p.s.settings.quiet
	if err := checkStarted(); err != nil && (!errors.Is(err, errNoManager) || quiet == 0) {
		return err
	}
	idle, err := awaitIdle(ctx)
	if err != nil {
		return err
	}
	seen := history.add(idle)
	// A failing object's backoff grows by no more than the time that passes.
	backoff := min(5*time.Millisecond<<min(seen.unsettled, 20)/2, unseenBackoff+max(0, seen.lastRetried.Sub(p.asked)))
	if seen.unsettled > 0 && idle.at.Before(seen.lastRetried.Add(backoff+backoff/10+tick)) {
		return fmt.Errorf("%d reconciles have failed or returned Requeue, and one may be waiting to try again; the manager's log has the errors", seen.unsettled)
	}
	if idle.at.Sub(seen.lastPostponed) < shortRequeue {
		quiet = max(quiet, shortRequeue)
	}
	if quiet > 0 {
		if err := p.checkUnchanged(ctx, quiet); err != nil {
			return err
		}
	}
	history.settle(idle)
	return nil
}

// checkUnchanged compares the namespace as a golden file would, so that a heartbeat is no change.
func (p *inProcessSettler) checkUnchanged(ctx context.Context, quiet time.Duration) error {
	began := time.Now()
	resources, err := p.s.cluster.listable()
	if err != nil {
		return err
	}
	objects, err := p.s.cluster.snapshot(ctx, resources, p.s.Namespace)
	if err != nil {
		return err
	}
	objects = normalise(objects, p.s.Namespace)
	if p.unchanged.IsZero() || len(diff(p.objects, objects)) > 0 {
		p.objects, p.unchanged = objects, time.Now()
	}
	if began.Sub(p.unchanged) < quiet {
		return fmt.Errorf("after a RequeueAfter or with e2e.QuietPeriod, the namespace must stay unchanged for %s", quiet)
	}
	return nil
}

// startFrame matches a stack frame of a manager's or a controller's Start, and captures which.
var startFrame = regexp.MustCompile(`(?m)^sigs\.k8s\.io/controller-runtime/pkg/(manager|internal/controller)\.\(\*(?:controllerManager|Controller\S*)\)\.Start\(`)

// checkStarted returns an error unless some controller is running, and none is starting. It reads the goroutines'
// stacks, because the metrics show a controller as idle while it waits for its caches, and after it has stopped.
// A Start that has done its work waits for its context, and so is at the top of its stack.
func checkStarted() error {
	stacks := make([]byte, 1<<20)
	n := runtime.Stack(stacks, true)
	for ; n == len(stacks); n = runtime.Stack(stacks, true) {
		stacks = make([]byte, 4*n)
	}
	running := map[string]bool{}
	for _, stack := range strings.Split(string(stacks[:n]), "\n\n") {
		_, frames, _ := strings.Cut(stack, "\n")
		if at := startFrame.FindStringSubmatchIndex(frames); at != nil && at[0] > 0 {
			return errors.New("a manager or a controller is still starting or stopping; its log says what it waits for")
		} else if at != nil {
			running[frames[at[2]:at[3]]] = true
		}
	}
	switch {
	case running["internal/controller"]:
		return nil
	case running["manager"]:
		return errors.New("the manager has started no controller; it may be waiting for its leader election")
	}
	return errNoManager
}

// awaitIdle checks that no worker is busy, and that none finds work in the time that it takes to deliver every
// write so far. That also shows that the queues are empty, whereas their metric keeps the items of a stopped manager.
func awaitIdle(ctx context.Context) (load, error) {
	before, err := readLoad()
	if err != nil {
		return load{}, err
	}
	delivery := untappedDelivery
	if id := os.Getenv(envEnvtest); id != "" {
		tap := &hold{client: loopClient(os.Getenv(envSocket)), grant: grant{ID: id}}
		// A suite that does not start its own API server has no tap.
		var untapped *cannotSettleError
		if err := tap.settle(ctx, settleRequest{Quiet: tick, Once: true}); err == nil {
			delivery = tappedDelivery
		} else if !errors.As(err, &untapped) {
			return load{}, err
		}
	}
	at := time.Now()
	if !sleep(ctx, delivery) {
		return load{}, context.Cause(ctx)
	}
	after, err := readLoad()
	if err == nil && (after.final != before.final || after.retried != before.retried) {
		err = errors.New("a controller is still reconciling")
	}
	after.at = at
	return after, err
}

// load sums the reconciles of all controllers, by how they ended. An operator that polls keeps raising postponed.
type load struct {
	final, retried, postponed int
	// at is a moment after which the workers were seen to be idle.
	at time.Time
}

// readLoad fails if a worker is busy. It takes the counts from a second reading, since one is not atomic.
func readLoad() (l load, _ error) {
	for i := 0; i < 2; i++ {
		l = load{}
		// An error in one of the operator's own collectors leaves the other metrics usable.
		families, _ := metrics.Registry.Gather()
		for _, family := range families {
			for _, series := range family.GetMetric() {
				labels := map[string]string{}
				for _, pair := range series.GetLabel() {
					labels[pair.GetName()] = pair.GetValue()
				}
				count := int(series.GetCounter().GetValue())
				switch strings.TrimPrefix(family.GetName(), "controller_runtime_") + ":" + labels["result"] {
				case "active_workers:":
					if series.GetGauge().GetValue() > 0 {
						return l, fmt.Errorf("controller %s is in the middle of a reconcile", labels["controller"])
					}
				case "reconcile_total:success":
					l.final += count
				case "reconcile_total:requeue_after":
					l.postponed += count
				case "reconcile_total:error", "reconcile_total:requeue":
					l.retried += count
				case "terminal_reconcile_errors_total:":
					l.final, l.retried = l.final+count, l.retried-count
				}
			}
		}
	}
	return l, nil
}

// history is what all calls of Settle in this process have seen, since a retry may date from before any one of them.
var history reconcileHistory

type reconcileHistory struct {
	mu     sync.Mutex
	latest load
	// settled is the count of retried reconciles when Settle last returned.
	settled int
	pending
}

// pending describes the reconciles that may be repeated. Its times are when Settle first saw the latest of each kind.
type pending struct {
	unsettled                  int
	lastRetried, lastPostponed time.Time
}

func (h *reconcileHistory) add(l load) pending {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.retried > h.latest.retried {
		h.latest.retried, h.lastRetried = l.retried, time.Now()
	}
	if l.postponed > h.latest.postponed {
		h.latest.postponed, h.lastPostponed = l.postponed, time.Now()
	}
	h.unsettled = h.latest.retried - h.settled
	return h.pending
}

func (h *reconcileHistory) settle(l load) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.settled = max(h.settled, l.retried)
}
