package tap

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// quietPeriod lets an event that has left the tap reach the operator's queue.
	quietPeriod = 100 * time.Millisecond
	// blindQuietPeriod is all that stands for an idle operator where it has no metrics.
	blindQuietPeriod = time.Second
	// logPatience is how long a failure that the metrics count may take to show in the log.
	logPatience = 500 * time.Millisecond
)

// Settle returns once the operator has dealt with everything that has happened in a namespace.
// It returns ErrOff at once, or the latest obstacle when ctx ends. Each new obstacle is given to
// waiting, which may be nil.
func (t *Tap) Settle(ctx context.Context, namespace string, waiting func(why string)) error {
	why := errors.New("there was no time to look")
	for {
		err := t.settleOnce(ctx, namespace, func(obstacle error) {
			if ctx.Err() == nil && obstacle.Error() != why.Error() {
				if why = obstacle; waiting != nil {
					waiting(why.Error())
				}
			}
		})
		if err == nil || errors.Is(err, ErrOff) {
			return err
		} else if sleep.For(ctx, pollInterval) != nil {
			return fmt.Errorf("the operator has not settled: %w", why)
		}
	}
}

// settleOnce goes through the conditions in the order that an event does: the watch, the queue,
// the worker. They count only if nothing stirred in the namespace from the first to the last.
func (t *Tap) settleOnce(ctx context.Context, namespace string, obstacle func(error)) (err error) {
	defer func() {
		if err != nil {
			obstacle(t.explain(err, namespace))
		}
	}()
	source, first, err := t.calm(ctx, namespace)
	if err != nil {
		return err
	}
	if err := undelivered(ctx, source, first.Watches, namespace); err != nil {
		return err
	}
	if err := sleep.For(ctx, quietPeriod); err != nil {
		return err
	}
	idle, err := t.awaitIdle(ctx, source, obstacle)
	if errors.Is(err, ErrNoMetrics) {
		if err := sleep.For(ctx, blindQuietPeriod-quietPeriod); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	// The operator's own last write, or another controller's, may still be on its way to it.
	_, last, err := t.calm(ctx, namespace)
	if err != nil {
		return err
	}
	// Other scenarios change cluster-scoped objects too, so those need to rest only from the idle moment on.
	if last.Shared != idle.Shared {
		return errors.New("it is still hearing of changes to cluster-scoped objects")
	}
	if err := undelivered(ctx, source, last.Watches, namespace); err != nil {
		return err
	}
	if last.Activity != first.Activity || t.current() != source {
		return errActive
	}
	// A failure that was due after the first look may not have been queued before the metrics were read.
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failures.settled(namespace, first.Now)
}

var errActive = errors.New("it is still active in the namespace")

// explain prefers a failing reconcile, which is the likelier cause, to its symptoms, and adds
// the latest write to mere activity.
func (t *Tap) explain(err error, namespace string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if failing := t.failures.pending(namespace, time.Now().Add(-time.Second)); failing != nil {
		return failing
	}
	for _, w := range slices.Backward(t.writes) {
		if !errors.Is(err, errActive) {
			break
		} else if w.Namespace == namespace {
			return fmt.Errorf("%w; its latest write: %s", err, w)
		}
	}
	return err
}

// calm returns the tap's state if the operator is ready, and neither busy in the namespace nor
// waiting to try something there again.
func (t *Tap) calm(ctx context.Context, namespace string) (*Source, wire.TapState, error) {
	source, state, err := t.state(ctx, namespace)
	switch {
	case err != nil:
		return nil, state, err
	case !source.Ready():
		return nil, state, errNoOperator
	case state.Busy > 0:
		return nil, state, errActive
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return source, state, t.failures.pending(namespace, state.Now)
}

// undelivered names a change that one of the operator's watches has yet to deliver. It asks the
// API server, and so covers writes by any client, with the watch's own selectors.
func undelivered(ctx context.Context, source *Source, watches []wire.Watch, namespace string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, w := range watches {
		group.Go(func() error { return behind(ctx, source, w, namespace) })
	}
	return group.Wait()
}

func behind(ctx context.Context, source *Source, w wire.Watch, namespace string) error {
	resource := schema.GroupVersionResource{Group: w.Group, Version: w.Version, Resource: w.Resource}
	namespaced, err := source.Kube.Namespaced(resource)
	if err != nil {
		// A kind that is no longer served has nothing to deliver.
		return nil
	}
	if !namespaced {
		namespace = ""
	} else if w.Namespace != "" {
		namespace = w.Namespace
	}
	list := func(options metav1.ListOptions) (map[string]uint64, error) {
		options.LabelSelector, options.FieldSelector = w.Labels, w.Fields
		found, err := source.Kube.Metadata.Resource(resource).Namespace(namespace).List(ctx, options)
		if err != nil {
			return nil, err
		}
		versions := map[string]uint64{}
		for _, item := range found.Items {
			versions[item.Name], _ = strconv.ParseUint(item.ResourceVersion, 10, 64)
		}
		return versions, nil
	}
	now, err := list(metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if now[name] > w.Delivered {
			return fmt.Errorf("a change to %s %s has not reached its watch", w.Resource, name)
		}
	}
	if w.Delivered == 0 {
		return nil
	}
	// What is gone shows only beside the list as it was. If that has been compacted away, the
	// watch has had no event for minutes, and cannot be told from one that is up to date.
	then, err := list(metav1.ListOptions{ResourceVersion: strconv.FormatUint(w.Delivered, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		return err
	}
	for name := range then {
		if _, still := now[name]; !still {
			return fmt.Errorf("the deletion of %s %s has not reached its watch", w.Resource, name)
		}
	}
	return nil
}
