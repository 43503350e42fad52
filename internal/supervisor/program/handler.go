package main

import (
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// stopResume is how long a pod stays stopped if the start that should follow never comes.
const stopResume = 15 * time.Second

type handler struct {
	runner *runner
}

func newHandler(r *runner, token string) http.Handler {
	h := handler{runner: r}
	mux := http.NewServeMux()
	route := func(method, path string, serve http.HandlerFunc) { mux.Handle(method+" "+wire.Prefix+path, serve) }
	route("GET", wire.PathStatus, h.status)
	route("GET", wire.PathEvents, h.events)
	route("POST", wire.PathStart, taking(infallible(r.start), h.status))
	route("POST", wire.PathStop, taking(infallible(func(next wire.Spec) { r.stop(next, stopResume) }), h.status))
	route("POST", wire.PathKill, func(w http.ResponseWriter, req *http.Request) {
		r.kill(stopResume)
		h.status(w, req)
	})
	route("POST", wire.PathDial, dial)
	route("GET", wire.PathTap, h.tapState)
	route("PUT", wire.PathTap, taking(r.tap.open, h.tapState))
	route("GET", wire.PathTraffic, r.tap.faults.listen)
	route("POST", wire.PathArm, taking(infallible(r.tap.faults.arm), h.tapState))
	route("POST", wire.PathAnswer, taking(infallible(r.tap.faults.answer), h.tapState))
	if r.store != nil {
		relay := &relay{runner: r}
		route("HEAD", wire.PathBinaries+"{sum}", h.has)
		route("PUT", wire.PathBinaries+"{sum}", h.put)
		route("POST", wire.PathBinaries+"{sum}", h.adopt)
		route("POST", wire.PathRelay, relay.open)
		route("POST", wire.PathAccept, relay.accept)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, req)
	})
}

func (h handler) status(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(h.runner.snapshot())
}

func (h handler) tapState(w http.ResponseWriter, req *http.Request) {
	_ = json.NewEncoder(w).Encode(h.runner.tap.state(req.URL.Query().Get("namespace")))
}

// taking makes a handler that passes the request's body to act, and then answers.
func taking[T any](act func(T) error, answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var message T
		err := json.NewDecoder(req.Body).Decode(&message)
		if err == nil {
			err = act(message)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer(w, req)
	}
}

func infallible[T any](act func(T)) func(T) error {
	return func(message T) error {
		act(message)
		return nil
	}
}

func (h handler) events(w http.ResponseWriter, req *http.Request) {
	out := json.NewEncoder(w)
	for seq := uint64(0); ; {
		events, grew := h.runner.journal.after(seq)
		for _, e := range events {
			if out.Encode(e) != nil {
				return
			}
			seq = e.Seq
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-grew:
		case <-req.Context().Done():
			return
		}
	}
}

func (h handler) has(w http.ResponseWriter, req *http.Request) {
	if _, ok := h.runner.store.find(req.PathValue("sum")); !ok {
		w.WriteHeader(http.StatusNotFound)
	}
}

func (h handler) put(w http.ResponseWriter, req *http.Request) {
	if err := h.runner.store.put(req.PathValue("sum"), req.Body, h.runner.snapshot().Build); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (h handler) adopt(w http.ResponseWriter, req *http.Request) {
	if err := h.runner.store.adopt(req.PathValue("sum"), req.URL.Query().Get("name"), h.runner.snapshot().Build); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
