package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/redact"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// goldenMarker replaces a Secret's value in a golden file.
const goldenMarker = "<redacted>"

// Register adds the protocol's routes.
func (s *Server) Register(mux *http.ServeMux) {
	post := func(path string, handler http.Handler) { mux.Handle("POST "+path, handler) }
	// withLoop is post for a route that needs the loop's cluster or its operator.
	withLoop := func(path string, handler http.Handler) {
		if s.sandboxed() {
			handler = handle(func(http.ResponseWriter, *http.Request, struct{}) error { return errNoCluster })
		}
		post(path, handler)
	}

	post(api.PathRuns, handle(s.serveRun))
	const run = api.PathRuns + "/{id}"
	post(run+api.PathTrial, forRun(s.registry, s.startTrial))
	post(run+api.PathEndings, forRun(s.registry, s.trialEndings))
	withLoop(run+api.PathSubject, forRun(s.registry, s.subject))
	post(run+api.PathConclusion, forRun(s.registry, s.conclude))
	withLoop(run+api.PathFinish, forRun(s.registry, s.finish))

	post(api.PathScenarios, handle(s.serveScenario))
	const one = api.PathScenarios + "/{id}"
	post(one+api.PathSettle, handle(s.serveSettle))
	withLoop(api.PathSettleOperator, handle(s.serveSettle))
	post(one+api.PathAttach, handle(s.serveAttach))
	withLoop(one+api.PathUse, forScenario(s.registry, (*scenario).use))
	post(one+api.PathCheckpoint, forScenario(s.registry, func(sc *scenario, _ context.Context, _ struct{}) (bool, error) {
		return checkpoint(sc), nil
	}))
	post(one+api.PathAlone, forScenario(s.registry, (*scenario).becomeAlone))
	post(one+api.PathEvidence, forScenario(s.registry, (*scenario).saveEarlyEvidence))
	withLoop(one+api.PathRestart, forScenario(s.registry, (*scenario).restartOperator))
	withLoop(one+api.PathSwitch, forScenario(s.registry, (*scenario).switchVersion))
	withLoop(one+api.PathArm, forScenario(s.registry, (*scenario).armFault))
	post(one+api.PathFault, forScenario(s.registry, func(sc *scenario, ctx context.Context, q api.FaultQuery) (api.FaultState, error) {
		return sc.faults.query(ctx, q)
	}))
	post(one+api.PathBack, forScenario(s.registry, func(sc *scenario, ctx context.Context, q api.FaultQuery) (api.FaultState, error) {
		return sc.faults.awaitRestart(ctx, q.Since)
	}))
	withLoop(one+api.PathMetrics, forScenario(s.registry, func(_ *scenario, ctx context.Context, _ struct{}) (api.Metrics, error) {
		text, err := s.Tap.Metrics(ctx)
		return api.Metrics{Text: string(text)}, err
	}))
	post(one+api.PathRedact, forScenario(s.registry, func(sc *scenario, ctx context.Context, r api.Redaction) (api.Redacted, error) {
		return s.secrets.Redactor(ctx, sc.usage.compared()).Answer(r, goldenMarker), nil
	}))
	post(one+api.PathEnd, forScenario(s.registry, func(sc *scenario, _ context.Context, end api.End) (api.Record, error) {
		if !slices.Contains([]api.Outcome{api.Passed, api.Failed, api.Skipped, api.Abandoned}, end.Outcome) {
			return api.Record{}, fmt.Errorf("unknown outcome %q; use passed, failed or skipped", end.Outcome)
		}
		return sc.end(end), nil
	}))

	post(api.PathRedactReport, answer(func(req *http.Request, r api.Redaction) (api.Redacted, error) {
		return s.secrets.Redactor(req.Context(), evidence.Scope{Since: r.Since}).Answer(r, redact.Marker), nil
	}))
	withLoop(api.PathTimeline, answer(func(req *http.Request, t api.Timeline) (api.Timeline, error) {
		t.Text = timeline(req.Context(), s.Tap, []string{t.Namespace}, time.Time{})
		return t, nil
	}))
	withLoop(api.PathWhy, answer(func(req *http.Request, q api.WhyQuery) (api.Why, error) {
		return explainer{s}.explain(req.Context(), q)
	}))
	post(api.PathDrain, answer(func(req *http.Request, _ struct{}) (api.Drained, error) {
		if s.sandboxed() {
			return api.Drained{}, nil
		}
		stuck, err := s.cleaner.drain(req.Context())
		return api.Drained{Stuck: stuck}, err
	}))
	post(api.PathBusy, answer(func(*http.Request, struct{}) ([]string, error) { return s.registry.busyNamespaces(), nil }))
}

