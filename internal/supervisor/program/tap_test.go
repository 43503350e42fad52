package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// armed returns faults whose loop listens, and never answers.
func armed(a wire.Arming) *faults {
	f := newFaults()
	f.listening = make(chan struct{})
	f.arm(a)
	return f
}

func TestReviewsAreNotHeld(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	defer server.Close()
	for path, wantHeld := range map[string]bool{"/apis/authorization.k8s.io/v1/subjectaccessreviews": false, "/api/v1/namespaces/a/configmaps": true} {
		f := armed(wire.Arming{Writes: true})
		ctx, giveUp := context.WithCancel(t.Context())
		go func() {
			if (<-f.queue).Ask != 0 {
				giveUp()
			}
		}()
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, strings.NewReader("{}"))
		_, err := (&transport{tap: &tap{faults: f, seen: newSeen()}, shared: &http.Transport{}}).RoundTrip(req)
		if giveUp(); errors.Is(err, context.Canceled) != wantHeld || !wantHeld && err != nil {
			t.Errorf("%s: got %v; want it held: %t", path, err, wantHeld)
		}
	}
}

func TestASeedRepeatsItsDelays(t *testing.T) {
	delays := func(seed uint64, between int) (all []time.Duration) {
		f := armed(wire.Arming{Delays: &wire.Delays{Seed: seed}})
		for range 50 {
			for range between {
				f.delay("another kind", false)
			}
			all = append(all, f.delay("watch", true))
		}
		return all
	}
	first := delays(7, 0)
	if !slices.Equal(first, delays(7, 3)) || slices.Equal(first, delays(8, 0)) {
		t.Error("want the same delays for a seed whatever else passes, and others for another seed")
	}
	if slices.Min(first) != 0 || slices.Max(first) < shortestDelay || slices.Max(first) > longestDelay {
		t.Errorf("the delays are %v", first)
	}
}
