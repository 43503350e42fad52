package testproxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// createGrace is how long a create outlives its request, so that what a killed test was creating is still recorded.
const createGrace = 3 * time.Second

// write serves a request that may change an object.
func (p *Proxy) write(r *request) (*http.Response, error) {
	p.writing.RLock()
	defer p.writing.RUnlock()
	body, err := io.ReadAll(cmp.Or[io.ReadCloser](r.Body, http.NoBody))
	if err := cmp.Or(r.Context().Err(), err); err != nil {
		return nil, err
	}
	r = r.with(r.Method, body, nil)
	r.dryRun = r.URL.Query().Has("dryRun")
	state, err := p.runner.BeforeWrite(r.Context(), r.Method == http.MethodDelete)
	if err != nil {
		return nil, err
	} else if err := p.Keep(r.Context(), state); err != nil {
		return nil, err
	}
	switch {
	case r.Subresource != "":
	case r.Method == http.MethodDelete:
		return p.delete(r, state)
	case r.Method == http.MethodPatch && strings.HasPrefix(r.Header.Get("Content-Type"), "application/apply-patch"):
		return p.store(r, state, verbApply)
	case r.Method == http.MethodPost && r.Name == "":
		r.Name = metadataOf(body).Name
		if state.Scenario == "" {
			p.suite.settingUp.Lock()
			defer p.suite.settingUp.Unlock()
		}
		return p.store(r, state, verbCreate)
	}
	return p.store(r, state, verbChange)
}

// lookUp returns the object that a write names, or else those that a delete selects. It returns none for a
// request that the API server will refuse anyway, so that the test gets the server's own words.
func (p *Proxy) lookUp(r *request) (objects []remove.Object, err error) {
	resource := p.suite.client.Metadata.Resource(r.kind().GroupVersionResource).Namespace(r.Namespace)
	found := &metav1.PartialObjectMetadataList{}
	if r.Name == "" && r.Method == http.MethodDelete {
		found, err = resource.List(r.Context(), r.selectors())
	} else if r.Name != "" && len(rest.IsValidPathSegmentName(r.Name)) == 0 {
		var live *metav1.PartialObjectMetadata
		live, err = resource.Get(r.Context(), r.Name, metav1.GetOptions{})
		if err == nil {
			found.Items = append(found.Items, *live)
		}
	}
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, item := range found.Items {
		objects = append(objects, remove.Object{Listable: r.kind(), ObjectMeta: item.ObjectMeta})
	}
	return objects, nil
}

// facts gathers what decide needs. hides reports what the process cannot see at present.
func (p *Proxy) facts(ctx context.Context, state State, v verb, o remove.Object, hides func(metav1.Object) bool) facts {
	h, outside, failed := p.suite.ledger.history(o.UID), state.Scenario == "", len(state.Keep) > 0 && state.KeepObjects
	f := facts{verb: v, object: o, hidden: hides(&o),
		// A test's copy of a deployed object has the same labels.
		deployed: h.creator == nil && p.suite.record.Deployed.Has(o),
		// A later test may delete a kept object in a namespace, since it may be testing that deletion.
		kept:  h.kept && (failed || outside || o.Namespace == ""),
		setUp: outside && h.creator != nil && h.scenario == "" && h.creator != p,
	}
	f.knownGone = f.hidden && (h.deleter == p || p.atStart.hides(ctx)(&o))
	return f
}

// store serves any write but a delete.
func (p *Proxy) store(r *request, state State, v verb) (*http.Response, error) {
	ctx := r.Context()
	objects, err := p.lookUp(r)
	if err != nil {
		return nil, err
	}
	hides := p.view().hides(ctx)
	if hides(&metav1.ObjectMeta{Namespace: r.Namespace}) {
		return r.ifAuthorized(func() (*http.Response, error) {
			return nil, apierrors.NewNotFound(remove.Namespaces.GroupResource(), r.Namespace)
		})
	} else if len(objects) == 0 {
		return p.create(r, state)
	}
	o := objects[0]
	a := decide(p.facts(ctx, state, v, o, hides))
	if a == forward {
		p.use(r, false)
		return r.send()
	}
	return r.ifAuthorized(func() (*http.Response, error) { return p.intervene(r, state, v, o, a) })
}

