package keep

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/tap"
)

func (s *Server) registerTap(mux *http.ServeMux) {
	mux.Handle("POST "+PathScenarios+"/{id}"+PathSettle, route(func(w http.ResponseWriter, req *http.Request, _ struct{}) error {
		err := s.Tap.Settle(req.Context(), req.PathValue("id"), func(why string) { send(w, Settling{Waiting: why}) })
		if errors.Is(err, tap.ErrOff) {
			send(w, Settling{Impossible: err.Error()})
		} else if err == nil {
			send(w, Settling{Settled: true})
		}
		return nil
	}))
	mux.Handle("POST "+PathScenarios+"/{id}"+PathMetrics, route(about(s, func(req *http.Request, _ *scenario, _ struct{}) (Metrics, error) {
		text, err := s.Tap.Metrics(req.Context())
		return Metrics{Text: string(text)}, err
	})))
	mux.Handle("POST "+PathTimeline, route(func(w http.ResponseWriter, req *http.Request, t Timeline) error {
		t.Text = s.timeline(req.Context(), t.Namespace, time.Time{})
		send(w, t)
		return nil
	}))
}

// timeline leaves out events and lease renewals, and counts a line that repeats.
func (s *Server) timeline(ctx context.Context, namespace string, since time.Time) string {
	if s.Tap == nil {
		return ""
	}
	writes, err := s.Tap.Writes(ctx, since)
	if errors.Is(err, tap.ErrOff) {
		return err.Error() + "\n"
	}
	var lines []string
	last, repeats := "", 0
	for _, w := range writes {
		if !w.Concerns(namespace) || w.Bookkeeping() {
			continue
		}
		at := w.Time.Format("15:04:05.000")
		if w.Namespace = ""; w.String() != last {
			last, repeats = w.String(), 0
			lines = append(lines, at+" "+last+"\n")
		} else if repeats++; repeats == 1 {
			lines = append(lines, at+" the same again\n")
		} else {
			lines[len(lines)-1] = fmt.Sprintf("%s the same again, %d times\n", at, repeats)
		}
	}
	return strings.Join(lines, "")
}
