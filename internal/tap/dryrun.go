package tap

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/transport"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// dryRunTimeout is above the 30 seconds that an admission webhook may take.
const dryRunTimeout = 45 * time.Second

// dryRun predicts what a write would do, by sending it with dryRun=All.
func dryRun(ctx context.Context, source *Source, e wire.Exchange) Write {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	unknown := Write{Time: time.Now(), Verb: verbOf(&e), Target: e.Target, Effective: true, Circumstances: e.Circumstances}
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