// intervene carries out an action other than forward, in place of a write to an object that exists.
func (p *Proxy) intervene(r *request, state State, v verb, o remove.Object, a action) (*http.Response, error) {
	switch {
	case a == notFound:
		return nil, apierrors.NewNotFound(o.GroupResource(), o.Name)
	case r.dryRun:
	case a == replace:
		if err := p.suite.remover.Remove(r.Context(), o); err != nil {
			// The cause is not wrapped, so that the test gets this whole message.
			return nil, errors.New("cannot remove " + describe(o) + ", which an earlier test left: " + err.Error())
		}
		if o.DeletionTimestamp == nil {
			p.notes.add(state.Scenario, noteRemoved, o)
		}
		return p.create(r, state)
	default:
		p.restore(state, v, o, a)
	}
	switch {
	case v == verbChange:
		return r.try()
	case a != overwrite:
		return r.answerWith(http.MethodGet, o.Name, nil)
	case v == verbApply:
		// Without devloop, the test's own field manager would have deployed the object.
		return r.with(r.Method, r.body, url.Values{"force": {"true"}}).send()
	case !leftover.IsCRD(o):
		return r.answerWith(http.MethodPut, o.Name, r.body)
	}
	// Unlike other updates, that of a CRD needs the resource version.
	var crd apiextensionsv1.CustomResourceDefinition
	decodeErr := decode(r.body, &crd)
	crd.ResourceVersion = o.ResourceVersion
	body, err := json.Marshal(crd)
	if err := errors.Join(decodeErr, err); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	r.Header.Set("Content-Type", runtime.ContentTypeJSON)
	return r.answerWith(http.MethodPut, o.Name, body)
}

// answerWith sends a get or an update of the named object in place of a create or an apply, and gives it their status.
func (r *request) answerWith(method, name string, body []byte) (*http.Response, error) {
	next := r.with(method, body, nil)
	if r.Method == http.MethodPost {
		next.URL = next.URL.JoinPath(name)
	}
	response, err := next.send()
	if err == nil && r.Method == http.MethodPost && response.StatusCode == http.StatusOK {
		response.StatusCode = http.StatusCreated
	}
	return response, err
}

// restore stops hiding an object that the process seems to have written, and notes a write that was skipped.
func (p *Proxy) restore(state State, v verb, o remove.Object, a action) {
	p.suite.ledger.reveal(func(h hiding) bool { return h.uid == o.UID && (h.from == nil || h.from == p) })
	p.suite.ledger.update(o, func(h *history) {
		h.deleter = nil
		if a == adopt {
			h.creator = p
		} else if a == overwrite && leftover.IsCRD(o) {
			h.creator, h.scenario, h.kept = p, state.Scenario, true
		}
	})
	switch {
	case a != skip:
	case v == verbCreate:
		p.notes.add(state.Scenario, noteCreate, o)
	case o.Labels[kube.LabelRole] == kube.RoleOperator:
		p.notes.add(state.Scenario, noteChangeOperator, o)
	default:
		p.notes.add(state.Scenario, noteChange, o)
	}
}

// ifAuthorized calls next, unless the test uses an identity of its own that may not make the write. It then returns the
// API server's refusal, which may be what is tested.
func (r *request) ifAuthorized(next func() (*http.Response, error)) (*http.Response, error) {
	if r.admin {
		return next()
	}
	response, err := r.try()
	if err != nil {
		return nil, err
	}
	switch response.StatusCode {
	case http.StatusOK, http.StatusCreated, http.StatusConflict:
		_ = response.Body.Close()
		return next()
	}
	return response, nil
}

// use tells the Runner of the namespace that a write goes to. absent says that the write's object does not exist.
func (p *Proxy) use(r *request, absent bool) {
	name, making := r.Namespace, false
	if r.kind().GroupResource() == remove.Namespaces.GroupResource() {
		name, making = r.Name, absent
	}
	if name != "" && !r.dryRun && (!making || r.Method == http.MethodPost || r.Method == http.MethodPatch) {
		p.runner.Uses(r.Context(), name, making || p.suite.ledger.isMade(name))
	}
}

// create forwards a write whose object does not exist, and records what it creates.
func (p *Proxy) create(r *request, state State) (*http.Response, error) {
	p.use(r, true)
	if r.dryRun || r.Subresource != "" {
		return r.send()
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	defer context.AfterFunc(r.Context(), func() { time.AfterFunc(createGrace, cancel) })()
	r.Header.Del("Accept-Encoding")
	response, err := r.via.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	content, err := readBody(response)
	o := remove.Object{Listable: r.kind(), ObjectMeta: metadataOf(content).ObjectMeta}
	_, putBack := p.suite.displaced.Load(identify(o))
	if response.StatusCode != http.StatusCreated || o.UID == "" || putBack {
		return withBody(response, content), err
	}
	p.suite.ledger.update(o, func(h *history) { h.creator, h.scenario = p, state.Scenario })
	if err := p.suite.record.Add(o, state.Scenario); err != nil {
		p.notes.add(state.Scenario, noteUnrecorded(err), o)
	}
	if leftover.IsNamespace(o) {
		p.suite.ledger.reveal(func(h hiding) bool { return h.namespace == o.Name })
		p.runner.Uses(r.Context(), o.Name, true)
		// The Runner may have labelled the namespace, and the test's update of an older version would be refused.
		if r.admin && r.Method == http.MethodPost {
			return r.answerWith(http.MethodGet, o.Name, nil)
		}
	}
	return withBody(response, content), err
}