// serveRun keeps a run open, and the operator's build unchanged, until the client disconnects.
func (s *Server) serveRun(w http.ResponseWriter, req *http.Request, request api.Run) error {
	ctx := req.Context()
	request.Keep = cmp.Or(request.Keep, api.KeepFailed)
	if !slices.Contains(api.Policies, request.Keep) {
		return fmt.Errorf("unknown value %q for what to keep; use failed, all or none", request.Keep)
	}
	release, err := s.Loop.Hold(ctx, Hold{Run: true, Variant: request.Build})
	if err != nil {
		return err
	}
	defer release()
	s.secrets.Follow(s.Loop.State().Namespaces...)
	s.registry.streamRun(ctx, request, crashMark(ctx, s.Loop), func(update api.RunUpdate) {
		if update.ID != "" {
			update.CertManager, update.Build = s.Loop.State().CertManager, s.Loop.State().Variant
		}
		send(w, update)
	})
	return nil
}

// serveScenario begins a scenario, and keeps its hold until it ends or the test disconnects.
func (s *Server) serveScenario(w http.ResponseWriter, req *http.Request, request api.Begin) error {
	ctx := req.Context()
	if request.Test == "" {
		return errors.New("a scenario needs the name of its test")
	}
	var outer *scenario
	if request.Within != "" {
		outer = s.registry.runningSetup(request.Within)
		if outer == nil || request.Setup {
			return fmt.Errorf("%s cannot begin within %q: that must be a running set-up, and this a test", request.Test, request.Within)
		}
		request.Run, request.Dir = cmp.Or(request.Run, outer.request.Run), cmp.Or(request.Dir, outer.request.Dir)
		request.Profile = cmp.Or(request.Profile, outer.request.Profile)
	}
	id, number, _ := request.SplitRun()
	r, leave, err := s.registry.join(id)
	if err != nil {
		return err
	}
	defer leave()
	if outer != nil {
		s.yieldSetups(r, request)
	}
	trial, hold := r.trials.get(number), s.Loop.Hold
	if trial == nil && number > 0 {
		return errRunEnded
	} else if trial != nil && trial.group != nil {
		hold = trial.group.hold
	}
	t := newTurn(ctx, hold, r)
	defer t.end()
	// A trial's faults affect the whole operator.
	alone := request.Alone || trial != nil && !request.Setup
	if err := t.take(Hold{Alone: alone, Profile: request.Profile, ByHand: request.Run == ""}); err != nil {
		return err
	}
	connected, disconnect := context.WithCancel(s.life)
	defer disconnect()
	sc, err := s.beginScenario(connected, r, t, outer, request)
	if err != nil {
		return err
	}
	// If the stream closes with no outcome, the scenario is abandoned.
	defer sc.end(api.End{Outcome: api.Abandoned})
	if sc.underTrial() {
		if err := sc.faults.install(ctx, sc.injector.hooks()); err != nil {
			return err
		} else if trial.Faults.At != nil {
			go s.suspect(sc)
		}
	}
	s.registry.streamScenario(ctx, sc, func(update api.Update) { send(w, update) })
	return nil
}

// serveAttach streams the updates of a scenario to a client that did not begin it.
func (s *Server) serveAttach(w http.ResponseWriter, req *http.Request, _ struct{}) error {
	sc := s.registry.innermost(req.PathValue("id"))
	if sc == nil {
		return unknownScenario(req)
	}
	s.registry.streamScenario(req.Context(), sc, func(update api.Update) { send(w, update) })
	return nil
}

// serveSettle streams what the operator is still doing, until it has settled. It takes no hold, so a scenario may ask.
func (s *Server) serveSettle(w http.ResponseWriter, req *http.Request, request api.SettleRequest) error {
	settling := tap.Settling{Quiet: request.Quiet, Once: request.Once, Waiting: func(why string) { send(w, api.Settling{Waiting: why}) }}
	settle := s.Tap.Settle
	if sc := s.registry.innermost(req.PathValue("id")); sc == nil && s.sandboxed() {
		return unknownScenario(req)
	} else if s.sandboxed() {
		settling.Since = sc.usage.since
		settle = func(ctx context.Context, settling tap.Settling) error {
			return sc.sandbox.Settle(ctx, settling, request.MetricsSocket)
		}
	} else if sc != nil {
		sc.settles.Store(true)
		scope := sc.usage.observed()
		settling.Namespaces, settling.Since = scope.Namespaces, scope.Since
	} else if name := cmp.Or(req.PathValue("id"), request.Namespace); name != "" {
		settling.Namespaces = []string{name}
	}
	err := settle(req.Context(), settling)
	if err != nil && req.Context().Err() == nil {
		send(w, api.Settling{Impossible: err.Error(), Untapped: errors.Is(err, tap.ErrOff), Disabled: errors.Is(err, tap.ErrDisabled)})
	} else if err == nil {
		send(w, api.Settling{Settled: true})
	}
	return nil
}
