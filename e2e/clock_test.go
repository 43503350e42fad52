package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

type fakeWall struct{ nanos atomic.Int64 }

func (w *fakeWall) now() time.Time { return time.Unix(0, w.nanos.Load()) }

// run advances the wall clock by d one tick at a time, as a running process sees it.
func (w *fakeWall) run(c *clock, d time.Duration) {
	for ; d >= tick; d -= tick {
		w.nanos.Add(int64(tick))
		c.elapsed()
	}
}

func TestClockLeavesOutPausesAndStops(t *testing.T) {
	var wall fakeWall
	c := newClock(wall.now)
	expired := errors.New("expired")
	ctx, cancel := c.withTimeout(context.Background(), 10*time.Second, expired)
	defer cancel()

	wall.run(c, 3*time.Second)
	c.setPaused(true)
	wall.run(c, time.Minute)
	c.setPaused(false)
	wall.nanos.Add(int64(time.Hour)) // The test itself is at a breakpoint.
	if got, want := c.elapsed(), 3*time.Second+tick; got != want || ctx.Err() != nil {
		t.Fatalf("got %s and %v, want %s and time left", got, ctx.Err(), want)
	}

	wall.run(c, 7*time.Second)
	<-ctx.Done()
	if !errors.Is(context.Cause(ctx), expired) {
		t.Errorf("the cause is %v", context.Cause(ctx))
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestGateRepeatsWhatAPauseMadeFail(t *testing.T) {
	tests := []struct {
		name     string
		pause    bool
		status   int
		body     string
		attempts int
	}{
		{"admission during a pause", true, 500, `failed calling webhook "x": context deadline exceeded`, 2},
		{"conversion during a pause", true, 500, "conversion webhook for x failed", 2},
		{"request timeout during a pause", true, 504, "Timeout", 2},
		{"broken webhook", false, 500, `failed calling webhook "x"`, 1},
		{"denial", true, 422, "admission webhook denied the request", 1},
		{"another error", true, 500, "etcd is down", 1},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c, attempts := newClock(time.Now), 0
			g := pausingTransport{clock: c, beforeWrite: func() {}, next: transportFunc(func(req *http.Request) (*http.Response, error) {
				if sent, _ := io.ReadAll(req.Body); string(sent) != "object" {
					t.Errorf("sent %q", sent)
				}
				if _, paused := c.pauseState(); paused != nil {
					t.Error("sent a write during a pause")
				}
				attempts++
				if attempts == 1 && test.pause {
					c.setPaused(true)
					go c.setPaused(false)
				}
				return &http.Response{StatusCode: test.status, Body: io.NopCloser(strings.NewReader(test.body))}, nil
			})}
			req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "/", strings.NewReader("object"))
			check(t, err)
			resp, err := g.RoundTrip(req)
			check(t, err)
			if body, _ := io.ReadAll(resp.Body); attempts != test.attempts || string(body) != test.body {
				t.Errorf("got %q after %d attempts, want %d", body, attempts, test.attempts)
			}
		})
	}
}

func TestGateHoldsOnlyWrites(t *testing.T) {
	c := newClock(time.Now)
	c.setPaused(true)
	g := pausingTransport{clock: c, beforeWrite: func() {}, next: transportFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK}, nil
	})}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for method, want := range map[string]error{http.MethodGet: nil, http.MethodPatch: context.Canceled} {
		req, err := http.NewRequestWithContext(ctx, method, "/", nil)
		check(t, err)
		if _, err := g.RoundTrip(req); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", method, err, want)
		}
	}
}
