package api

import (
	"bytes"
	"cmp"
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
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/peer"
	"github.com/devloop-k8s/devloop/internal/version"
)

// ErrNotRunning means that the project has no loop.
var ErrNotRunning = errors.New("no loop is running for this project; start one with `devloop up`")

// answerTimeout bounds a request that the loop answers without doing any work.
const answerTimeout = 30 * time.Second

var (
	errNoAnswer = fmt.Errorf("the loop has not answered in %v; `devloop down --keep-cluster` ends it", answerTimeout)
	errCutOff   = errors.New("the loop ended before it answered; start it again with `devloop up`")
)

// Client talks to a project's loop. It is safe for concurrent use. What the loop refuses is a *Problem.
type Client struct {
	transport *http.Transport
	version   string
}

// NewClient returns a client of the project's loop. It connects when it is used.
func NewClient(root config.Root) *Client { return NewSocketClient(SocketPath(root)) }

// NewSocketClient returns a client of the loop that listens at socket.
func NewSocketClient(socket string) *Client {
	return &Client{transport: Transport(socket), version: version.String()}
}

// Transport connects to the loop at socket. It refuses a socket that another user could have put
// there, and a suspended loop with a *SuspendedError.
func Transport(socket string) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := dial(ctx, socket)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
			return nil, ErrNotRunning
		} else if err != nil {
			return nil, err
		}
		if pid, err := peer.PID(conn); err == nil && staysSuspended(ctx, pid) {
			_ = conn.Close()
			return nil, &SuspendedError{PID: pid}
		}
		return conn, nil
	}}
}

func dial(ctx context.Context, socket string) (*net.UnixConn, error) {
	if err := disk.CheckPrivate(filepath.Dir(socket)); err != nil {
		return nil, err
	}
	return (&net.Dialer{}).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
}

// Status returns the present state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return ask[Status](ctx, c, http.MethodGet, PathStatus)
}

// Sync returns once the operator runs what is on disk, or with the *Problem that keeps it from that.
func (c *Client) Sync(ctx context.Context, r Request) (Status, error) {
	status, err := Call[Status](ctx, c, PathSync, r)
	if err == nil && status.Problem != nil {
		err = status.Problem
	}
	return status, err
}

// Pause stops the loop from acting on saves, or lets it again.
func (c *Client) Pause(ctx context.Context, on bool) error {
	return c.tell(ctx, fmt.Sprint(PathPause, "?on=", on))
}

// Quit asks the loop to end and leave the pod running, whoever uses it. Its events end when it has.
func (c *Client) Quit(ctx context.Context) error { return c.tell(ctx, PathQuit) }

// Span says which events are wanted. The latest status is always among them.
type Span struct {
	// History asks for the past events that the loop has kept, and Follow for future ones.
	History, Follow bool
}

// Events subscribes at once. The sequence ends with ctx, or with the loop.
func (c *Client) Events(ctx context.Context, span Span) (iter.Seq[Event], error) {
	body, err := c.open(ctx, http.MethodGet, fmt.Sprint(PathEvents, "?history=", span.History, "&follow=", span.Follow), nil)
	if err != nil {
		return nil, err
	}
	return func(yield func(Event) bool) {
		defer func() { _ = body.Close() }()
		decodeEach(json.NewDecoder(body), yield)
	}, nil
}

// decodeEach passes each message of a stream to yield, until the stream ends or yield returns false.
func decodeEach[Message any](in *json.Decoder, yield func(Message) bool) {
	for {
		var message Message
		if in.Decode(&message) != nil || !yield(message) {
			return
		}
	}
}

// Usage measures the loop's goroutines and memory.
func (c *Client) Usage(ctx context.Context) (Usage, error) {
	return ask[Usage](ctx, c, http.MethodGet, PathUsage)
}

// tell makes a request whose answer has no content.
func (c *Client) tell(ctx context.Context, path string) error {
	body, err := c.open(ctx, http.MethodPost, path, nil)
	if err != nil {
		return err
	}
	return body.Close()
}

