package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// tap is the proxy between the operator and the API server. It changes no request, and adds no
// credentials to any.
type tap struct {
	faults *faults
	seen   *seen

	mu      sync.Mutex
	address string
	close   func()
}

// open starts the proxy on a port of loopback, in place of any earlier one. With no upstream it
// only ends that.
func (t *tap) open(spec wire.TapSpec) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.close != nil {
		t.close()
		t.address, t.close = "", nil
	}
	if spec.Upstream == "" {
		return nil
	}
	upstream, err := url.Parse(spec.Upstream)
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
	if err != nil {
		return err
	}
	trust := &tls.Config{ServerName: spec.ServerName, InsecureSkipVerify: spec.Insecure}
	if len(spec.CA) > 0 {
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(spec.CA) {
			return errors.New("the tap has no CA for the API server")
		}
	}
	var via *url.URL
	if spec.Proxy != "" {
		if via, err = url.Parse(spec.Proxy); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	shared := &http.Transport{TLSClientConfig: trust.Clone(), Proxy: http.ProxyURL(via), DisableCompression: true, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			// What is compressed cannot be read in passing.
			r.Out.Header.Del("Accept-Encoding")
		},
		Transport: &transport{tap: t, shared: shared, upgrades: &http.Transport{TLSClientConfig: trust.Clone(), Proxy: http.ProxyURL(via), DisableKeepAlives: true}},
		ErrorLog:  quiet,
		// The operator gets the broken connection that it would have got, not an answer.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	server := &http.Server{Handler: proxy, ErrorLog: quiet, ReadHeaderTimeout: time.Minute, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.address, t.close = listener.Addr().String(), func() {
		_ = server.Close()
		shared.CloseIdleConnections()
	}
	return nil
}

func (t *tap) state(namespace string) wire.TapState {
	state := t.seen.state(namespace)
	state.Sent = t.faults.sent()
	t.mu.Lock()
	defer t.mu.Unlock()
	state.Address = t.address
	return state
}

// transport is where the tap looks at, holds and delays what passes.
type transport struct {
	tap *tap
	// upgrades speaks HTTP/1.1 alone, which exec and port-forward need.
	shared, upgrades *http.Transport
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header.Get("Upgrade") != "" {
		resp, err := t.upgrades.RoundTrip(req)
		return t.noteRefusal(req, resp, err)
	}
	target, query := wire.ParseTarget(req.URL.Path), req.URL.Query()
	if watching, _ := strconv.ParseBool(query.Get("watch")); watching && req.Method == http.MethodGet {
		resp, err := t.shared.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusOK {
			t.tap.follow(req.Context(), target, query, resp)
		}
		return t.noteRefusal(req, resp, err)
	}

	defer t.tap.seen.begin(target.Namespace)()
	kind := req.Method + " " + target.Resource + "/" + target.Subresource
	if err := sleep(req.Context(), t.tap.faults.delay("request "+kind, false)); err != nil {
		return nil, err
	}
	var resp *http.Response
	var err error
	if req.Method == http.MethodGet || req.Method == http.MethodHead || target.Resource == "" || target.Subresource == "proxy" {
		resp, err = t.shared.RoundTrip(req)
		resp, err = t.noteRefusal(req, resp, err)
	} else {
		resp, err = t.write(req, target, query.Has("dryRun"))
	}
	if err == nil {
		_ = sleep(req.Context(), t.tap.faults.delay("response "+kind, false))
	}
	return resp, err
}

func (t *transport) write(req *http.Request, target wire.Target, dryRun bool) (*http.Response, error) {
	ctx, faults := req.Context(), t.tap.faults
	exchange := wire.Exchange{Target: target, Began: time.Now(), Method: req.Method, DryRun: dryRun}
	// A webhook may make a review while the loop is waiting for that webhook, in a dry run.
	held := faults.holdsWrites() && !dryRun && !target.IsReview()
	if held {
		intent := exchange
		var err error
		if intent.Request, err = reread(&req.Body); err != nil {
			return nil, err
		}
		intent.URI, intent.ContentType = req.URL.RequestURI(), req.Header.Get("Content-Type")
		if _, err := faults.ask(ctx, wire.Traffic{Exchange: &intent}); err != nil {
			return nil, err
		}
	}
	var floor uint64
	exchange.Before, floor = t.tap.seen.last(target)
	resp, err := t.shared.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if exchange.Response, err = reread(&resp.Body); err != nil {
		return nil, err
	}
	// A write that stores something gets a version above any that was seen before it began.
	header := wire.ReadHeader(exchange.Response)
	exchange.Code, exchange.Unchanged = resp.StatusCode, header.Version != 0 && header.Version <= floor
	if !dryRun && header.Version != 0 {
		t.tap.seen.store(target, header, exchange.Response)
	}
	if held {
		_, err = faults.ask(ctx, wire.Traffic{Exchange: &exchange})
		return resp, err
	}
	faults.tell(wire.Traffic{Exchange: &exchange})
	return resp, nil
}

func (t *transport) noteRefusal(req *http.Request, resp *http.Response, err error) (*http.Response, error) {
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	body, err := reread(&resp.Body)
	if err != nil {
		return nil, err
	}
	t.tap.faults.tell(wire.Traffic{Exchange: &wire.Exchange{Target: wire.ParseTarget(req.URL.Path), Began: time.Now(), Method: http.MethodGet, Code: resp.StatusCode, Response: body}})
	return resp, nil
}

// reread reads a body, and leaves one in its place that can be read again.
func reread(body *io.ReadCloser) ([]byte, error) {
	if *body == nil {
		return nil, nil
	}
	content, err := io.ReadAll(*body)
	_ = (*body).Close()
	*body = io.NopCloser(bytes.NewReader(content))
	return content, err
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
