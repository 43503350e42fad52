package testrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/devloop-k8s/devloop/internal/api"
)

const maxRequestBytes = 256 << 20

// handle decodes a request for serve, and sends serve's error as an api.Problem. serve must not return an error once it has written.
func handle[Request any](serve func(http.ResponseWriter, *http.Request, Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var request Request
		// net/http notices a closed connection only once the body has been read to its end.
		body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
		if err == nil && len(body) > 0 {
			err = json.Unmarshal(body, &request)
		}
		if err != nil {
			refuse(w, http.StatusBadRequest, fmt.Errorf("the loop cannot read the request: %w", err))
		} else if err := serve(w, req, request); err != nil {
			refuse(w, http.StatusConflict, err)
		}
	}
}

// answer handles a request that has a single answer.
func answer[Request, Answer any](serve func(*http.Request, Request) (Answer, error)) http.HandlerFunc {
	return handle(func(w http.ResponseWriter, req *http.Request, request Request) error {
		result, err := serve(req, request)
		if err == nil {
			send(w, result)
		}
		return err
	})
}

// forRun answers a request about the open run whose ID is in the path.
func forRun[Request, Answer any](g *registry, serve func(context.Context, *run, Request) (Answer, error)) http.HandlerFunc {
	return answer(func(req *http.Request, request Request) (none Answer, err error) {
		r := g.openRun(req.PathValue("id"))
		if r == nil {
			return none, errRunEnded
		}
		return serve(req.Context(), r, request)
	})
}

// forScenario answers a request about the scenario whose ID is in the path. serve has the form of a method of scenario.
func forScenario[Request, Answer any](g *registry, serve func(*scenario, context.Context, Request) (Answer, error)) http.HandlerFunc {
	return answer(func(req *http.Request, request Request) (none Answer, err error) {
		sc := g.scenario(req.PathValue("id"))
		if sc == nil {
			return none, unknownScenario(req)
		}
		return serve(sc, req.Context(), request)
	})
}

func unknownScenario(req *http.Request) error {
	return fmt.Errorf("the loop knows no scenario %q; if it was restarted, run the test again", req.PathValue("id"))
}

func refuse(w http.ResponseWriter, status int, err error) {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		problem = &api.Problem{Message: err.Error()}
	}
	w.WriteHeader(status)
	send(w, problem)
}

// send writes one line of JSON. It ignores errors: if the client has gone, the request's context ends.
func send[Line any](w http.ResponseWriter, line Line) {
	_ = json.NewEncoder(w).Encode(line)
	_ = http.NewResponseController(w).Flush()
}
