package keep

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/sleep"
)

const (
	// settleLimit is how long the operator may take to settle once a scenario has passed.
	settleLimit = 20 * time.Second
	// Settling does not cover a RequeueAfter or the garbage collector, so a state that is not yet
	// the expected one is looked at so many times, lookGap apart.
	looks   = 4
	lookGap = 500 * time.Millisecond
)

// trial is guarded by Server.mu.
type trial struct {
	Trial
	// earlier holds the namespaces of the run's earlier trials.
	earlier map[string]bool
	endings map[string]Ending
}

func (s *Server) registerTrials(mux *http.ServeMux) {
	const one = "POST " + PathRuns + "/{id}"
	errNoRun := errors.New("the run has ended, or the loop was restarted; run `devloop test` again")
	mux.Handle(one+PathTrial, route(func(w http.ResponseWriter, req *http.Request, next Trial) error {
		if err := s.checkFaults(req.Context(), &next.Faults); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		r := s.runs[req.PathValue("id")]
		if r == nil {
			return errNoRun
		}
		r.faults, r.trial = &next.Faults, &trial{Trial: next, earlier: map[string]bool{}, endings: map[string]Ending{}}
		for namespace := range s.scenarios {
			r.trial.earlier[namespace] = true
		}
		send(w, struct{}{})
		return nil
	}))
	mux.Handle(one+PathEndings, route(func(w http.ResponseWriter, req *http.Request, _ struct{}) error {
		s.mu.Lock()
		r := s.runs[req.PathValue("id")]
		if r == nil || r.trial == nil {
			s.mu.Unlock()
			return errNoRun
		}
		t := r.trial
		var tried []*scenario
		for namespace, sc := range s.scenarios {
			if sc.run == r && !t.earlier[namespace] {
				tried = append(tried, sc)
			}
		}
		s.mu.Unlock()
		send(w, s.endingsOf(t, tried))
		return nil
	}))
}

func (s *Server) endingsOf(t *trial, tried []*scenario) (endings []Ending) {
	for _, sc := range tried {
		sc.work.Lock()
		s.mu.Lock()
		ending := t.endings[sc.record.Namespace]
		s.mu.Unlock()
		ending.Record = sc.record
		sc.work.Unlock()
		endings = append(endings, ending)
	}
	slices.SortFunc(endings, func(a, b Ending) int { return a.Began.Compare(b.Began) })
	return endings
}

// judgeEndState fails a scenario that has passed but ends wrongly, while its namespace and its
// evidence can still be kept. The caller holds sc.work, and has yet to disarm the faults.
func (s *Server) judgeEndState(sc *scenario, end End) End {
	s.mu.Lock()
	t := sc.run.trial
	s.mu.Unlock()
	if t == nil || !t.Faults.Trace && t.Faults.CrashAt == nil || end.Outcome != Passed || sc.record.Outcome != "" {
		return end
	}
	ending := s.awaitEndState(sc, t.Trial)
	s.mu.Lock()
	t.endings[sc.record.Namespace] = ending
	s.mu.Unlock()

	var wrong []string
	if ending.Unread != "" {
		wrong = append(wrong, "the end state cannot be read: "+ending.Unread)
	}
	if ending.Unsettled != "" && t.Baseline != nil {
		wrong = append(wrong, ending.Unsettled)
	}
	for _, d := range ending.Differences {
		wrong = append(wrong, "the end state differs: "+d.String())
	}
	if len(wrong) > 0 {
		end.Outcome, end.Output = Failed, end.Output+strings.Join(wrong, "\n")+"\n"
	}
	return end
}

// awaitEndState takes the first state that matches the baseline or, with none, the one before it.
func (s *Server) awaitEndState(sc *scenario, t Trial) (ending Ending) {
	// The library waits two minutes for the answer to an End.
	ctx, cancel := context.WithTimeout(s.life, stepTimeout)
	defer cancel()
	namespace, limit := sc.record.Namespace, settleLimit
	if t.Restless {
		limit = looks * lookGap
	}
	for look := 1; ; look++ {
		began := time.Now()
		settling, stop := context.WithTimeout(ctx, limit)
		unsettled := s.Tap.Settle(settling, namespace, nil)
		stop()
		state, err := s.Cluster.endState(ctx, namespace, sc.secrets)
		// A crash that has come since the operator settled calls for another look, which is not counted.
		if back, broken := s.awaitBack(ctx, sc, began); back.WasDown && broken == nil && ctx.Err() == nil {
			look--
			continue
		}
		previous := ending.State
		if ending = (Ending{}); unsettled != nil && !t.Restless {
			ending.Unsettled = sc.secrets.text(fmt.Sprintf("%s after the scenario's end, %v", limit, unsettled))
		}
		expected := false
		if err != nil {
			ending.Unread = err.Error()
		} else if t.Baseline != nil {
			ending.Differences = t.Baseline.Compare(state)
			expected = len(ending.Differences) == 0 && (s.reached(sc) || look > 1)
		} else {
			ending.State, expected = state, reflect.DeepEqual(state, previous)
		}
		if expected || unsettled != nil && err == nil || look == looks || sleep.For(ctx, lookGap) != nil {
			return ending
		}
	}
}

func (s *Server) reached(sc *scenario) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sc.faults.reached
}
