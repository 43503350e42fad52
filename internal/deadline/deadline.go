// Package deadline limits how long an HTTP request waits for a response, and reports slow requests.
package deadline

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// slow is how long a request may take before the user is told what devloop is waiting for.
const slow = 3 * time.Second

// Reporter is told that a request to server has become slow. It returns a function that is called
// when the wait has ended.
type Reporter func(server string) (end func())

type reporterKey struct{}

// WithReporter returns a context whose slow requests are reported.
func WithReporter(ctx context.Context, report Reporter) context.Context {
	return context.WithValue(ctx, reporterKey{}, report)
}

// Transport fails a request whose response does not begin within Limit. The response's body has no
// limit, so watches and upgraded connections stay open.
type Transport struct {
	Next http.RoundTripper
	// Server names the other side in messages, as in "the API server".
	Server string
	Limit  time.Duration
}

type answer struct {
	response *http.Response
	err      error
}

// RoundTrip implements http.RoundTripper. It follows the request's context even if Next does not, as
// is the case for client-go's port-forwards.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	answered := make(chan answer, 1)
	go func() {
		response, err := t.Next.RoundTrip(req.WithContext(ctx))
		answered <- answer{response, err}
	}()
	a, err := t.await(ctx, answered)
	switch {
	case err != nil:
		cancel()
		go func() {
			if late := <-answered; late.err == nil {
				_ = late.response.Body.Close()
			}
		}()
		return nil, err
	case a.err != nil, a.response.StatusCode == http.StatusSwitchingProtocols:
		// An upgraded connection no longer depends on its request's context.
		cancel()
	default:
		a.response.Body = cancelOnClose{a.response.Body, cancel}
	}
	return a.response, a.err
}

func (t Transport) await(ctx context.Context, answered <-chan answer) (answer, error) {
	becameSlow, expired := time.After(slow), time.After(t.Limit)
	for {
		select {
		case a := <-answered:
			return a, nil
		case <-ctx.Done():
			return answer{}, ctx.Err()
		case <-expired:
			return answer{}, fmt.Errorf("%s did not answer within %s", t.Server, t.Limit)
		case <-becameSlow:
			if report, ok := ctx.Value(reporterKey{}).(Reporter); ok {
				defer report(t.Server)()
			}
		}
	}
}

// WrappedRoundTripper lets client-go find the connections and the TLS settings of Next.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
