package keep

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
)

const maxRequestBytes = 256 << 20

// Register adds the protocol's routes.
func (s *Server) Register(mux *http.ServeMux) {
	const one = "POST " + PathScenarios + "/{id}"
	s.registerTap(mux)
	s.registerFaults(mux, one)
	s.registerTrials(mux)
	mux.Handle("POST "+PathRuns, route(s.serveRun))
	mux.Handle("POST "+PathScenarios, route(s.serveScenario))
	mux.Handle(one+PathEvidence, route(about(s, func(_ *http.Request, sc *scenario, end End) (Record, error) { return s.evidence(sc, end) })))
	mux.Handle(one+PathEnd, route(about(s, func(_ *http.Request, sc *scenario, end End) (Record, error) {
		if !slices.Contains([]Outcome{Passed, Failed, Skipped, Abandoned}, end.Outcome) {
			return Record{}, fmt.Errorf("%q is no outcome; use passed, failed or skipped", end.Outcome)
		}
		return s.end(sc, end), nil
	})))
	mux.Handle(one+PathRestart, route(about(s, func(req *http.Request, sc *scenario, _ struct{}) (Record, error) {
		return s.restart(req.Context(), sc)
	})))
	mux.Handle(one+PathSwitch, route(about(s, func(req *http.Request, sc *scenario, to Switch) (Record, error) {
		return s.switchVersion(req.Context(), sc, to)
	})))
	mux.Handle("POST "+PathDrain, route(func(w http.ResponseWriter, req *http.Request, _ struct{}) error {
		stuck, err := s.drain(req.Context())
		if err == nil {
			send(w, Drained{Stuck: stuck})
		}
		return err
	}))
	mux.Handle("POST "+PathBusy, route(func(w http.ResponseWriter, _ *http.Request, _ struct{}) error {
		busy := []string{}
		s.mu.Lock()
		for namespace, sc := range s.scenarios {
			if s.busy(sc) {
				busy = append(busy, namespace)
			}
		}
		s.mu.Unlock()
		send(w, busy)
		return nil
	}))
}

// route decodes a request, and turns an error into a Refusal. serve returns none once it has written.
func route[Request any](serve func(http.ResponseWriter, *http.Request, Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var request Request
		// net/http notices a closed connection only once the body has been read to its end.
		body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
		if err == nil && len(body) > 0 {
			err = json.Unmarshal(body, &request)
		}
		status := http.StatusBadRequest
		if err != nil {
			err = fmt.Errorf("the loop cannot read the request: %w", err)
		} else if status, err = http.StatusConflict, serve(w, req, request); err == nil {
			return
		}
		refusal, ok := errors.AsType[*Refusal](err)
		if !ok {
			refusal = &Refusal{Message: err.Error()}
		}
		w.WriteHeader(status)
		send(w, refusal)
	}
}

// about serves a request that concerns the scenario in its path.
func about[Request, Answer any](s *Server, serve func(*http.Request, *scenario, Request) (Answer, error)) func(http.ResponseWriter, *http.Request, Request) error {
	return func(w http.ResponseWriter, req *http.Request, request Request) error {
		s.mu.Lock()
		sc := s.scenarios[req.PathValue("id")]
		s.mu.Unlock()
		if sc == nil {
			return fmt.Errorf("the loop knows no scenario %q; if it was restarted, run the test again", req.PathValue("id"))
		}
		answer, err := serve(req, sc, request)
		if err == nil {
			send(w, answer)
		}
		return err
	}
}

// send writes a line. A reader that has gone shows in the request's context.
func send[Line any](w http.ResponseWriter, line Line) {
	_ = json.NewEncoder(w).Encode(line)
	_ = http.NewResponseController(w).Flush()
}

func (s *Server) serveRun(w http.ResponseWriter, req *http.Request, request Run) error {
	policy := cmp.Or(request.Keep, KeepFailed)
	if !slices.Contains(Policies, policy) {
		return fmt.Errorf("%q is no choice of what to keep; use failed, all or none", policy)
	}
	release, err := s.Loop.Hold(req.Context(), Hold{Run: true})
	if err != nil {
		return err
	}
	defer release()
	s.mu.Lock()
	r := s.newRun(policy)
	r.open, s.runs[r.id] = true, r
	if request.Parallel > 0 {
		r.slots = make(chan struct{}, request.Parallel)
	}
	s.tell(r, RunUpdate{ID: r.id})
	s.mu.Unlock()

	var updates []RunUpdate
	for s.await(req.Context(), func() bool { updates, r.updates = r.updates, nil; return len(updates) > 0 }) {
		for _, update := range updates {
			send(w, update)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.open = false
	delete(s.runs, r.id)
	return nil
}

func (s *Server) serveScenario(w http.ResponseWriter, req *http.Request, begin Begin) error {
	if begin.Test == "" {
		return errors.New("a scenario needs the name of its test")
	}
	r, leave, err := s.join(begin.Run)
	if err != nil {
		return err
	}
	defer leave()
	begin.Alone = begin.Alone || r.faults != nil
	release, err := s.Loop.Hold(req.Context(), Hold{Alone: begin.Alone, Profile: begin.Profile})
	if err != nil {
		return err
	}
	defer release()
	free, err := r.takeSlot(req.Context())
	if err != nil {
		return err
	}
	defer free()
	sc, grant, err := s.begin(r, begin)
	if err != nil {
		return err
	}
	defer s.disconnected(sc)
	if err := s.armRun(req.Context(), sc, grant.Namespace); err != nil {
		return err
	}

	update, over := Update{Grant: &grant}, false
	for s.await(req.Context(), func() bool {
		paused := s.paused || sc.faults.down > 0
		due := update.Grant != nil || update.Paused != paused
		update.Paused, over = paused, !sc.ended.IsZero()
		return due || over
	}) {
		if update.Grant != nil || !over {
			send(w, update)
		}
		if update.Grant = nil; over {
			break
		}
	}
	return nil
}
