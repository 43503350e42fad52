package keep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// ErrNoLoop means that nothing listens on the socket.
var ErrNoLoop = errors.New("no loop is running for this project; start one with `devloop up`")

// Client speaks the scenario protocol. It is safe for concurrent use. What the loop refuses is a *Refusal.
type Client struct{ transport *http.Transport }

// NewClient returns a client of the loop at socket. It connects when it is used.
func NewClient(socket string) *Client { return &Client{transport: Transport(socket)} }

// Transport leads to the loop at socket, unless another user could have put that there.
func Transport(socket string) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		if err = disk.CheckPrivate(filepath.Dir(socket)); err == nil {
			conn, err = (&net.Dialer{}).DialContext(ctx, "unix", socket)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
			return nil, ErrNoLoop
		}
		return conn, err
	}}
}

// Run begins a run, which lasts until ctx ends, however much of rest is read. rest ends with ctx
// or with the loop, and is for one reader at a time.
func (c *Client) Run(ctx context.Context, run Run) (first RunUpdate, rest iter.Seq[RunUpdate], err error) {
	body, err := c.post(ctx, PathRuns, run)
	if err != nil {
		return first, nil, err
	}
	in := json.NewDecoder(body)
	if err := in.Decode(&first); err != nil {
		_ = body.Close()
		return first, nil, cutOff(ctx, err)
	}
	context.AfterFunc(ctx, func() { _ = body.Close() })
	var reading sync.Mutex
	return first, func(yield func(RunUpdate) bool) {
		reading.Lock()
		defer reading.Unlock()
		for {
			var update RunUpdate
			if in.Decode(&update) != nil || !yield(update) {
				return
			}
		}
	}, nil
}

// Begin returns a scenario's namespace. Its hold lasts until End, or until ctx ends.
func (c *Client) Begin(ctx context.Context, begin Begin) (Grant, error) {
	body, err := c.post(ctx, PathScenarios, begin)
	if err != nil {
		return Grant{}, err
	}
	var first Update
	if err := json.NewDecoder(body).Decode(&first); err != nil || first.Grant == nil {
		_ = body.Close()
		return Grant{}, cutOff(ctx, errors.Join(err, errors.New("no namespace was granted")))
	}
	// The loop ends the stream at the scenario's End, and the transport when ctx ends.
	go func() {
		_, _ = io.Copy(io.Discard, body)
		_ = body.Close()
	}()
	return *first.Grant, nil
}

// End reports the result of the scenario with the given Grant.ID.
func (c *Client) End(ctx context.Context, id string, end End) (Record, error) {
	return call[Record](ctx, c, PathScenarios+"/"+url.PathEscape(id)+PathEnd, end)
}

// Drain waits for the background clean-up, and names the objects and finalizers that hold it up.
func (c *Client) Drain(ctx context.Context) (stuck []string, err error) {
	drained, err := call[Drained](ctx, c, PathDrain, struct{}{})
	return drained.Stuck, err
}

// Busy returns the namespaces whose scenarios may still be running.
func (c *Client) Busy(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, c, PathBusy, struct{}{})
}

func call[Answer any](ctx context.Context, c *Client, path string, request any) (answer Answer, err error) {
	body, err := c.post(ctx, path, request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return answer, cutOff(ctx, err)
	}
	return answer, nil
}

func (c *Client) post(ctx context.Context, path string, request any) (io.ReadCloser, error) {
	content, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://loop"+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	resp, err := c.transport.RoundTrip(req)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil, cutOff(ctx, err)
	} else if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusBadRequest {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	refusal := &Refusal{}
	if json.NewDecoder(resp.Body).Decode(refusal) != nil || refusal.Message == "" {
		return nil, fmt.Errorf("the loop answered %q, so it is another version of devloop; run `devloop down --keep-cluster` and `devloop up`", resp.Status)
	}
	return nil, refusal
}

func cutOff(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("the loop ended before it answered (%w); start it again with `devloop up`", err)
}

// Try sets the faults of a run's next scenarios.
func (c *Client) Try(ctx context.Context, run string, t Trial) error {
	_, err := call[struct{}](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathTrial, t)
	return err
}

// Endings returns how a run's scenarios have ended since the last Try.
func (c *Client) Endings(ctx context.Context, run string) ([]Ending, error) {
	return call[[]Ending](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathEndings, struct{}{})
}

// Timeline returns the operator's writes that concern a namespace, for as long as the loop has them.
func (c *Client) Timeline(ctx context.Context, namespace string) (string, error) {
	t, err := call[Timeline](ctx, c, PathTimeline, Timeline{Namespace: namespace})
	return t.Text, err
}
