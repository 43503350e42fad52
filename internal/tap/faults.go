package tap

import (
	"context"
	"slices"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Moment is on which side of a write the operator is held.
type Moment string

// The moments.
const (
	// Before is before the API server has the write, and After before the operator has its answer.
	Before Moment = "before"
	After  Moment = "after"
)

// Faults is what one client has armed. Its functions are called one at a time, with the operator
// held, so they must not block or call the Tap.
type Faults struct {
	Delays *wire.Delays
	// AtWrite, if set, hears of each write twice, and returns whether to crash the operator there.
	// Before a write it gets what a dry run says that it would do.
	AtWrite func(Moment, Write) (crash bool)
	// AtFailpoint decides what one of Failpoints does when it is reached. A nil action is nothing.
	Failpoints  []string
	AtFailpoint func(name string) (action *wire.Action, crash bool)
	// Crashed is called once the operator is dead, or with the reason why it could not be killed.
	// The client must then have it started again.
	Crashed func(error)
}

// Arm puts faults in force, through restarts of the operator, until disarm is called. Delays and
// writes need the tap to be on; failpoints do not.
func (t *Tap) Arm(ctx context.Context, f Faults) (disarm func(), err error) {
	if f.Delays != nil || f.AtWrite != nil {
		if _, _, err := t.state(ctx, ""); err != nil {
			return nil, err
		}
	}
	t.mu.Lock()
	t.armed = append(t.armed, &f)
	t.mu.Unlock()
	disarm = func() {
		t.mu.Lock()
		t.armed = slices.DeleteFunc(slices.Clone(t.armed), func(other *Faults) bool { return other == &f })
		t.mu.Unlock()
		// If the supervisor cannot be told, it has lost its listener, and has disarmed itself.
		_ = t.rearm(context.WithoutCancel(ctx))
	}
	if err := t.rearm(ctx); err != nil {
		disarm()
		return nil, err
	}
	return disarm, nil
}

func (t *Tap) rearm(ctx context.Context) error {
	t.arming.Lock()
	defer t.arming.Unlock()
	t.mu.Lock()
	source, armed := t.source, t.armed
	t.mu.Unlock()
	if source == nil {
		return errNoOperator
	}
	var all wire.Arming
	for _, f := range armed {
		all.Writes, all.Failpoints = all.Writes || f.AtWrite != nil, append(all.Failpoints, f.Failpoints...)
		if f.Delays != nil {
			all.Delays = f.Delays
		}
	}
	return source.Client.Arm(ctx, all)
}

// answer lets a held operator go on, or kills it. write is that of a finished exchange.
func (t *Tap) answer(ctx context.Context, source *Source, item wire.Traffic, write Write) {
	t.mu.Lock()
	armed := t.armed
	t.mu.Unlock()
	moment := After
	if e := item.Exchange; e != nil {
		if e.Code == 0 {
			moment, write = Before, foresee(ctx, source, *e)
		}
		write = t.agree(moment, e, write)
	}
	reply := wire.Answer{Ask: item.Ask}
	for _, f := range armed {
		var crash bool
		if item.Exchange != nil && f.AtWrite != nil {
			crash = f.AtWrite(moment, write)
		} else if reply.Action == nil && slices.Contains(f.Failpoints, item.Failpoint) {
			reply.Action, crash = f.AtFailpoint(item.Failpoint)
		}
		if crash {
			err := source.Client.Kill(ctx)
			if f.Crashed(err); err == nil {
				return
			}
		}
	}
	_ = source.Client.Answer(ctx, reply)
}
