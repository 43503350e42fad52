package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/nsset"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/why"
)

const (
	// mostExplained bounds the objects whose reconciles are in a failure's evidence, and mostTried those that are looked at.
	mostExplained = 50
	mostTried     = 500
	// mostOwners bounds a chain of owners, which may be a cycle.
	mostOwners = 5
)

// explainer answers questions about reconciles from a Server's taps, cluster and Secrets.
type explainer struct{ *Server }

// history returns the operators' timelines. Even with an error, it returns what has been recorded.
func (s explainer) history(ctx context.Context, client *kube.Client) (why.History, error) {
	timelines, err := s.Tap.Timelines(ctx)
	kinds := map[schema.GroupResource]string{}
	return why.History{Timelines: timelines, KindOf: func(group, resource string) string {
		key := schema.GroupResource{Group: group, Resource: resource}
		kind, known := kinds[key]
		if !known {
			kind = client.KindOf(key)
			kinds[key] = kind
		}
		return kind
	}}, err
}

// explain answers `devloop why`.
func (s explainer) explain(ctx context.Context, q api.WhyQuery) (api.Why, error) {
	client, err := s.Cluster.Client()
	if err != nil {
		return api.Why{}, err
	}
	history, unheard := s.history(ctx, client)
	if errors.Is(unheard, tap.ErrOff) && !s.Tap.Several() || errors.Is(unheard, tap.ErrDisabled) {
		return api.Why{}, unheard
	}
	mapping, err := client.Resolve(q.Kind)
	if meta.IsNoMatchError(err) {
		return api.Why{}, fmt.Errorf("the cluster has no kind %q; `kubectl api-resources` lists those that it has", q.Kind)
	} else if err != nil {
		return api.Why{}, fmt.Errorf("cannot look up the kind %q: %w", q.Kind, err)
	}
	o := objectOf(mapping, cmp.Or(q.Namespace, client.Namespace), q.Name)
	answer := history.Explain(o, time.Time{})
	if len(answer.Reconciles) == 0 {
		err = explainNone(ctx, client, history, o, &answer)
	}
	if unheard != nil {
		answer.Notes = append(answer.Notes, "The latest reconciles may be missing: "+unheard.Error()+".")
	}
	if o.Namespace != "" {
		s.secrets.Follow(o.Namespace)
		defer s.secrets.Release(context.WithoutCancel(ctx), o.Namespace)
	}
	return s.secrets.Redactor(ctx, evidence.Scope{}).Why(answer), err
}

func objectOf(mapping *meta.RESTMapping, namespace, name string) tap.Object {
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	return tap.Object{Group: mapping.Resource.Group, Kind: mapping.GroupVersionKind.Kind, Namespace: namespace, Name: name}
}

// explainNone says where to look instead, for an object that has no reconciles. It fails if there is no such object.
func explainNone(ctx context.Context, client *kube.Client, history why.History, o tap.Object, answer *api.Why) error {
	known, owners := history.Objects(time.Time{})
	for at, depth := o, 0; at.Name != "" && depth < mostOwners; depth++ {
		mapping, err := client.Mapping(schema.GroupVersionKind{Group: at.Group, Kind: at.Kind})
		if err != nil {
			break
		}
		at = objectOf(mapping, at.Namespace, at.Name)
		if at != o && len(history.Explain(at, time.Time{}).Reconciles) > 0 {
			answer.Owner = why.Name(at)
			command := strings.TrimSuffix("devloop why "+answer.Owner+" -n "+at.Namespace, " -n ")
			answer.Notes = append(answer.Notes, "No controller has reconciled it, but one reconciles its owner; see `"+command+"`.")
			return nil
		}
		live, err := client.Metadata.Resource(mapping.Resource).Namespace(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		if owner, seen := owners[at]; err == nil {
			at = tap.OwnerOf(live)
		} else if at == o && !seen && apierrors.IsNotFound(err) {
			return notFound(o, known)
		} else {
			at = owner
		}
	}
	answer.Notes = append(answer.Notes, "devloop has seen no reconcile of it. It keeps the latest ones since the loop started.")
	return nil
}

func notFound(o tap.Object, known []tap.Object) error {
	var names, namespaces []string
	for _, other := range known {
		if other.Group == o.Group && other.Kind == o.Kind && other.Name == o.Name {
			namespaces = append(namespaces, other.Namespace)
		} else if other.Kind == o.Kind && other.Namespace == o.Namespace {
			names = append(names, other.Name)
		}
	}
	slices.Reverse(namespaces)
	missing := strings.TrimSuffix("there is no "+why.Name(o)+" in the namespace "+o.Namespace, " in the namespace ")
	switch nearest, near := phrase.Nearest(o.Name, names); {
	case len(namespaces) == 1:
		return fmt.Errorf("%s; for the one that devloop has seen, add `-n %s`", missing, namespaces[0])
	case len(namespaces) > 1:
		return fmt.Errorf("%s; add -n with one of %s", missing, strings.Join(phrase.Few(namespaces, 5), ", "))
	case near:
		return fmt.Errorf("%s; did you mean %q?", missing, nearest)
	}
	return fmt.Errorf("%s, and devloop has seen none; check the name, and the namespace (-n)", missing)
}

// explainAll returns the reconciles since a time of the objects that concern some namespaces, the latest object last.
func (s explainer) explainAll(ctx context.Context, namespaces nsset.Set, since time.Time) (all []api.Why) {
	client, err := s.Cluster.Client()
	if err != nil {
		return nil
	}
	// The timeline of writes says so if the tap is off.
	history, _ := s.history(ctx, client)
	objects, _ := history.Objects(since)
	objects = slices.DeleteFunc(objects, func(o tap.Object) bool {
		return !slices.Contains(namespaces, o.Namespace) && (o.Namespace != "" || !namespaces.NamedBy(o.Name))
	})
	for _, o := range slices.Backward(objects[max(0, len(objects)-mostTried):]) {
		if answer := history.Explain(o, since); len(answer.Reconciles) > 0 {
			all = slices.Insert(all, 0, answer)
		}
		if len(all) == mostExplained {
			break
		}
	}
	return all
}
