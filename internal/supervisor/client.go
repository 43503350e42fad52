package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/deadline"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// AnswerTimeout is how long a supervisor may take to begin a response. It allows for a very busy machine.
	AnswerTimeout = 30 * time.Second
	// uploadTimeout allows for a large binary on a slow line.
	uploadTimeout = 10 * time.Minute
)

// Client talks to one supervisor. Every request has a deadline. It is safe for concurrent use.
type Client struct {
	transport *http.Transport
	timeout   time.Duration
	token     string
}

// NewClient returns a client that reaches the supervisor through dial.
func NewClient(dial func(context.Context) (net.Conn, error), token string) *Client {
	return &Client{token: token, timeout: AnswerTimeout, transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		WriteBufferSize:     256 << 10,
		MaxIdleConnsPerHost: 8,
	}}
}

// Close drops idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Status describes the latest run.
func (c *Client) Status(ctx context.Context) (wire.Status, error) {
	return decode[wire.Status](c.call(ctx, http.MethodGet, wire.PathStatus, nil))
}

// Start stops the running operator, if any, and starts the one in spec.
func (c *Client) Start(ctx context.Context, spec wire.Spec) (wire.Status, error) {
	return decode[wire.Status](c.call(ctx, http.MethodPost, wire.PathStart, encode(spec)))
}

// Stop stops the operator, and returns once it has exited.
func (c *Client) Stop(ctx context.Context, stop wire.Stop) error {
	return withExtraTimeout(c, stop.Grace).send(ctx, http.MethodPost, wire.PathStop, encode(stop))
}

// Kill returns once SIGKILL has ended the operator. Intercepted writes that have not been sent are dropped.
func (c *Client) Kill(ctx context.Context) error {
	return c.send(ctx, http.MethodPost, wire.PathKill, nil)
}

// withExtraTimeout returns a client whose timeout is longer by more.
func withExtraTimeout(c *Client, more time.Duration) *Client {
	return &Client{transport: c.transport, token: c.token, timeout: c.timeout + more}
}

// Has reports whether the pod is known to have the binary with that sum.
func (c *Client) Has(ctx context.Context, sum string) bool {
	return c.send(ctx, http.MethodHead, wire.PathBinaries+sum, nil) == nil
}

// Upload gives the pod the binary at path, whose SHA-256 is sum.
func (c *Client) Upload(ctx context.Context, path, sum string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return withExtraTimeout(c, uploadTimeout).send(ctx, http.MethodPut, wire.PathBinaries+sum, f)
}

// Adopt is Upload for a binary that has already been copied into wire.PodVolume as name.
func (c *Client) Adopt(ctx context.Context, name, sum string) error {
	return c.send(ctx, http.MethodPost, wire.PathBinaries+sum+"?name="+url.QueryEscape(name), nil)
}

// Patch has the pod make the binary with that sum. The pod must have the patch's base.
func (c *Client) Patch(ctx context.Context, sum string, patch wire.Patch) error {
	return c.send(ctx, http.MethodPatch, wire.PathBinaries+sum, encode(patch))
}

// CopyBase has the pod copy a binary in the background, so that the next Patch of it is quicker.
func (c *Client) CopyBase(ctx context.Context, sum string) error {
	return c.send(ctx, http.MethodPut, wire.PathBases+sum, nil)
}

// OpenTap starts the tap of a supervisor on the host, and returns its address. An empty spec stops the tap.
func (c *Client) OpenTap(ctx context.Context, spec wire.TapSpec) (string, error) {
	state, err := decode[wire.TapState](c.call(ctx, http.MethodPut, wire.PathTap, encode(spec)))
	return state.Address, err
}

// TapState describes the operator's watches, and its activity in the namespaces, or in all if none is given.
func (c *Client) TapState(ctx context.Context, namespaces ...string) (wire.TapState, error) {
	return decode[wire.TapState](c.call(ctx, http.MethodGet, wire.PathTap+"?"+url.Values{"namespace": namespaces}.Encode(), nil))
}

// Arm replaces the set of armed faults.
func (c *Client) Arm(ctx context.Context, arming wire.Arming) error {
	return c.send(ctx, http.MethodPost, wire.PathArm, encode(arming))
}

// Answer releases an intercepted write or failpoint.
func (c *Client) Answer(ctx context.Context, answer wire.Answer) error {
	return c.send(ctx, http.MethodPost, wire.PathAnswer, encode(answer))
}

