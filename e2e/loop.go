package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const startLoop = "run `devloop up` in the project, or run this test with `devloop test`"

var errNoLoop = errors.New("no loop is running")

// probeTimeout is how long the loop may take to answer a probe while a test waits for its turn.
const probeTimeout = 10 * time.Second

// findSocket returns the socket of the nearest loop at or above dir.
func findSocket(dir string) (string, error) {
	if socket := os.Getenv(envSocket); socket != "" {
		return socket, nil
	}
	for at := dir; ; at = filepath.Dir(at) {
		path := filepath.Join(at, ".devloop", "loop.json")
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			if at == filepath.Dir(at) {
				return "", fmt.Errorf("%w for %s: %s", errNoLoop, dir, startLoop)
			}
			continue
		}
		if err != nil {
			return "", fmt.Errorf("find the loop: %w", err)
		}
		var file struct {
			Version int    `json:"version"`
			Socket  string `json:"socket"`
		}
		if json.Unmarshal(data, &file) == nil && file.Version > 1 {
			return "", fmt.Errorf("%s is from a newer devloop: go get github.com/devloop-k8s/devloop/e2e@latest", path)
		}
		if file.Socket == "" {
			return "", fmt.Errorf("%s names no socket: %s", path, startLoop)
		}
		return file.Socket, nil
	}
}

// A hold is a scenario's connection to the loop. Closing it gives up the scenario's turn.
type hold struct {
	grant grant
	// joined is set if another client began the scenario, and will end it.
	joined  bool
	client  *http.Client
	stream  io.Closer
	updates *json.Decoder
}

// takeHold blocks until the loop lets the scenario start, and reports whether the operator is paused. The hold
// ends with ctx at the latest. If running is the ID of a scenario, takeHold joins that one, or the spec within it.
func takeHold(ctx context.Context, socket, running string, request begin) (*hold, bool, error) {
	h, path := &hold{client: loopClient(socket), joined: running != ""}, pathScenarios
	if h.joined {
		path += "/" + running + pathAttach
	}
	body, err := post(ctx, h.client, path, request)
	if err != nil {
		return nil, false, err
	}
	h.stream, h.updates = body, json.NewDecoder(body)
	for {
		var u update
		if err := h.updates.Decode(&u); err != nil {
			h.close()
			return nil, false, fmt.Errorf("the loop stopped before the scenario's turn (%w): %s", err, startLoop)
		}
		if u.Grant != nil {
			h.grant = *u.Grant
			return h, u.Paused, nil
		}
	}
}

func loopClient(socket string) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

// watchLoop probes the loop until ctx ends, or until a probe times out, which it reports to lost. The probes are
// needed because a suspended loop still accepts connections, and so looks like one that is busy with other
// scenarios.
func watchLoop(ctx context.Context, socket string, timeout time.Duration, lost func(error)) {
	for sleep(ctx, timeout/10) {
		asking, cancel := context.WithTimeout(ctx, timeout)
		body, err := post(asking, loopClient(socket), pathBusy, end{})
		if err == nil {
			_ = body.Close()
		}
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			lost(fmt.Errorf("the loop has not answered for %s, and may be suspended: see `devloop status`", timeout))
			return
		}
	}
}

// follow calls setPaused with each update from the loop, until the stream ends.
func (h *hold) follow(setPaused func(bool)) {
	defer setPaused(false)
	for {
		var u update
		if h.updates.Decode(&u) != nil {
			return
		}
		setPaused(u.Paused)
	}
}

// call is postAs for a path that answers with a record, or with nothing.
func call[T message](ctx context.Context, h *hold, path string, request T) (record, error) {
	var answer record
	body, err := postAs(ctx, h, path, request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&answer); err != nil && !errors.Is(err, io.EOF) {
		return answer, fmt.Errorf("read the loop's answer: %w", err)
	}
	return answer, nil
}

func (h *hold) close() { _ = h.stream.Close() }

// postAs posts to one of a scenario's own paths.
func postAs[T message](ctx context.Context, h *hold, path string, request T) (io.ReadCloser, error) {
	return post(ctx, h.client, pathScenarios+"/"+h.grant.ID+path, request)
}

func post[T message](ctx context.Context, client *http.Client, path string, request T) (io.ReadCloser, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://devloop"+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the loop does not answer (%w): %s", errors.Unwrap(err), startLoop)
	case resp.StatusCode < http.StatusBadRequest:
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body) // The status alone still makes an error.
	var refusal struct {
		Message string `json:"message"`
		Output  string `json:"output"`
	}
	if json.Unmarshal(text, &refusal) == nil && refusal.Message != "" {
		return nil, errors.New(strings.TrimSpace(refusal.Message + "\n" + refusal.Output))
	}
	return nil, fmt.Errorf("the loop answered %s (%s): update devloop and start it again", resp.Status, strings.TrimSpace(string(text)))
}
