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
	route("POST", wire.PathStart, h.withSpec(r.start))
	route("POST", wire.PathStop, h.withSpec(func(next wire.Spec) { r.stop(next, stopResume) }))
	route("POST", wire.PathDial, dial)
	if r.store != nil {
		relay := &relay{runner: r}
		route("HEAD", wire.PathBinaries+"{sum}", h.has)
		route("PUT", wire.PathBinaries+"{sum}", h.put)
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

func (h handler) withSpec(act func(wire.Spec)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var spec wire.Spec
		if err := json.NewDecoder(req.Body).Decode(&spec); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		act(spec)
		h.status(w, req)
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