// ask makes a request with no content, which the loop answers at once.
func ask[Answer any](ctx context.Context, c *Client, method, path string) (answer Answer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	body, err := c.open(ctx, method, path, nil)
	if err != nil {
		return answer, cmp.Or(context.Cause(ctx), err)
	}
	return decode[Answer](ctx, body)
}

// Call posts a request, and waits for its answer for as long as ctx lasts.
func Call[Answer, Request any](ctx context.Context, c *Client, path string, request Request) (answer Answer, err error) {
	body, err := post(ctx, c, path, request)
	if err != nil {
		return answer, err
	}
	return decode[Answer](ctx, body)
}

func decode[Answer any](ctx context.Context, body io.ReadCloser) (answer Answer, err error) {
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return answer, cutOff(ctx)
	}
	return answer, nil
}

// cutOff is the error for an answer that ended early.
func cutOff(ctx context.Context) error { return cmp.Or(context.Cause(ctx), errCutOff) }

func post[Request any](ctx context.Context, c *Client, path string, request Request) (io.ReadCloser, error) {
	content, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return c.open(ctx, http.MethodPost, path, bytes.NewReader(content))
}

func (c *Client) open(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://loop"+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set(HeaderVersion, c.version)
	resp, err := c.transport.RoundTrip(req)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return nil, cutOff(ctx)
	} else if err != nil {
		return nil, err
	}
	if problem := checkVersions(c.version, resp.Header.Get(HeaderVersion)); problem != nil {
		_ = resp.Body.Close()
		return nil, problem
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	problem := &Problem{}
	if json.NewDecoder(resp.Body).Decode(problem) != nil || problem.Message == "" {
		return nil, fmt.Errorf("the loop does not know this request (%s), so it is another build of devloop; run `devloop down --keep-cluster` and `devloop up`", resp.Status)
	}
	return nil, problem
}

// Run begins a test run, which lasts until ctx ends. rest yields the updates after the first, until
// ctx or the loop ends. It is not safe for concurrent use.
func (c *Client) Run(ctx context.Context, run Run) (first RunUpdate, rest iter.Seq[RunUpdate], err error) {
	run.PID = cmp.Or(run.PID, os.Getpid())
	body, err := post(ctx, c, PathRuns, run)
	if err != nil {
		return first, nil, err
	}
	in := json.NewDecoder(body)
	if err := in.Decode(&first); err != nil {
		_ = body.Close()
		return first, nil, cutOff(ctx)
	}
	context.AfterFunc(ctx, func() { _ = body.Close() })
	return first, func(yield func(RunUpdate) bool) { decodeEach(in, yield) }, nil
}

// Conclude returns the crashes and notes of a run, up to the moment of the call. The run must still be open.
func (c *Client) Conclude(ctx context.Context, run string) (Conclusion, error) {
	return Call[Conclusion](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathConclusion, struct{}{})
}

// Drain waits for the removal of namespaces, and names the objects and finalizers that block it.
func (c *Client) Drain(ctx context.Context) (stuck []string, err error) {
	drained, err := Call[Drained](ctx, c, PathDrain, struct{}{})
	return drained.Stuck, err
}

// Busy returns the namespaces whose scenarios may still be running.
func (c *Client) Busy(ctx context.Context) ([]string, error) {
	return Call[[]string](ctx, c, PathBusy, struct{}{})
}

// Try sets the faults of a run's next scenarios.
func (c *Client) Try(ctx context.Context, run string, t Trial) error {
	_, err := Call[struct{}](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathTrial, t)
	return err
}

// Subject returns the digest of PathSubject.
func (c *Client) Subject(ctx context.Context, run string) (string, error) {
	return Call[string](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathSubject, struct{}{})
}

// Endings returns how the scenarios of a trial have ended.
func (c *Client) Endings(ctx context.Context, run string, trial int) ([]Ending, error) {
	return Call[[]Ending](ctx, c, PathRuns+"/"+url.PathEscape(run)+PathEndings, trial)
}

// Timeline returns the operator's writes that concern a namespace, for as long as the loop has them.
func (c *Client) Timeline(ctx context.Context, namespace string) (string, error) {
	t, err := Call[Timeline](ctx, c, PathTimeline, Timeline{Namespace: namespace})
	return t.Text, err
}
