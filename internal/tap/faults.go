package tap

import (
	"context"
	"net/http"
	"net/url"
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
	if item.Exchange != nil && item.Exchange.Code == 0 {
		moment, write = Before, foresee(ctx, source, *item.Exchange)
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

// foresee works out what a write would do, from a dry run of it.
func foresee(ctx context.Context, source *Source, e wire.Exchange) Write {
	unknown := Write{Verb: verbOf(&e), Target: e.Target, Effective: true}
	uri, err := url.ParseRequestURI(e.URI)
	if err != nil || unknown.Bookkeeping() || unknown.isReview() {
		return unknown
	}
	send := func(method string, body []byte) (content []byte, code int) {
		request := source.Kube.Discovery().RESTClient().Verb(method).AbsPath(uri.Path).SetHeader("Accept", "application/json")
		if method != http.MethodGet {
			for name, values := range uri.Query() {
				request.Param(name, values[0])
			}
			request.Param("dryRun", "All").SetHeader("Content-Type", e.ContentType).Body(body)
		}
		content, _ = request.Do(ctx).StatusCode(&code).Raw()
		return content, code
	}
	if e.Name != "" {
		if current, code := send(http.MethodGet, nil); code == http.StatusOK {
			e.Before = current
		} else if e.Method == http.MethodDelete && code == http.StatusNotFound {
			unknown.Effective = false
			return unknown
		}
	}
	if e.Method == http.MethodDelete {
		// Never sent: a delete's options are in its body, which would win over the dry run's parameter.
		e.Code, e.Response = http.StatusOK, e.Before
		foreseen := describe(&e)
		foreseen.Effective = foreseen.Effective || e.Name == ""
		return foreseen
	}
	// A webhook with side effects refuses dry runs, which says nothing about the write itself.
	if e.Response, e.Code = send(e.Method, e.Request); e.Code == 0 || e.Code == http.StatusBadRequest {
		return unknown
	}
	foreseen := describe(&e)
	foreseen.Effective = foreseen.Effective && (e.Before == nil || e.Method == http.MethodPost || len(foreseen.Changes) > 0)
	return foreseen
}
