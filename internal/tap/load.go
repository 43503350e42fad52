package tap

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// servePatience is how long after an operator is ready its metrics may begin to be served.
const servePatience = 15 * time.Second

// scrape reads the metrics, and takes those that stay unserved for none.
func (t *Tap) scrape(ctx context.Context, source *Source) ([]byte, error) {
	text, err := source.Metrics(ctx)
	missing := errors.Is(err, ErrNotServed) && source.Ready()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.unserved = time.Time{}
	case missing && t.unserved.IsZero():
		t.unserved = time.Now()
	case missing && time.Since(t.unserved) > servePatience:
		t.warn(fmt.Sprintf("Settle goes by a second of quiet, since the operator's metrics cannot be read: %v; have it serve them on loopback", err))
		return nil, ErrNoMetrics
	}
	return text, err
}

// awaitIdle waits for a moment at which no controller has work, in any namespace. It takes two
// readings in a row, since an item that is passing from the queue to a worker is in neither.
// It returns the tap's state from just before them.
func (t *Tap) awaitIdle(ctx context.Context, source *Source, obstacle func(error)) (before wire.TapState, err error) {
	var load load
	for idle := 0; idle < 2; idle++ {
		if idle == 0 {
			if before, err = source.Client.TapState(ctx, ""); err != nil {
				return before, err
			}
		}
		text, err := t.scrape(ctx, source)
		if errors.Is(err, ErrNoMetrics) {
			return before, err
		} else if err != nil {
			return before, fmt.Errorf("its metrics cannot be read: %w", err)
		}
		if load = parseLoad(text); !load.known {
			return before, ErrNoMetrics
		} else if load.busy != "" {
			obstacle(errors.New(load.busy))
			idle = -1
			if err := sleep.For(ctx, pollInterval); err != nil {
				return before, err
			}
		}
	}
	return before, t.awaitLog(ctx, load)
}

// awaitLog waits until the log has told of as many failures as the metrics count.
func (t *Tap) awaitLog(ctx context.Context, load load) error {
	// The log comes another way than the metrics, and may be a moment behind them.
	for began := time.Now(); ; {
		t.mu.Lock()
		unlogged := load.errors > t.failures.logged
		if unlogged && time.Since(began) > logPatience {
			t.failures.logged, unlogged = load.errors, false
			t.warn("the operator's metrics count failed reconciles that its log does not name, so Settle cannot wait for their retries")
		}
		t.mu.Unlock()
		if !unlogged {
			return nil
		} else if err := sleep.For(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}

// load is what controller-runtime's metrics say of an operator's work.
type load struct {
	known bool
	// busy describes some work under way, or is empty.
	busy   string
	errors int
}

func parseLoad(text []byte) load {
	var l load
	for line := range strings.Lines(string(text)) {
		name, labels, _ := strings.Cut(line, "{")
		fields := strings.Fields(labels[strings.LastIndex(labels, "}")+1:])
		if len(fields) == 0 {
			continue
		}
		value, _ := strconv.ParseFloat(fields[0], 64)
		_, controller, _ := strings.Cut(labels, `controller="`)
		controller, _, _ = strings.Cut(controller, `"`)
		switch name {
		case "controller_runtime_active_workers":
			if l.known = true; value > 0 {
				l.busy = fmt.Sprintf("controller %s is in the middle of a reconcile", controller)
			}
		case "workqueue_depth":
			if value > 0 && l.busy == "" {
				l.busy = fmt.Sprintf("controller %s has work in its queue", controller)
			}
		case "controller_runtime_reconcile_errors_total":
			l.errors += int(value)
		}
	}
	return l
}
