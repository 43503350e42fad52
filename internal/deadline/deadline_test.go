package deadline

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// late responds after a delay, and ignores the request's context.
type late struct {
	after time.Duration
	ctx   context.Context
}

func (l *late) RoundTrip(req *http.Request) (*http.Response, error) {
	l.ctx = req.Context()
	<-time.After(l.after)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func TestTransport(t *testing.T) {
	for name, c := range map[string]struct {
		answerAfter, cancelAfter, wantAfter time.Duration
		wantErr                             string
		wantReports                         []string
	}{
		"a quick answer is not reported": {answerAfter: time.Second, cancelAfter: 9 * time.Hour, wantAfter: time.Second},
		"a slow answer is reported": {answerAfter: 9 * time.Second, cancelAfter: 9 * time.Hour, wantAfter: 9 * time.Second,
			wantReports: []string{"the server", "end"}},
		"no answer is an error": {answerAfter: time.Hour, cancelAfter: 9 * time.Hour, wantAfter: time.Minute,
			wantErr: "the server did not answer within 1m0s", wantReports: []string{"the server", "end"}},
		"cancelling ends the wait": {answerAfter: time.Hour, cancelAfter: time.Second, wantAfter: time.Second, wantErr: context.DeadlineExceeded.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var reports []string
				ctx, cancel := context.WithTimeout(WithReporter(t.Context(), func(server string) func() {
					reports = append(reports, server)
					return func() { reports = append(reports, "end") }
				}), c.cancelAfter)
				defer cancel()
				req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://server", nil)
				if err != nil {
					t.Fatal(err)
				}
				next, began := &late{after: c.answerAfter}, time.Now()
				response, err := Transport{Next: next, Server: "the server", Limit: time.Minute}.RoundTrip(req)
				if took := time.Since(began); took != c.wantAfter || !slices.Equal(reports, c.wantReports) {
					t.Errorf("it took %v and reported %q; want %v and %q", took, reports, c.wantAfter, c.wantReports)
				}
				if (err == nil) != (c.wantErr == "") || err != nil && err.Error() != c.wantErr {
					t.Errorf("got the error %v, want %q", err, c.wantErr)
				}
				// synctest's fake clock makes this wait instant.
				<-time.After(2 * time.Hour)
				if err == nil {
					if next.ctx.Err() != nil {
						t.Error("the limit ended a response that had begun")
					}
					_ = response.Body.Close()
					if !errors.Is(next.ctx.Err(), context.Canceled) {
						t.Error("closing the body did not release the request's context")
					}
				}
			})
		})
	}
}
