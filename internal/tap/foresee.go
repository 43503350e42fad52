package tap

import (
	"context"
	"net/http"
	"net/url"

	"k8s.io/client-go/transport"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// foresee works out what a write would do, from a dry run of it.
func foresee(ctx context.Context, source *Source, e wire.Exchange) Write {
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
		// Never sent: a delete's options are in its body, which would win over the dry run's parameter.
		e.Code, e.Response = http.StatusOK, e.Before
		foreseen := describe(&e)
		foreseen.Effective = foreseen.Effective || e.Name == ""
		return foreseen
	}
	// Admission may depend on who writes. A refusal by RBAC proves nothing: the operator may write as
	// another user, and on an existing cluster devloop may not be allowed to act as the operator.
	if e.Response, e.Code = send(e.Method, e.Request, source.User()); e.Code == http.StatusForbidden && len(markersFor(describe(&e).Refusal)) > 0 {
		e.Response, e.Code = send(e.Method, e.Request, "")
	}
	// A webhook with side effects refuses dry runs, which says nothing about the write itself.
	if e.Code == 0 || e.Code == http.StatusBadRequest {
		return unknown
	}
	foreseen := describe(&e)
	foreseen.Effective = foreseen.Effective && (e.Before == nil || e.Method == http.MethodPost || len(foreseen.Changes) > 0)
	return foreseen
}

// attempt names a request, before it is sent and after.
type attempt struct {
	wire.Target
	began int64
}

// agree makes a write no step once it is made, if its dry run showed none. Its answer alone can
// mislead: it has a new version also where someone else changed an object that the operator does
// not watch. A point learnt from that would never be reached from before.
func (t *Tap) agree(moment Moment, e *wire.Exchange, w Write) Write {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := attempt{e.Target, e.Began.UnixNano()}
	if moment == Before && w.Code != 0 && w.Refusal == "" && !w.Step() {
		t.idle[key] = true
	} else if moment == After && t.idle[key] {
		delete(t.idle, key)
		w.Effective = false
	}
	return w
}
