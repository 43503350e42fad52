package e2e

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

// A gate is the transport of a scenario's clients. Being below them, it covers every verb and
// subresource, and the clients that a test makes from Scenario.Config.
type gate struct {
	next  http.RoundTripper
	clock *clock
	hold  *hold // Nil with no loop.
	// beforeWrite runs on the goroutine that makes the request.
	beforeWrite func()
}

// RoundTrip holds a write while the operator is paused, and repeats a request that a pause or an
// armed crash made fail.
// Every write is held, since a webhook whose failure policy is Ignore would silently be left out.
func (g gate) RoundTrip(req *http.Request) (*http.Response, error) {
	wait := req.Method != http.MethodGet
	if wait {
		g.beforeWrite()
	}
	for {
		if wait {
			if err := g.clock.awaitRunning(req.Context()); err != nil {
				return nil, err
			}
		}
		before, paused := g.clock.pauseState()
		sent := time.Now()
		resp, err := g.next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		after, _ := g.clock.pauseState()
		repeatable := req.Body == nil || req.GetBody != nil
		if !repeatable || !unanswered(resp) || (!g.hold.wasDown(req.Context(), sent) && paused == nil && before == after) {
			return resp, nil
		}
		_ = resp.Body.Close()
		wait, req = true, req.Clone(req.Context())
		if req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// WrappedRoundTripper lets client-go reach the transport below, to close idle connections.
func (g gate) WrappedRoundTripper() http.RoundTripper { return g.next }

// unanswered reports whether the API server gave up on a webhook. It leaves the body readable.
func unanswered(resp *http.Response) bool {
	if resp.StatusCode != http.StatusInternalServerError {
		return resp.StatusCode == http.StatusGatewayTimeout
	}
	body, _ := io.ReadAll(resp.Body) // The client rejects a status that is cut short.
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte("failed calling webhook")) || bytes.Contains(body, []byte("conversion webhook"))
}
