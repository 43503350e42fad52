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
	"net/url"
	"os"
	"strings"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// Client talks to one supervisor. It is safe for concurrent use.
type Client struct {
	transport *http.Transport
	token     string
}

// NewClient returns a client that reaches the supervisor through dial.
func NewClient(dial func(context.Context) (net.Conn, error), token string) *Client {
	return &Client{token: token, transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		WriteBufferSize:     256 << 10,
		MaxIdleConnsPerHost: 8,
	}}
}

// Close drops idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Status describes the latest run.
func (c *Client) Status(ctx context.Context) (wire.Status, error) {
	return call[wire.Status](ctx, c, http.MethodGet, wire.PathStatus, nil)
}

// Start replaces whatever runs.
func (c *Client) Start(ctx context.Context, spec wire.Spec) (wire.Status, error) {
	return call[wire.Status](ctx, c, http.MethodPost, wire.PathStart, encode(spec))
}

// Stop returns once the operator has gone. A pod runs next by itself if no Start follows.
func (c *Client) Stop(ctx context.Context, next wire.Spec) error {
	_, err := call[wire.Status](ctx, c, http.MethodPost, wire.PathStop, encode(next))
	return err
}

// Has reports whether the pod is known to have the binary whose SHA-256 is sum.
func (c *Client) Has(ctx context.Context, sum string) bool {
	return c.binary(ctx, http.MethodHead, sum, nil) == nil
}

// Upload gives the pod the binary at path, whose SHA-256 is sum.
func (c *Client) Upload(ctx context.Context, path, sum string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return c.binary(ctx, http.MethodPut, sum, f)
}

// Adopt is Upload for a binary that has reached wire.PodVolume by another route, under that name.
func (c *Client) Adopt(ctx context.Context, name, sum string) error {
	return c.binary(ctx, http.MethodPost, sum+"?name="+url.QueryEscape(name), nil)
}

func (c *Client) binary(ctx context.Context, method, rest string, body io.Reader) error {
	resp, err := c.do(ctx, method, wire.PathBinaries+rest, body)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Events yields the retained events and then new ones, until ctx ends or the connection breaks.
func (c *Client) Events(ctx context.Context) (iter.Seq[wire.Event], error) {
	resp, err := c.do(ctx, http.MethodGet, wire.PathEvents, nil)
	if err != nil {
		return nil, err
	}
	return stream[wire.Event](resp.Body), nil
}

// Relay stops the pod's operator and yields those who call its ports. The operator stays stopped
// until ctx ends or the connection breaks.
func (c *Client) Relay(ctx context.Context, ports []int) (iter.Seq[wire.Caller], error) {
	resp, err := c.do(ctx, http.MethodPost, wire.PathRelay, encode(wire.Relay{Ports: ports}))
	if err != nil {
		return nil, err
	}
	return stream[wire.Caller](resp.Body), nil
}

// Accept takes over a caller's connection.
func (c *Client) Accept(ctx context.Context, caller wire.Caller) (net.Conn, error) {
	return c.upgrade(ctx, fmt.Sprintf("%s?id=%d", wire.PathAccept, caller.ID))
}

// Dial connects to a TCP address as the supervisor sees it.
func (c *Client) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return c.upgrade(ctx, wire.PathDial+"?address="+url.QueryEscape(address))
}

func (c *Client) upgrade(ctx context.Context, path string) (net.Conn, error) {
	resp, err := c.do(ctx, http.MethodPost, path, nil, "Connection", "Upgrade", "Upgrade", wire.Upgrade)
	if err != nil {
		return nil, err
	}
	raw, ok := resp.Body.(io.ReadWriteCloser)
	if !ok {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("supervisor: answered %s to an upgrade", resp.Status)
	}
	near, far := net.Pipe()
	go wire.Splice(far, raw)
	return near, nil
}

func call[T wire.Status | wire.TapState](ctx context.Context, c *Client, method, path string, body io.Reader) (T, error) {
	var answer T
	resp, err := c.do(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer func() { _ = resp.Body.Close() }()
	// Read to its end, so that the connection is used again.
	content, err := io.ReadAll(resp.Body)
	if err == nil {
		err = json.Unmarshal(content, &answer)
	}
	return answer, err
}

// do sends a request with the given header names and values, and turns a refusal into an error.
func (c *Client) do(ctx context.Context, method, path string, body io.Reader, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://supervisor"+wire.Prefix+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := c.transport.RoundTrip(req)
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

func encode[T wire.Spec | wire.Relay | wire.TapSpec | wire.Arming | wire.Answer](message T) io.Reader {
	data, _ := json.Marshal(message)
	return bytes.NewReader(data)
}

func stream[T wire.Event | wire.Caller | wire.Traffic](body io.ReadCloser) iter.Seq[T] {
	return func(yield func(T) bool) {
		defer func() { _ = body.Close() }()
		for in := json.NewDecoder(body); ; {
			var item T
			if in.Decode(&item) != nil || !yield(item) {
				return
			}
		}
	}
}
