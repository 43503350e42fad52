package loop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/keep"
)

// ErrNotRunning means that the project has no loop.
var ErrNotRunning = keep.ErrNoLoop

// Client talks to a project's loop. It is safe for concurrent use.
type Client struct{ transport *http.Transport }

// NewClient returns a client. It connects when it is used.
func NewClient(root config.Root) *Client { return &Client{transport: keep.Transport(SocketPath(root))} }

// Status returns the present state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	var status Status
	err := c.call(ctx, http.MethodGet, pathStatus, nil, &status)
	return status, err
}

// Sync returns once the operator runs what is on disk, or with the *Problem that keeps it from that.
func (c *Client) Sync(ctx context.Context, r Request) (Status, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return Status{}, err
	}
	var status Status
	if err = c.call(ctx, http.MethodPost, pathSync, bytes.NewReader(body), &status); err == nil && status.Problem != nil {
		err = status.Problem
	}
	return status, err
}

// Pause stops the loop from acting on saves, or lets it again.
func (c *Client) Pause(ctx context.Context, on bool) error {
	return c.call(ctx, http.MethodPost, fmt.Sprint(pathPause, "?on=", on), nil, nil)
}

// Quit asks the loop to end and leave the pod running. Its events end when it has.
func (c *Client) Quit(ctx context.Context) error {
	return c.call(ctx, http.MethodPost, pathQuit, nil, nil)
}

// Span says which events are wanted. The latest status is always among them.
type Span struct {
	// History is those that the loop has kept, and Follow those to come.
	History, Follow bool
}

// Events subscribes at once. The sequence ends with ctx, or with the loop.
func (c *Client) Events(ctx context.Context, span Span) (iter.Seq[Event], error) {
	body, err := c.open(ctx, http.MethodGet, fmt.Sprint(pathEvents, "?history=", span.History, "&follow=", span.Follow), nil)
	if err != nil {
		return nil, err
	}
	return func(yield func(Event) bool) {
		defer func() { _ = body.Close() }()
		for in := json.NewDecoder(body); ; {
			var e Event
			if in.Decode(&e) != nil || !yield(e) {
				return
			}
		}
	}, nil
}

func (c *Client) call(ctx context.Context, method, path string, request io.Reader, status *Status) error {
	body, err := c.open(ctx, method, path, request)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if status == nil {
		return nil
	}
	return json.NewDecoder(body).Decode(status)
}

func (c *Client) open(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://loop"+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.transport.RoundTrip(req)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil, errors.New("the loop ended before it answered; start it again with `devloop up`")
	} else if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	problem := &Problem{}
	if json.NewDecoder(resp.Body).Decode(problem) != nil {
		return nil, fmt.Errorf("the loop answered %q, so it is another version of devloop; run `devloop down --keep-cluster` and `devloop up`", resp.Status)
	}
	return nil, problem
}
