package loop

import (
	"bufio"
	"encoding/json"
	"net/http"
	"time"
)

// The socket's protocol is JSON over HTTP. A refusal is a Problem.
const (
	pathStatus = "/v1/status"
	pathEvents = "/v1/events"
	pathSync   = "/v1/sync"
	pathPause  = "/v1/pause"
	pathQuit   = "/v1/quit"
	pathDown   = "/v1/down"
	pathUsage  = "/v1/usage"
)

// batchInterval lets a flood of log lines gather, so that it costs few writes.
const batchInterval = 5 * time.Millisecond

func (l *Loop) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+pathStatus, func(w http.ResponseWriter, _ *http.Request) { reply(w, l.board.current(), nil) })
	mux.HandleFunc("GET "+pathEvents, l.serveEvents)
	mux.HandleFunc("GET "+pathUsage, serveUsage)
	mux.HandleFunc("POST "+pathSync, func(w http.ResponseWriter, req *http.Request) {
		var r Request
		var status Status
		err := json.NewDecoder(req.Body).Decode(&r)
		if err == nil {
			status, err = l.ask(req.Context(), r)
		}
		reply(w, status, err)
	})
	mux.HandleFunc("POST "+pathPause, func(_ http.ResponseWriter, req *http.Request) {
		l.board.update(func(s *Status) { s.Paused = req.FormValue("on") == "true" })
		signal(l.wake)
	})
	mux.HandleFunc("POST "+pathQuit, func(http.ResponseWriter, *http.Request) { l.stop(errQuit) })
	mux.HandleFunc("POST "+pathDown, func(http.ResponseWriter, *http.Request) { l.stop(errDown) })
	l.scenarios.server.Register(mux)
	return mux
}

func reply(w http.ResponseWriter, status Status, err error) {
	if err != nil {
		w.WriteHeader(http.StatusConflict)
		_ = json.NewEncoder(w).Encode(problemOf("loop", err))
		return
	}
	_ = json.NewEncoder(w).Encode(status)
}

func (l *Loop) serveEvents(w http.ResponseWriter, req *http.Request) {
	buffer := bufio.NewWriterSize(w, 64<<10)
	out := json.NewEncoder(buffer)
	for batch := range l.board.feed.batches(req.Context(), req.FormValue("history") == "true") {
		for _, e := range batch {
			_ = out.Encode(e)
		}
		if buffer.Flush() != nil || http.NewResponseController(w).Flush() != nil || req.FormValue("follow") != "true" {
			return
		}
		time.Sleep(batchInterval)
	}
}
