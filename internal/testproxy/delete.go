package testproxy

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// Keep marks the objects that state asks to keep, so that their deletion is withheld. Each write calls it. Call it too
// when a failed scenario ends, since that may have written nothing after its failure.
func (p *Proxy) Keep(ctx context.Context, state State) error {
	p.keeping.Lock()
	defer p.keeping.Unlock()
	state.Keep = slices.Sorted(slices.Values(state.Keep))
	if len(state.Keep) == 0 || reflect.DeepEqual(state, p.lastKept) {
		p.lastKept = state
		return nil
	}
	g, err := leftover.ReadGraph(ctx, p.suite.client, nil)
	if err != nil {
		return fmt.Errorf("list what the failed test left: %w", err)
	}
	ledger := p.suite.ledger
	named := func(o remove.Object) bool { return leftover.IsNamespace(o) && slices.Contains(state.Keep, o.Name) }
	// A namespace of the suite or of devloop is kept with all that it has, and any other only with what the process created.
	wholly := func(o remove.Object) bool {
		return named(o) && (ledger.history(o.UID).creator != nil || o.Labels[kube.LabelScenarioOf] != "")
	}
	created := func(o remove.Object) bool {
		return slices.Contains(state.Keep, o.Namespace) && ledger.history(o.UID).creator == p
	}
	inNamespaces, singly := g.Under(wholly), g.Under(created)
	kept := g.Needs(func(o remove.Object) bool {
		return named(o) || state.KeepObjects && (inNamespaces.Has(o.UID) || singly.Has(o.UID))
	})
	for _, o := range g.Objects {
		if !kept.Has(o.UID) || ledger.history(o.UID).kept {
			continue
		}
		ledger.update(o, func(h *history) { h.kept = true })
		// Later runs know a kept namespace by its label, and a kept object in any other namespace only by the record.
		if created(o) && !inNamespaces.Has(o.UID) {
			if err := p.suite.record.Keep(o, state.Scenario); err != nil {
				p.notes.add(state.Scenario, noteUnrecorded(err), o)
			}
		}
	}
	p.lastKept = state
	return nil
}

// delete serves the deletion of an object or a collection.
func (p *Proxy) delete(r *request, state State) (*http.Response, error) {
	ctx, query := r.Context(), r.URL.Query()
	objects, err := p.lookUp(r)
	if err != nil {
		return nil, err
	}
	if len(r.body) > 0 {
		err = decode(r.body, &r.options)
	} else {
		err = metav1.Convert_url_Values_To_v1_DeleteOptions(&query, &r.options, nil)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	r.dryRun = len(r.options.DryRun) > 0
	actions, err := p.decideDeletes(ctx, state, objects)
	if err != nil {
		return nil, err
	}
	if r.Name != "" && slices.Contains(actions, notFound) {
		return r.ifAuthorized(func() (*http.Response, error) { return nil, apierrors.NewNotFound(r.kind().GroupResource(), r.Name) })
	}
	if slices.Contains(actions, forward) {
		p.use(r, false)
	}
	send, unchanged := r.try, !slices.ContainsFunc(actions, func(a action) bool { return a != forward })
	if unchanged {
		send = r.send
	}
	response, err := send()
	if err != nil || r.dryRun || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	for i, o := range objects {
		if actions[i] == forward && !unchanged {
			options := r.options
			options.TypeMeta, options.Preconditions = metav1.TypeMeta{}, &metav1.Preconditions{UID: &o.UID}
			err := p.suite.client.Metadata.Resource(o.GroupVersionResource).Namespace(o.Namespace).Delete(ctx, o.Name, options)
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				_ = response.Body.Close()
				return nil, err
			}
		}
		p.noteDeleted(state, o, actions[i], r.options)
	}
	return response, nil
}

func (p *Proxy) decideDeletes(ctx context.Context, state State, objects []remove.Object) (actions []action, _ error) {
	v := p.view()
	hides := v.hides(ctx)
	for _, o := range objects {
		f := p.facts(ctx, state, verbDelete, o, hides)
		// A CRD must stay for the custom resources that earlier runs kept, which are the hidden ones.
		if leftover.IsCRD(o) && len(v.uids) > 0 && decide(f) == forward {
			g, err := leftover.ReadGraph(ctx, p.suite.client, func(kind kube.Listable) bool { return kind.GroupResource().String() == o.Name })
			if err != nil {
				return nil, err
			}
			f.kept = slices.ContainsFunc(g.Objects, func(instance remove.Object) bool { return instance.DeletionTimestamp == nil && hides(&instance) })
		}
		actions = append(actions, decide(f))
	}
	return actions, nil
}

// noteDeleted remembers a delete, and hides the object if it has not really been deleted.
func (p *Proxy) noteDeleted(state State, o remove.Object, a action, options metav1.DeleteOptions) {
	ledger := p.suite.ledger
	orphans := options.PropagationPolicy != nil && *options.PropagationPolicy == metav1.DeletePropagationOrphan
	ledger.update(o, func(h *history) { h.deleter, h.deleted = p, h.deleted || a == forward && !orphans })
	switch a {
	case forward:
		if ledger.history(o.UID).creator == nil && o.CreationTimestamp.Time.Before(p.suite.began) && !leftover.IsNamespace(o) {
			p.suite.displaced.Store(identify(o), true)
		}
		return
	case notFound:
		return
	case skip:
		ledger.hide(o, p)
		p.notes.add(state.Scenario, noteDelete, o)
	case withhold:
		ledger.hide(o, nil)
	}
	// The process's own objects would have gone with their namespace or CRD, so they must not come back with it.
	for _, inner := range ledger.where(func(h history) bool { return h.creator == p && leftover.Contains(o, h.object) }) {
		ledger.hide(inner, nil)
	}
}

// RemoveCreated removes what the process created, for a tool that has been told not to clean up. It returns once that has gone.
func (p *Proxy) RemoveCreated(ctx context.Context) error {
	return p.suite.remover.Remove(ctx, p.suite.ledger.where(func(h history) bool { return h.creator == p && !h.kept })...)
}
