package e2e

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

// A pausingTransport makes a scenario's requests wait while the operator is paused or restarting. As a transport
// it covers every verb and subresource, and also the clients that a test makes from Scenario.Config.
type pausingTransport struct {
	next  http.RoundTripper
	clock *clock
	hold  *hold // Nil with no loop.
	// beforeWrite runs on the goroutine that makes the request.
	beforeWrite func()
}

// RoundTrip delays a write while the operator is paused, and repeats a request that failed because of a pause or
// an armed crash. It delays every write, because the API server would silently skip a webhook whose failure
// policy is Ignore.
func (t pausingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	wait := req.Method != http.MethodGet
	if wait {
		t.beforeWrite()
	}
	for {
		if wait {
			if err := t.clock.awaitRunning(req.Context()); err != nil {
				return nil, err
			}
		}
		before, paused := t.clock.pauseState()
		sent := time.Now()
		resp, err := t.next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		after, _ := t.clock.pauseState()
		repeatable := req.Body == nil || req.GetBody != nil
		if !repeatable || !webhookFailed(resp) || (!t.hold.wasDown(req.Context(), sent) && paused == nil && before == after) {
			return resp, nil
		}
		_ = resp.Body.Close()
		wait, req = true, req.Clone(req.Context())
		if req.GetBody != nil {
			req.Body, err = req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// WrappedRoundTripper lets client-go reach the transport below, to close idle connections.
func (t pausingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// webhookFailed reports whether the API server got no answer from a webhook. It leaves the body readable.
func webhookFailed(resp *http.Response) bool {
	if resp.StatusCode != http.StatusInternalServerError {
		return resp.StatusCode == http.StatusGatewayTimeout
	}
	body, _ := io.ReadAll(resp.Body) // The client rejects a status that is cut short.
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte("failed calling webhook")) || bytes.Contains(body, []byte("conversion webhook"))
}
