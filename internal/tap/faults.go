package tap

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/client-go/transport"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Faults is what one client has armed. Its functions are called one at a time, while the
// operator's request is intercepted, so they must not block or call the Tap.
type Faults struct {
	Delays *wire.Delays
	// AtWrite, if set, is called before and after each write, and returns whether to crash the operator there.
	// Before the write, its argument is the result of a dry run.
	AtWrite func(api.Moment, Write) (crash bool)
	// AtFailpoint decides what one of Failpoints does when it is reached. A nil action does nothing.
	Failpoints  []string
	AtFailpoint func(name string) (action *wire.Action, crash bool)
	// Crashed is called once the named operator is dead, or with the reason why it could not be killed.
	// The client must then have it started again.
	Crashed func(operator string, err error)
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
		if f.Delays != nil {
			all.Delays = f.Delays
		}
	}
	return c.Client.Arm(ctx, all)
}

// answer decides an intercepted request or failpoint: the operator continues, or is killed. write is
// set if the API server has answered the request.
func (t *Tap) answer(c *connection, item wire.Traffic, write Write) {
	armed := t.armedFaults()
	moment := api.After
	if e := item.Exchange; e != nil {
		if e.Code == 0 {
			moment, write = api.Before, dryRun(c.ctx, &c.Source, *e)
		}
		t.mu.Lock()
		write = t.process.noOps.apply(moment, e, write)
		t.mu.Unlock()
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
			err := c.Client.Kill(c.ctx)
			f.Crashed(t.operator, err)
			if err == nil {
				return
			}
		}
	}
	if reply.Action != nil && reply.Action.Kind == "panic" {
		t.mu.Lock()
		t.process.panics.injected = true
		t.mu.Unlock()
	}
	// If the answer cannot be sent, drop the connection: the supervisor then lets the operator continue.
	if c.Client.Answer(c.ctx, reply) != nil {
		c.drop()
	}
}

// dryRunTimeout is above the 30 seconds that an admission webhook may take.
const dryRunTimeout = 45 * time.Second

// dryRun predicts what a write would do, by sending it with dryRun=All.
func dryRun(ctx context.Context, source *Source, e wire.Exchange) Write {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	unknown := Write{Verb: verbOf(&e), Target: e.Target, Effective: true}
	uri, err := url.ParseRequestURI(e.URI)
	if err != nil || unknown.Bookkeeping() {
		return unknown
	}
	send := func(method string, body []byte, user string) (content []byte, code int) {
		request := source.Kube.Discovery().RESTClient().Verb(method).AbsPath(uri.Path).SetHeader("Accept", "application/json")
		if method != http.MethodGet {
			for name, values := range uri.Query() {
				request.Param(name, values[0])
			}
			request.Param("dryRun", "All").SetHeader("Content-Type", e.ContentType).Body(body)
		}
		if user != "" {
			request.SetHeader(transport.ImpersonateUserHeader, user)
		}
		content, _ = request.Do(ctx).StatusCode(&code).Raw()
		return content, code
	}
	if e.Name != "" {
		if current, code := send(http.MethodGet, nil, ""); code == http.StatusOK {
			e.Before = current
		} else if e.Method == http.MethodDelete && code == http.StatusNotFound {
			unknown.Effective = false
			return unknown
		}
	}
	if e.Method == http.MethodDelete {
		// Never send a delete. The options in its body would override the dryRun parameter, and really delete the object.
		e.Code, e.Response = http.StatusOK, e.Before
		predicted := describe(&e)
		predicted.Effective = predicted.Effective || e.Name == ""
		return predicted
	}
	// Impersonate the operator, because admission may depend on the user. If RBAC refuses, try again as devloop's
	// own user: the operator may write as another user, and an existing cluster may forbid impersonation.
	e.Response, e.Code = send(e.Method, e.Request, source.User())
	if e.Code == http.StatusForbidden && len(markersFor(describe(&e).Refusal)) > 0 {
		e.Response, e.Code = send(e.Method, e.Request, "")
	}
	// A webhook with side effects refuses dry runs, which says nothing about the write itself.
	if e.Code == 0 || e.Code == http.StatusBadRequest {
		return unknown
	}
	predicted := describe(&e)
	predicted.Effective = predicted.Effective && (e.Before == nil || e.Method == http.MethodPost || len(predicted.Changes) > 0)
	return predicted
}

// attempt identifies a request, both before and after it is sent.
type attempt struct {
	wire.Target
	began int64
}

// noOps lists the in-flight writes whose dry run showed no real change. They are not crash points.
//
// The real response can mislead: it also has a new resourceVersion if someone else changed an object
// that the operator does not watch. A crash point taken from such a response could never be
// reached before the write, where only the dry run is known.
type noOps map[attempt]bool

// apply is called before and after a write. Afterwards it marks w as not effective if the dry run was a no-op.
func (n noOps) apply(moment api.Moment, e *wire.Exchange, w Write) Write {
	key := attempt{e.Target, e.Began.UnixNano()}
	if moment == api.Before && w.Code != 0 && w.Refusal == "" && !w.Step() {
		n[key] = true
	} else if moment == api.After && n[key] {
		delete(n, key)
		w.Effective = false
	}
	return w
}
