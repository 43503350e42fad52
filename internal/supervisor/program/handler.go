package main

import (
	"crypto/subtle"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// stopResume is how long a pod's operator stays stopped if the loop sends no start.
const stopResume = 15 * time.Second

func newHandler(r *runner, token string) http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, serve http.HandlerFunc) { mux.Handle(method+" "+wire.Prefix+path, serve) }
	status := func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(r.snapshot()) }
	tapState := func(w http.ResponseWriter, req *http.Request) {
		_ = json.NewEncoder(w).Encode(r.tap.state(req.URL.Query()["namespace"]...))
	}
	route("GET", wire.PathStatus, status)
	route("GET", wire.PathEvents, func(w http.ResponseWriter, req *http.Request) {
		defer r.follow()()
		r.journal.serve(w, req)
	})
	route("POST", wire.PathStart, withBody(r.start, status))
	route("POST", wire.PathStop, withBody(func(stop wire.Stop) { r.stop(stop, stopResume) }, status))
	route("POST", wire.PathKill, func(w http.ResponseWriter, req *http.Request) {
		r.kill(stopResume)
		status(w, req)
	})
	route("POST", wire.PathDial, dial)
	route("GET", wire.PathTap, tapState)
	route("PUT", wire.PathTap, func(w http.ResponseWriter, req *http.Request) {
		var spec wire.TapSpec
		if succeeded(w, decode(req, &spec)) && succeeded(w, r.tap.open(spec)) {
			tapState(w, req)
		}
	})
	route("GET", wire.PathTraffic, r.tap.faults.listen)
	route("GET", wire.PathDeliveries, r.tap.deliveries.listen)
	route("POST", wire.PathArm, withBody(r.tap.faults.arm, tapState))
	route("POST", wire.PathAnswer, withBody(r.answer, tapState))
	if r.store != nil {
		for path, s := range map[string]*store{wire.PathBinaries: r.store, wire.PathBinaries + wire.Delves: r.store.delves()} {
			route("HEAD", path+"{sum}", func(w http.ResponseWriter, req *http.Request) {
				if _, ok := s.find(req.PathValue("sum")); !ok {
					w.WriteHeader(http.StatusNotFound)
				}
			})
			route("PUT", path+"{sum}", func(w http.ResponseWriter, req *http.Request) {
				succeeded(w, s.put(req.PathValue("sum"), req.Body, r.snapshot().Build))
			})
		}
		route("POST", wire.PathDelve, r.store.dialDelve)
		route("POST", wire.PathBinaries+"{sum}", func(w http.ResponseWriter, req *http.Request) {
			succeeded(w, r.store.adopt(req.PathValue("sum"), req.URL.Query().Get("name"), r.snapshot().Build))
		})
		route("PATCH", wire.PathBinaries+"{sum}", func(w http.ResponseWriter, req *http.Request) {
			var patch wire.Patch
			if succeeded(w, decode(req, &patch)) {
				succeeded(w, r.store.patch(req.PathValue("sum"), patch))
			}
		})
		route("PUT", wire.PathBases+"{sum}", func(_ http.ResponseWriter, req *http.Request) {
			r.store.copyLater(req.PathValue("sum"), r.snapshot().Build)
		})
		relay := &relay{runner: r}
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

// withBody returns a handler that decodes the request's body, passes it to act, and responds through answer.
func withBody[T any](act func(T), answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var message T
		if succeeded(w, decode(req, &message)) {
			act(message)
			answer(w, req)
		}
	}
}

// decode reads a request's body to its end, since the server notices only after that when the client leaves.
func decode[T any](req *http.Request, message *T) error {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}

// succeeded reports whether err is nil. If it is not, it answers the request with it.
func succeeded(w http.ResponseWriter, err error) bool {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
	return err == nil
}
