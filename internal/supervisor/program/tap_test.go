package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// armed returns faults with a listener that never answers.
func armed(a wire.Arming) *faults {
	f := newFaults()
	f.listening = make(chan struct{})
	f.arm(a)
	return f
}

func TestReviewsAreNotIntercepted(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	defer server.Close()
	for path, wantIntercepted := range map[string]bool{"/apis/authorization.k8s.io/v1/subjectaccessreviews": false, "/api/v1/namespaces/a/configmaps": true} {
		f := armed(wire.Arming{Writes: true})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			if (<-f.queue).Ask != 0 {
				cancel()
			}
		}()
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, strings.NewReader("{}"))
		_, err := (&transport{tap: &tap{faults: f, tracker: newTracker()}, shared: &http.Transport{}}).RoundTrip(req)
		cancel()
		if errors.Is(err, context.Canceled) != wantIntercepted || !wantIntercepted && err != nil {
			t.Errorf("%s: got %v; want it intercepted: %t", path, err, wantIntercepted)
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

// through sends a request through a tap to a server whose URL has a path.
func through(t *testing.T, tap *tap, method, uri, answer string) *http.Response {
	t.Helper()
	const prefix = "/k8s/clusters/c-1"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(server.Close)
	req, err := http.NewRequestWithContext(t.Context(), method, server.URL+prefix+uri, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := (&transport{tap: tap, prefix: prefix, shared: &http.Transport{}}).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func TestAServerWithAPathPrefix(t *testing.T) {
	const uri = "/api/v1/namespaces/a/configmaps?fieldManager=m"
	f, reported := armed(wire.Arming{Writes: true}), make(chan *wire.Exchange, 2)
	go func() {
		for range cap(reported) {
			item := <-f.queue
			reported <- item.Exchange
			f.answer(wire.Answer{Ask: item.Ask})
		}
	}()
	through(t, &tap{faults: f, tracker: newTracker()}, http.MethodPost, uri, "{}")
	if len(reported) != 2 {
		t.Fatalf("the write was intercepted %d times", len(reported))
	}
	if got := <-reported; got.Target != (wire.Target{Version: "v1", Resource: "configmaps", Namespace: "a"}) || got.URI != uri {
		t.Errorf("got %+v", got)
	}
}

func TestAWatchThatTheServerEndsStillCounts(t *testing.T) {
	const added, bookmark = `{"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"9"}}}` + "\n", `{"type":"BOOKMARK","object":{}}` + "\n"
	for events, syncing := range map[string]bool{added: true, added + bookmark: false} {
		tap := &tap{faults: newFaults(), tracker: newTracker()}
		if _, err := io.ReadAll(through(t, tap, http.MethodGet, "/api/v1/pods?watch=true&sendInitialEvents=true", events).Body); err != nil {
			t.Fatal(err)
		}
		if got := tap.state("").Watches; len(got) != 1 || got[0].Resource != "pods" || got[0].Delivered != 9 || got[0].Syncing != syncing {
			t.Errorf("after %s the watches are %+v", events, got)
		}
		for _, until := range tap.tracker.watches {
			if time.Until(until) <= rewatchGrace {
				t.Errorf("it counts only for %s, which is less than client-go may back off", time.Until(until))
			}
		}
	}
}

func TestAReplacedListenerTakesNoTraffic(t *testing.T) {
	f := armed(wire.Arming{})
	f.report(wire.Traffic{Exchange: &wire.Exchange{}})
	stolen, _ := f.take(make(chan struct{}))
	if got, _ := f.take(f.listening); len(stolen) > 0 || len(got) != 1 {
		t.Errorf("the old listener got %v, and the new one %v", stolen, got)
	}
}

func TestAListOfTheClusterCountsInEveryNamespace(t *testing.T) {
	tap := &tap{faults: newFaults(), tracker: newTracker()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, tap.state("a").Busy) }))
	defer server.Close()
	client := http.Client{Transport: &transport{tap: tap, shared: &http.Transport{}}}
	for path, want := range map[string]string{
		"/api/v1/pods": "1", "/api/v1/namespaces/a/pods": "1", "/api/v1/namespaces/b/pods": "0", "/api/v1/nodes/n": "0",
	} {
		resp, err := client.Get(server.URL + path)
		if err != nil {
			t.Fatal(err)
		}
		if busy, err := bufferBody(&resp.Body); err != nil || string(busy) != want {
			t.Errorf("during %s, %s requests counted in the namespace (%v); want %s", path, busy, err, want)
		}
	}
}

func TestActivityIsSummedOverNamespaces(t *testing.T) {
	tr := newTracker()
	tr.begin("a")()
	tr.begin("b")
	tr.begin("c")
	for _, c := range []struct {
		namespaces []string
		busy       int
		activity   uint64
	}{{[]string{"a"}, 0, 1}, {[]string{"a", "b"}, 1, 2}, {nil, 2, 3}} {
		if got := tr.state(c.namespaces); got.Busy != c.busy || got.Activity != c.activity || got.Active.IsZero() {
			t.Errorf("in %q the state is %+v", c.namespaces, got)
		}
	}
}

func TestALosslessTapWaitsForItsListener(t *testing.T) {
	f := armed(wire.Arming{})
	f.setLossless(true)
	synctest.Test(t, func(t *testing.T) {
		f.queue, f.queued = make(chan wire.Traffic, 1), make(chan struct{})
		write := wire.Traffic{Exchange: &wire.Exchange{}}
		f.report(write)
		go f.report(write)
		synctest.Wait()
		// If the second write had been dropped, synctest would report a deadlock here.
		if first, second := <-f.queue, <-f.queue; first.Seq != 1 || second.Seq != 2 {
			t.Errorf("got the writes %d and %d", first.Seq, second.Seq)
		}
	})
}

func TestDisarmingReleasesDelayedEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const event = `{"type": "ADDED", "object": {}}` + "\n"
		f, began := armed(wire.Arming{Delays: &wire.Delays{Fixed: time.Hour}}), time.Now()
		resp := &http.Response{Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(event))}
		(&tap{faults: f, tracker: newTracker()}).follow(t.Context(), wire.Target{Resource: "pods"}, nil, resp, false)
		time.AfterFunc(time.Minute, func() { f.arm(wire.Arming{}) })
		if got, _ := io.ReadAll(resp.Body); string(got) != event || time.Since(began) != time.Minute {
			t.Errorf("got %q after %v", got, time.Since(began))
		}
	})
}

func TestAFrontDoesNotDelayEnvtestsStartUp(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for path, wantDelayed := range map[string]bool{
		"/healthz": false, "/apis/apps/v1": false, "/api/v1/namespaces/default": false,
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions": false, "/api/v1/namespaces/default/configmaps": true,
	} {
		f := armed(wire.Arming{Delays: &wire.Delays{Seed: 1}})
		connect := func(*tls.Certificate) *transport {
			return &transport{tap: &tap{faults: f, tracker: newTracker()}, shared: &http.Transport{}}
		}
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		req.TLS = &tls.ConnectionState{}
		resp, err := (&front{connect: connect, transports: map[string]*transport{}}).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		if delayed := len(f.counts) > 0; delayed != wantDelayed {
			t.Errorf("%s: delayed is %t", path, delayed)
		}
	}
}