// Traffic yields the operator's writes, forbidden requests and failpoint hits until ctx ends or the connection breaks. The
// supervisor then disarms all faults.
func (c *Client) Traffic(ctx context.Context) (iter.Seq[wire.Traffic], error) {
	return stream[wire.Traffic](ctx, c, http.MethodGet, wire.PathTraffic, nil)
}

// Deliveries yields the objects that the operator is sent, until ctx ends or the connection breaks.
func (c *Client) Deliveries(ctx context.Context) (iter.Seq[wire.Delivery], error) {
	return stream[wire.Delivery](ctx, c, http.MethodGet, wire.PathDeliveries, nil)
}

// Events yields the retained events and then new ones, until ctx ends or the connection breaks.
func (c *Client) Events(ctx context.Context) (iter.Seq[wire.Event], error) {
	return stream[wire.Event](ctx, c, http.MethodGet, wire.PathEvents, nil)
}

// Relay stops the pod's operator, listens on its ports, and yields each incoming connection for Accept. The operator stays
// stopped until ctx ends or the stream breaks.
func (c *Client) Relay(ctx context.Context, ports []int) (iter.Seq[wire.Caller], error) {
	return stream[wire.Caller](ctx, c, http.MethodPost, wire.PathRelay, encode(wire.Relay{Ports: ports}))
}

// Accept returns the connection that Relay announced as caller.
func (c *Client) Accept(ctx context.Context, caller wire.Caller) (net.Conn, error) {
	return c.upgrade(ctx, fmt.Sprintf("%s?id=%d", wire.PathAccept, caller.ID))
}

// Dial connects to a TCP address from the supervisor's network.
func (c *Client) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return c.upgrade(ctx, wire.PathDial+"?address="+url.QueryEscape(address))
}

// DialDelve connects to the Delve that runs a pod's operator. It fails until that listens.
func (c *Client) DialDelve(ctx context.Context) (net.Conn, error) {
	return c.upgrade(ctx, wire.PathDelve)
}

func (c *Client) upgrade(ctx context.Context, path string) (net.Conn, error) {
	var conn net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	// A transport of its own keeps an upgrade from using up the idle connections, for which a save would then wait.
	own := &Client{transport: c.transport.Clone(), token: c.token, timeout: c.timeout}
	own.transport.MaxIdleConnsPerHost = -1
	resp, err := own.do(ctx, http.MethodPost, path, nil, "Connection", "Upgrade", "Upgrade", wire.Upgrade)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("supervisor: answered %s to an upgrade", resp.Status)
	}
	return wire.NewChunkedConn(conn, resp.Body), nil
}

// call sends a request, and returns the whole body of the response.
func (c *Client) call(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	// The timeout of do ends when the response begins, so this one limits the body.
	ctx, cancel := context.WithTimeout(ctx, c.timeout+AnswerTimeout)
	defer cancel()
	resp, err := c.do(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	return io.ReadAll(resp.Body)
}

// send is call for a request whose response says nothing that the caller needs.
func (c *Client) send(ctx context.Context, method, path string, body io.Reader) error {
	_, err := c.call(ctx, method, path, body)
	return err
}

func decode[T wire.Status | wire.TapState](content []byte, err error) (T, error) {
	var answer T
	if err == nil {
		err = json.Unmarshal(content, &answer)
	}
	return answer, err
}

// do sends a request with the given header names and values. A status of 400 or more is an error.
func (c *Client) do(ctx context.Context, method, path string, body io.Reader, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+wire.Prefix+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := deadline.Transport{Next: c.transport, Server: "the operator's supervisor", Limit: c.timeout}.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("supervisor: %w", err)
	}
	if resp.StatusCode >= http.StatusBadRequest {
		defer func() { _ = resp.Body.Close() }()
		reason, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
		return nil, fmt.Errorf("supervisor: %s", strings.TrimSpace(string(reason)))
	}
	return resp, nil
}

func encode[T wire.Spec | wire.Patch | wire.Stop | wire.Relay | wire.TapSpec | wire.Arming | wire.Answer](message T) io.Reader {
	data, _ := json.Marshal(message)
	return bytes.NewReader(data)
}

// stream sends a request, and yields each JSON value of the response until the response ends.
func stream[T any](ctx context.Context, c *Client, method, path string, body io.Reader) (iter.Seq[T], error) {
	resp, err := c.do(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	return func(yield func(T) bool) {
		defer func() { _ = resp.Body.Close() }()
		for in := json.NewDecoder(resp.Body); ; {
			var item T
			if in.Decode(&item) != nil || !yield(item) {
				return
			}
		}
	}, nil
}
