package tap

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Reaction is what the Tap does with an operator that waits at a write or a failpoint.
type Reaction int

// The reactions. A failpoint has only the first two.
const (
	Proceed Reaction = iota
	// Crash kills the operator. Suspend leaves the write unanswered until the client calls Kill.
	Crash
	Suspend
	// Fail gives the operator a server error. Before the write, that is then not made.
	Fail
	// Conflict, before a write, gives the object a new resource version, so that the API server itself refuses the write.
	// An error alone would not do: a correct operator may rely on the watch event that comes with every real conflict.
	Conflict
	// HideFromCache, before a write, keeps its watch event from the operator until the next reconcile has run.
	HideFromCache
)

// Faults is what one client has armed. Its functions are called one at a time, while the
// operator's request is intercepted, so they must not block or call the Tap.
type Faults struct {
	Delays *wire.Delays
	// AtWrite, if set, is called before and after each write. Before the write, its argument is the result of a dry run.
	AtWrite func(api.Moment, Write) Reaction
	// Measure asks for the readings of wire.OtherIO in each write's Circumstances.
	Measure bool
	// AtFailpoint decides what one of Failpoints does when it is reached. A nil action does nothing.
	Failpoints  []string
	AtFailpoint func(name string) (*wire.Action, Reaction)
	// Crashed follows a Crash. It is called once the named operator is dead, or with the reason why it could not be killed.
	// The client must then have it started again.
	Crashed func(operator string, err error)
	// Touched follows a Conflict, with the reason why the object could not be given a new version, if there is one.
	Touched func(error)
	// Scope is needed for HideFromCache. It says which objects are the client's: those made in the namespaces since the time.
	Scope func() (nsset.Set, time.Time)
}

// armedFaults returns the Faults that are in force.
func (t *Tap) armedFaults() []*Faults {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.armed)
}

// Arm puts faults in force, also across restarts of the operator, until disarm is called. Delays and
// writes need the tap to be on; failpoints do not.
func (t *Tap) Arm(ctx context.Context, f Faults) (disarm func(), err error) {
	if f.Delays != nil || f.AtWrite != nil {
		if _, err := t.tappedSnapshot(ctx); err != nil {
			return nil, err
		}
	}
	t.mu.Lock()
	t.armed = append(t.armed, &f)
	t.mu.Unlock()
	disarm = func() {
		t.mu.Lock()
		t.armed = slices.DeleteFunc(t.armed, func(other *Faults) bool { return other == &f })
		t.mu.Unlock()
		// If the supervisor cannot be told, drop the connection: the supervisor then disarms itself.
		if c := t.current(); c != nil && t.rearm(context.WithoutCancel(ctx), c) != nil {
			c.drop()
		}
	}
	if err := t.rearm(ctx, t.current()); err != nil {
		disarm()
		return nil, err
	}
	return disarm, nil
}

// rearm sends a supervisor the whole set of armed faults.
func (t *Tap) rearm(ctx context.Context, c *connection) error {
	if c == nil {
		return errNoOperator
	}
	ctx, cancel := c.bind(ctx)
	defer cancel()
	select {
	case c.arming <- struct{}{}:
		defer func() { <-c.arming }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var all wire.Arming
	for _, f := range t.armedFaults() {
		all.Writes, all.Failpoints = all.Writes || f.AtWrite != nil, append(all.Failpoints, f.Failpoints...)
		all.Measure = all.Measure || f.Measure
		if f.Delays != nil {
			all.Delays = f.Delays
		}
	}
	t.mu.Lock()
	for _, h := range t.hidings {
		all.Held = append(all.Held, h.resource)
	}
	t.mu.Unlock()
	return c.Client.Arm(ctx, all)
}

// answer decides an intercepted request or failpoint. write is set if the API server has answered the request.
func (t *Tap) answer(c *connection, item wire.Traffic, write Write) {
	armed := t.armedFaults()
	moment := api.After
	if e := item.Exchange; e != nil {
		if e.Code == 0 {
			moment, write = api.Before, dryRun(c.ctx, &c.Source, *e)
			write.Operator = t.operator
		}
		t.mu.Lock()
		write = t.process.noOps.apply(moment, e, write)
		t.mu.Unlock()
	}
	reply, suspended := wire.Answer{Ask: item.Ask}, false
	for _, f := range armed {
		var reaction Reaction
		if item.Exchange != nil && f.AtWrite != nil {
			reaction = f.AtWrite(moment, write)
		} else if reply.Action == nil && slices.Contains(f.Failpoints, item.Failpoint) {
			reply.Action, reaction = f.AtFailpoint(item.Failpoint)
		}
		switch reaction {
		case Crash:
			err := c.Client.Kill(c.ctx)
			f.Crashed(t.operator, err)
			if err == nil {
				return
			}
		case Suspend:
			suspended = true
		case Fail:
			reply.Failure = serverFailure(moment)
		case Conflict:
			f.Touched(touch(c.ctx, c.Kube, write.Target))
		case HideFromCache:
			hideFromCache(t, c, write, f.Scope)
		}
	}
	if reply.Action != nil && reply.Action.Kind == "panic" {
		t.mu.Lock()
		t.process.panics.injected = true
		t.mu.Unlock()
	}
	// If the answer cannot be sent, drop the connection: the supervisor then lets the operator continue.
	if !suspended && c.Client.Answer(c.ctx, reply) != nil {
		c.drop()
	}
}

// Kill ends the named operator with SIGKILL. The caller must then have it started again.
func (s *Set) Kill(ctx context.Context, operator string) error {
	c := s.Of(operator).current()
	if c == nil {
		return errNoOperator
	}
	return c.Client.Kill(ctx)
}

// serverFailure is what an API server answers when etcd fails before a write, or when a write that goes through takes
// too long. Neither has a Retry-After, so client-go passes it on to the operator.
func serverFailure(moment api.Moment) *wire.Failure {
	status := apierrors.NewInternalError(errors.New("devloop refused this write")).Status()
	if moment == api.After {
		status = apierrors.NewTimeoutError("devloop made this write, and dropped its answer", 0).Status()
	}
	status.Kind, status.APIVersion = "Status", "v1"
	encoded, _ := json.Marshal(status)
	return &wire.Failure{Code: int(status.Code), Status: encoded}
}
