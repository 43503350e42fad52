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

const (
	// PathSettle follows PathScenarios + "/" + Grant.ID. It answers with a stream of Settlings,
	// for as long as the client cares to wait.
	PathSettle = "/settle"
	// PathMetrics follows PathScenarios + "/" + Grant.ID, and answers with Metrics.
	PathMetrics = "/metrics"
	// PathTimeline takes a Timeline with only its namespace, and answers with it filled in.
	PathTimeline = "/v1/timeline"
)

// Settling is a line of PathSettle's stream. Exactly one field is set.
type Settling struct {
	// Waiting is what stands in the way now.
	Waiting string `json:"waiting,omitempty"`
	// Settled and Impossible, which is a reason, end the stream.
	Settled    bool   `json:"settled,omitempty"`
	Impossible string `json:"impossible,omitempty"`
}

// Metrics are the operator's, in Prometheus's text format.
type Metrics struct {
	Text string `json:"text"`
}

// Timeline is the operator's writes that concern a namespace, one to a line.
type Timeline struct {
	Namespace string `json:"namespace"`
	Text      string `json:"text,omitempty"`
}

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

// Timeline returns the operator's writes that concern a namespace, for as long as the loop has them.
func (c *Client) Timeline(ctx context.Context, namespace string) (string, error) {
	t, err := call[Timeline](ctx, c, PathTimeline, Timeline{Namespace: namespace})
	return t.Text, err
}
