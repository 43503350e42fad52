package testproxy

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/devloop-k8s/devloop/internal/remove"
)

// view is what was hidden from one process at one moment.
type view struct {
	suite *Suite
	uids  sets.Set[types.UID]
	// namespaces names the namespaces among uids.
	namespaces sets.Set[string]
	// outdated is closed when the view may have changed.
	outdated <-chan struct{}
}

func (p *Proxy) view() view {
	l := p.suite.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	v := view{p.suite, sets.New[types.UID](), sets.New[string](), l.changed}
	for h := range l.hidden {
		if h.from == nil || h.from == p {
			v.uids.Insert(h.uid)
			v.namespaces.Insert(h.namespace)
		}
	}
	v.namespaces.Delete("")
	return v
}

// hides returns a function that reports whether an object, its namespace or all its owners are hidden. The function
// looks up each namespace once, so use it for only one answer.
func (v view) hides(ctx context.Context) func(metav1.Object) bool {
	// The limit ends a cycle of owners. While only namespaces are hidden, no owner is worth a request.
	depth := 8
	if len(v.uids) == len(v.namespaces) {
		depth = 0
	}
	inHidden := map[string]bool{}
	return func(o metav1.Object) bool {
		name := o.GetNamespace()
		if _, known := inHidden[name]; !known && v.namespaces.Has(name) {
			// A controller may have made another namespace of that name.
			live, err := v.suite.client.Metadata.Resource(remove.Namespaces.GroupVersionResource).Get(ctx, name, metav1.GetOptions{})
			inHidden[name] = err != nil || v.uids.Has(live.UID)
		}
		return inHidden[name] || v.uids.Has(o.GetUID()) || v.hidesOwners(ctx, o, depth)
	}
}

func (v view) hidesOwners(ctx context.Context, o metav1.Object, depth int) bool {
	visible := func(ref metav1.OwnerReference) bool {
		return !v.uids.Has(ref.UID) && (depth == 0 || !v.hidesOwners(ctx, v.suite.owner(ctx, o.GetNamespace(), ref), depth-1))
	}
	return len(o.GetOwnerReferences()) > 0 && !slices.ContainsFunc(o.GetOwnerReferences(), visible)
}

// owner returns the namespace and the owners of an owner. They are empty if it cannot be found.
func (s *Suite) owner(ctx context.Context, namespace string, ref metav1.OwnerReference) *metav1.ObjectMeta {
	if known, ok := s.owners.Load(ref.UID); ok {
		return known.(*metav1.ObjectMeta)
	}
	owner := &metav1.ObjectMeta{}
	if resource, err := s.client.Resource(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind), namespace); err == nil {
		if live, err := resource.Get(ctx, ref.Name, metav1.GetOptions{}); err == nil && live.GetUID() == ref.UID {
			owner.Namespace, owner.OwnerReferences = live.GetNamespace(), live.GetOwnerReferences()
		}
	}
	if ctx.Err() == nil {
		s.owners.Store(ref.UID, owner)
	}
	return owner
}

// otherEncodings matches the media types that read replaces by JSON. client-go decodes whichever type it is sent.
var otherEncodings = regexp.MustCompile(`application/(vnd\.kubernetes\.protobuf|cbor-seq|cbor|yaml)`)

// read serves a get, a list or a watch, without the hidden objects.
func (p *Proxy) read(r *request) (*http.Response, error) {
	v, asked, watching := p.view(), r.URL.Query()["watch"], false
	_ = runtime.Convert_Slice_string_To_bool(&asked, &watching, nil)
	watching = watching && r.Name == ""
	if !watching && len(v.uids) == 0 || !slices.Contains([]string{"", "status", "scale"}, r.Subresource) {
		return r.send()
	}
	r.Header.Set("Accept", otherEncodings.ReplaceAllString(r.Header.Get("Accept"), runtime.ContentTypeJSON))
	r.Header.Del("Accept-Encoding")
	response, err := r.send()
	if err != nil || response.StatusCode != http.StatusOK || !strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return response, err
	}
	if watching {
		reader, writer := io.Pipe()
		go p.follow(r, v, response.Body, writer)
		response.Body = reader
		return response, nil
	}
	content, err := readBody(response)
	if err != nil {
		return nil, err
	}
	content, visible := withoutHidden(content, r.Name == "", v.hides(r.Context()))
	if !visible {
		return nil, apierrors.NewNotFound(r.kind().GroupResource(), r.Name)
	}
	return withBody(response, content), nil
}

// withoutHidden filters the JSON of an object or a list, either of which may come as a Table.
func withoutHidden(content []byte, list bool, hides func(metav1.Object) bool) (_ []byte, visible bool) {
	head, key := metadataOf(content), "items"
	if head.Kind == "Table" && head.GroupVersionKind().Group == metav1.GroupName {
		key = "rows"
	} else if !list {
		return content, !hides(head)
	}
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(content, &fields) != nil || json.Unmarshal(fields[key], &items) != nil {
		return content, true
	}
	items = slices.DeleteFunc(items, func(item json.RawMessage) bool {
		var row struct{ Object json.RawMessage }
		if key == "rows" && json.Unmarshal(item, &row) == nil {
			item = row.Object
		}
		return hides(metadataOf(item))
	})
	// These cannot fail: every value is valid JSON.
	fields[key], _ = json.Marshal(items)
	content, _ = json.Marshal(fields)
	return content, list || len(items) > 0
}

type event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// follow copies the events of visible objects, until the watch or its request ends.
func (p *Proxy) follow(r *request, v view, from io.ReadCloser, to io.WriteCloser) {
	defer func() { _, _ = from.Close(), to.Close() }()
	events, out := make(chan event), json.NewEncoder(to)
	go func() {
		defer close(events)
		for in := json.NewDecoder(from); ; {
			var e event
			if in.Decode(&e) != nil {
				return
			}
			events <- e
		}
	}()
	// A write fails only once the request has ended, which ends the events too.
	for {
		select {
		case e, ok := <-events:
			if !ok {
				return
			} else if _, visible := withoutHidden(e.Object, false, v.hides(r.Context())); visible || e.Type == watch.Bookmark {
				_ = out.Encode(e)
			}
		case <-v.outdated:
			before := v
			v = p.view()
			for _, e := range p.changes(r, before, v) {
				_ = out.Encode(e)
			}
		}
	}
}

// changes returns an event for each of a watch's objects that only one of two views hides.
func (p *Proxy) changes(r *request, before, after view) (events []event) {
	if before.uids.Equal(after.uids) {
		return nil
	}
	list, err := p.suite.client.Dynamic.Resource(r.kind().GroupVersionResource).Namespace(r.Namespace).List(r.Context(), r.selectors())
	if err != nil {
		return nil
	}
	hid, hides := before.hides(r.Context()), after.hides(r.Context())
	for _, o := range list.Items {
		e := event{Type: watch.Added}
		if hidden := hides(&o); hidden == hid(&o) {
			continue
		} else if hidden {
			e.Type = watch.Deleted
		}
		if strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
			o.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
		}
		e.Object, _ = o.MarshalJSON()
		events = append(events, e)
	}
	return events
}

func (r *request) selectors() metav1.ListOptions {
	query := r.URL.Query()
	return metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}
}
