package loop

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/version"
)

// batchInterval lets a flood of log lines gather, so that it costs few writes.
const batchInterval = 5 * time.Millisecond

// server answers devloop's commands on the socket.
type server struct {
	life      context.Context
	stop      context.CancelCauseFunc
	publisher *publisher
	queue     *queue
	users     *users
}

// routes returns the socket's handler. registerScenarios adds the paths that tests use.
func (s *server) routes(registerScenarios func(*http.ServeMux)) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+api.PathStatus, func(w http.ResponseWriter, _ *http.Request) { send(w, s.publisher.current()) })
	mux.HandleFunc("GET "+api.PathEvents, s.events)
	mux.HandleFunc("GET "+api.PathUsage, usage)
	mux.HandleFunc("POST "+api.PathSync, s.sync)
	mux.HandleFunc("POST "+api.PathPause, s.pause)
	mux.HandleFunc("POST "+api.PathJoin, s.join)
	mux.HandleFunc("POST "+api.PathLeave, s.leave)
	mux.HandleFunc("POST "+api.PathDetach, s.detach)
	mux.HandleFunc("POST "+api.PathQuit, func(http.ResponseWriter, *http.Request) { s.stop(errQuit) })
	mux.HandleFunc("POST "+api.PathDown, func(http.ResponseWriter, *http.Request) { s.stop(errDown) })
	registerScenarios(mux)
	return api.WithVersion(mux, version.String())
}

// send ignores an error, which can only mean that the client has gone.
func send[T any](w http.ResponseWriter, answer T) { _ = json.NewEncoder(w).Encode(answer) }

func refuse(w http.ResponseWriter, stage string, err error) {
	w.WriteHeader(http.StatusConflict)
	send(w, problemOf(stage, err))
}

func (s *server) sync(w http.ResponseWriter, req *http.Request) {
	var r request
	if err := json.NewDecoder(req.Body).Decode(&r.Request); err != nil {
		refuse(w, "loop", err)
		return
	}
	now := s.publisher.current()
	if err := cmp.Or(now.CheckOperator(r.Operator), CheckMode(now.Cluster, r.Mode, r.Pod)); err != nil {
		refuse(w, api.StageConfig, err)
		return
	}
	status, err := s.queue.ask(req.Context(), &r)
	if err != nil {
		refuse(w, "loop", err)
		return
	}
	send(w, status)
}

func (s *server) pause(_ http.ResponseWriter, req *http.Request) {
	s.publisher.update(func(status *api.Status) { status.Paused = req.FormValue("on") == "true" })
	signal(s.queue.wake)
}

func (s *server) events(w http.ResponseWriter, req *http.Request) {
	buffer := bufio.NewWriterSize(w, 64<<10)
	out := json.NewEncoder(buffer)
	for batch := range s.publisher.feed.batches(req.Context(), req.FormValue("history") == "true") {
		for _, e := range batch {
			_ = out.Encode(e)
		}
		if buffer.Flush() != nil || http.NewResponseController(w).Flush() != nil || req.FormValue("follow") != "true" {
			return
		}
		time.Sleep(batchInterval)
	}
}

func usage(w http.ResponseWriter, _ *http.Request) {
	// What a sync.Pool holds is freed only by the second collection.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	send(w, api.Usage{Goroutines: runtime.NumGoroutine(), HeapBytes: memory.HeapAlloc})
}

func isThisProcess(pid string) bool { return pid == strconv.Itoa(os.Getpid()) }

// join counts the client as a user of the loop for as long as its connection is open.
func (s *server) join(w http.ResponseWriter, req *http.Request) {
	id, ok := s.users.join(isThisProcess(req.FormValue("child")), req.FormValue("watches") == "true")
	ending := !ok || s.life.Err() != nil
	send(w, api.Membership{ID: id, Ending: ending, Status: s.publisher.current()})
	if ending {
		return
	}
	_ = http.NewResponseController(w).Flush()
	select {
	case <-s.life.Done():
	case <-req.Context().Done():
		if s.users.leave(id, false) {
			s.stop(errQuit)
		}
	}
}

func (s *server) leave(w http.ResponseWriter, req *http.Request) {
	id, _ := strconv.Atoi(req.FormValue("id"))
	unlessLast := req.FormValue("unlessLast") == "true"
	last := isThisProcess(req.FormValue("pid")) && s.users.leave(id, unlessLast)
	if last && !unlessLast {
		s.stop(errQuit)
	}
	send(w, api.Membership{Ending: last})
}

func (s *server) detach(w http.ResponseWriter, req *http.Request) {
	detached := isThisProcess(req.FormValue("pid")) && s.life.Err() == nil && s.users.detach()
	send(w, api.Membership{Ending: !detached})
}
