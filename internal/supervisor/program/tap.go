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
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// tap is the proxy between the operator and the API server. It changes no request, and sends each
// as the user who made it.
type tap struct {
	faults     *faults
	tracker    *tracker
	deliveries deliveries
	meter      meter

	mu      sync.Mutex
	address string
	close   func()
}

// open stops the running proxy, if any, and starts a new one on a loopback port unless spec.Upstream is empty.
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
		trust.RootCAs = x509.NewCertPool()
		if !trust.RootCAs.AppendCertsFromPEM(spec.CA) {
			return errors.New("start the tap: the API server's CA has no valid PEM certificate")
		}
	}
	// In a pod, the supervisor's environment is the operator's.
	via := http.ProxyFromEnvironment
	if spec.Proxy != "" {
		address, err := url.Parse(spec.Proxy)
		if err != nil {
			return err
		}
		via = http.ProxyURL(address)
	}
	connect := func(client *tls.Certificate) *transport {
		config := trust.Clone()
		if client != nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return client, nil }
		}
		shared := &http.Transport{TLSClientConfig: config.Clone(), Proxy: via, DisableCompression: true, ForceAttemptHTTP2: true}
		shared.IdleConnTimeout = time.Minute
		pingIdle(shared)
		upgrades := &http.Transport{TLSClientConfig: config, Proxy: via, DisableKeepAlives: true}
		return &transport{tap: t, prefix: strings.TrimSuffix(upstream.Path, "/"), shared: shared, upgrades: upgrades}
	}
	direct := connect(nil)
	address, next, serving := "127.0.0.1:0", http.RoundTripper(direct), &tls.Config{Certificates: []tls.Certificate{certificate}}
	if spec.Front != nil {
		address, serving.ClientAuth = spec.Front.Address, tls.RequestClientCert
		next, err = newFront(*spec.Front, connect)
		if err != nil {
			return err
		}
	}
	t.faults.setLossless(spec.Front != nil)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			// The tap has to read the responses, so ask for them uncompressed.
			r.Out.Header.Del("Accept-Encoding")
		},
		Transport: next,
		ErrorLog:  quiet,
		// Break the operator's connection, as would happen without the tap, instead of answering 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	server := &http.Server{Handler: proxy, ErrorLog: quiet, ReadHeaderTimeout: time.Minute, TLSConfig: serving, ConnState: noteUpgrade}
	go func() { _ = server.ServeTLS(meteredListener{listener, &t.meter}, "", "") }()
	t.address, t.close = listener.Addr().String(), func() {
		_ = server.Close()
		direct.shared.CloseIdleConnections()
	}
	return nil
}

func (t *tap) state(namespaces ...string) wire.TapState {
	state := t.tracker.state(namespaces)
	state.Sent, state.Deliveries = t.faults.sent(), t.deliveries.latest()
	t.mu.Lock()
	defer t.mu.Unlock()
	state.Address = t.address
	return state
}

// transport records, intercepts and delays the requests that pass through the tap.
type transport struct {
	tap *tap
	// prefix is the path of the API server's URL, as in https://host/k8s/clusters/ID.
	prefix string
	// upgrades speaks only HTTP/1.1, which exec and port-forward need. shared sends all other requests.
	shared, upgrades *http.Transport
	// spareStartUp exempts from delays the requests for startUpResources, and a watch's initial events.
	spareStartUp bool
}

// originalURL returns the URL of a request as the operator wrote it, without the prefix.
func (t *transport) originalURL(req *http.Request) *url.URL {
	return &url.URL{Path: strings.TrimPrefix(req.URL.Path, t.prefix), RawQuery: req.URL.RawQuery}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header.Get("Upgrade") != "" {
		return t.read(t.upgrades, req)
	}
	target, query := wire.ParseTarget(t.originalURL(req).Path), req.URL.Query()
	if watching, _ := strconv.ParseBool(query.Get("watch")); watching && req.Method == http.MethodGet {
		resp, err := t.read(t.shared, req)
		if err == nil && resp.StatusCode == http.StatusOK {
			t.tap.follow(req.Context(), target, query, resp, t.spareStartUp)
		}
		return resp, err
	}

	if target.Subresource == "proxy" {
		t.tap.meter.passedOn()
	}
	namespace := target.Namespace
	if req.Method == http.MethodGet && namespace == "" && target.Resource != "" && target.Name == "" {
		namespace = everyNamespace
	}
	defer t.tap.tracker.begin(namespace)()
	delay := func(step string) error {
		if t.spareStartUp && slices.Contains(startUpResources, target.Resource) {
			return nil
		}
		return sleep(req.Context(), t.tap.faults.delay(step+" "+req.Method+" "+target.Resource+"/"+target.Subresource, false))
	}
	if err := delay("request"); err != nil {
		return nil, err
	}
	var resp *http.Response
	var err error
	if req.Method == http.MethodGet || req.Method == http.MethodHead || target.Resource == "" || target.Subresource == "proxy" {
		resp, err = t.read(t.shared, req)
	} else {
		resp, err = t.write(req, target, query.Has("dryRun"))
	}
	if err == nil {
		_ = delay("response")
	}
	if err == nil && req.Method == http.MethodGet {
		t.tap.deliveries.copyList(target, query, resp)
	}
	return resp, err
}

// read sends a request that changes no object, and reports it only if it is forbidden.
func (t *transport) read(via *http.Transport, req *http.Request) (*http.Response, error) {
	resp, err := via.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	body, err := bufferBody(&resp.Body)
	if err != nil {
		return nil, err
	}
	target := wire.ParseTarget(t.originalURL(req).Path)
	exchange := wire.Exchange{Target: target, Began: time.Now(), Method: http.MethodGet, Code: resp.StatusCode, Response: body}
	t.tap.faults.report(wire.Traffic{Exchange: &exchange})
	return resp, nil
}

// bufferBody reads a body, and replaces it with a copy that can be read again.
func bufferBody(body *io.ReadCloser) ([]byte, error) {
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
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
