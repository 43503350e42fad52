package testproxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// route is one way to the API server.
type route struct {
	// anonymous is for a request that has credentials of its own. upgrade speaks only HTTP/1.1, which exec needs.
	anonymous, upgrade bool
}

type upstream struct {
	url        *url.URL
	transports map[route]http.RoundTripper
}

func newUpstream(config *rest.Config) (u upstream, err error) {
	u.transports = map[route]http.RoundTripper{}
	for _, r := range []route{{false, false}, {false, true}, {true, false}, {true, true}} {
		c := rest.CopyConfig(config)
		if r.anonymous {
			c = rest.AnonymousClientConfig(c)
		}
		if r.upgrade {
			c.NextProtos = []string{"http/1.1"}
		}
		// devloop's user agent would become the field manager of the test's writes, and its wrapper has a time limit.
		c.UserAgent, c.WrapTransport = "", nil
		u.transports[r], err = rest.TransportFor(c)
		if err != nil {
			return u, err
		}
	}
	u.url, _, err = rest.DefaultServerUrlFor(config)
	return u, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// request is a test's request, already addressed to the API server.
type request struct {
	*http.Request
	wire.Target
	via http.RoundTripper
	// admin is set if the request has the identity of the cluster's kubeconfig.
	admin bool
	// The rest are set for a write.
	body    []byte
	dryRun  bool
	options metav1.DeleteOptions
}

// answer serves a request. It returns every error as a Status, which the test's client shows.
func (p *Proxy) answer(in *http.Request) (*http.Response, error) {
	if deploys := int64(p.runner.Deploys()); p.deploys.Swap(deploys) < deploys {
		p.reveal()
	}
	up, own := p.suite.upstream, in.Header.Get("Authorization") == "Bearer "+p.token
	if own {
		in.Header.Del("Authorization")
	}
	way := route{anonymous: !own, upgrade: in.Header.Get("Upgrade") != ""}
	r := &request{Request: in, Target: wire.ParseTarget(strings.TrimPrefix(in.URL.Path, strings.TrimSuffix(up.url.Path, "/"))),
		via: up.transports[way], admin: own && in.Header.Get("Impersonate-User") == ""}
	serve := p.write
	switch {
	case way.upgrade, r.Resource == "", r.Resource == "watch", r.Subresource == "proxy", r.IsReview(), r.Method == http.MethodHead:
		serve = (*request).send
	case p.suite.NotKind && r.awaitedPods() != nil:
		serve = p.listAwaitedPods
	case r.Method == http.MethodGet:
		serve = p.read
	}
	response, err := serve(r)
	if err == nil {
		return response, nil
	}
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		failure = apierrors.NewInternalError(fmt.Errorf("devloop: %w", err))
	}
	status := failure.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return respond(int(status.Code), status)
}

func respond(code int, object any) (*http.Response, error) {
	content, err := json.Marshal(object)
	return withBody(&http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}, content), err
}

func (r *request) send() (*http.Response, error) { return r.via.RoundTrip(r.Request) }

func (r *request) kind() kube.Listable {
	resource := schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Resource}
	return kube.Listable{GroupVersionResource: resource, Kind: r.Resource, Namespaced: r.Namespace != ""}
}

// with returns a copy of the request that has another method and body, and the query parameters in set.
func (r *request) with(method string, body []byte, set url.Values) *request {
	c := *r
	c.Request = r.Clone(r.Context())
	c.Method, c.body, c.ContentLength, c.TransferEncoding, c.Body = method, body, int64(len(body)), nil, nil
	if len(body) > 0 {
		c.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		c.Body, _ = c.GetBody()
	}
	query := c.URL.Query()
	for key, values := range set {
		query[key] = values
	}
	c.URL.RawQuery = query.Encode()
	return &c
}

// try sends a write as a dry run, so that the API server still authorizes and admits it.
func (r *request) try() (*http.Response, error) {
	all := []string{metav1.DryRunAll}
	if r.Method != http.MethodDelete {
		return r.with(r.Method, r.body, url.Values{"dryRun": all}).send()
	}
	// The API server ignores the query of a delete that has a body.
	options := r.options
	options.TypeMeta, options.DryRun = metav1.TypeMeta{}, all
	body, err := json.Marshal(options)
	if err != nil {
		return nil, err
	}
	dry := r.with(r.Method, body, nil)
	dry.Header.Set("Content-Type", runtime.ContentTypeJSON)
	return dry.send()
}

// decode reads an object in Kubernetes' protobuf, in JSON or in YAML.
func decode(content []byte, into interface{ Unmarshal([]byte) error }) error {
	if message, ok := bytes.CutPrefix(content, []byte("k8s\x00")); ok {
		var envelope runtime.Unknown
		return errors.Join(envelope.Unmarshal(message), into.Unmarshal(envelope.Raw))
	}
	if json.Valid(content) {
		return json.Unmarshal(content, into)
	}
	return yaml.Unmarshal(content, into)
}

// metadataOf returns as much of an object's metadata as can be read.
func metadataOf(content []byte) *metav1.PartialObjectMetadata {
	var object metav1.PartialObjectMetadata
	_ = decode(content, &object)
	return &object
}

func readBody(response *http.Response) ([]byte, error) {
	content, err := io.ReadAll(response.Body)
	return content, errors.Join(err, response.Body.Close())
}

func withBody(response *http.Response, content []byte) *http.Response {
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(content)), int64(len(content))
	return response
}
