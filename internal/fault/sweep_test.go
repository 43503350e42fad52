package fault

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

const password = "hunter2"

func newSweep(t *testing.T, kinds ...api.SweepKind) Sweep {
	store := Store{Path: filepath.Join(t.TempDir(), "sweeps", "it.json"), Redactor: func(r api.Redaction) (api.Redacted, error) {
		for _, list := range [][]string{r.Texts, r.Names} {
			for i := range list {
				list[i] = strings.ReplaceAll(list[i], password, "[redacted]")
			}
		}
		return api.Redacted{Texts: r.Texts, Names: r.Names}, nil
	}}
	return Sweep{Scenario: scenario.Scenario{Name: "it's", Test: "it's"}, Kinds: kinds, Store: store}
}

// trialsOf returns Trials that take each outcome from a function. That sees the size of a trial's group.
func trialsOf(outcome func(scenario.Trial) scenario.Attempt) scenario.Trials {
	return scenario.Trials{
		Digest: func(context.Context) (string, error) { return "unchanged", nil },
		Try: func(_ context.Context, trials ...scenario.Trial) (attempts []scenario.Attempt, _ error) {
			for _, trial := range trials {
				trial.Group.Size = len(trials)
				attempts = append(attempts, outcome(trial))
			}
			return attempts, nil
		},
	}
}

func attempt(status scenario.Status, e api.Ending) scenario.Attempt {
	e.Test = "it's"
	if e.Outcome == "" {
		e.Outcome = api.Outcome(status)
	}
	e.Namespace = "ns-x7k2"
	return scenario.Attempt{Result: scenario.Result{Test: e.Test, Status: status}, Endings: []api.Ending{e}}
}

func quiet(Progress) {}

func TestSweepVerdicts(t *testing.T) {
	step := api.Step{Point: api.Point{Verb: "create", Resource: "secrets", Name: "key", Nth: 1}, Text: "create secrets ns-x7k2/key"}
	reached, failed := api.Record{Reached: true}, api.Record{Reached: true, Outcome: api.Failed}
	survived, missed := attempt(scenario.Passed, api.Ending{Record: reached}), attempt(scenario.Passed, api.Ending{})
	crashed := func(reached bool) api.Record {
		return api.Record{Reached: reached, Outcome: api.Failed, Unmet: []string{"the operator crashed"}}
	}
	unanswered := func(r api.Record) scenario.Attempt {
		a := attempt(scenario.Failed, api.Ending{Record: r})
		a.Result.Output = `Error from server (InternalError): failed calling webhook "v.example.com": connection refused`
		return a
	}
	stopped := func(seconds float64, last api.Point, at float64) scenario.Attempt {
		return attempt(scenario.Failed, api.Ending{Record: api.Record{Reached: true, Seconds: seconds}, Timed: []api.Step{{Point: last, Seconds: at}}})
	}
	for _, c := range []struct {
		name string
		// after holds the attempts at the point after the write; the one before it is survived.
		after    []scenario.Attempt
		want     Verdict
		cutShort float64
	}{
		{"survived", []scenario.Attempt{survived}, Survived, 0},
		{"reached late", []scenario.Attempt{missed, missed, survived}, Survived, 0},
		{"never reached", []scenario.Attempt{missed, missed, missed}, NotReached, 0},
		{"failed with no crash", []scenario.Attempt{attempt(scenario.Failed, api.Ending{})}, NotReached, 0},
		{"failed", []scenario.Attempt{attempt(scenario.Failed, api.Ending{Record: reached})}, Failed, 0},
		{"the webhook was down once", []scenario.Attempt{unanswered(reached), survived}, Survived, 0},
		{"the webhook was down every time", slices.Repeat([]scenario.Attempt{unanswered(reached)}, triesPerPoint), NotReached, 0},
		{"the operator never came back",
			[]scenario.Attempt{unanswered(api.Record{Reached: true, Unmet: []string{"the operator did not come back"}})}, Failed, 0},
		{"an unplanned crash and a different end state",
			[]scenario.Attempt{attempt(scenario.Passed, api.Ending{Record: crashed(true), Differences: make([]api.Difference, 1)})}, Failed, 0},
		{"an unplanned crash before the point is not retried", []scenario.Attempt{attempt(scenario.Passed, api.Ending{Record: crashed(false)})}, NotReached, 0},
		{"skipped", []scenario.Attempt{attempt(scenario.Skipped, api.Ending{Record: reached})}, Failed, 0},
		{"stuck", []scenario.Attempt{attempt(scenario.Failed, api.Ending{Record: api.Record{Reached: true, Seconds: 27}})}, Failed, 26},
		{"stuck since its last write", []scenario.Attempt{stopped(27, step.Point, 5)}, Failed, 26},
		{"stuck in writes of its own", []scenario.Attempt{stopped(27, api.Point{Verb: "update", Nth: 90}, 26)}, Failed, 26},
		{"slow", []scenario.Attempt{stopped(27, step.Point, 25), survived}, Survived, 0},
		{"too slow twice", []scenario.Attempt{stopped(27, step.Point, 25), stopped(53, step.Point, 50)}, Failed, 52},
		{"unread", []scenario.Attempt{attempt(scenario.Passed, api.Ending{Record: failed, Unread: "refused"})}, Failed, 0},
		{"differs", []scenario.Attempt{attempt(scenario.Passed, api.Ending{Record: failed, Differences: make([]api.Difference, 1)})}, Differs, 0},
		{"unsettled", []scenario.Attempt{attempt(scenario.Passed, api.Ending{Record: failed, Unsettled: "busy"})}, Unsettled, 0},
	} {
		queue := c.after
		sweep := newSweep(t, api.SweepCrash)
		sweep.Ignore = []string{"Secret/* data"}
		report, err := sweep.Run(t.Context(), trialsOf(func(trial scenario.Trial) (next scenario.Attempt) {
			if trial.Faults.Trace {
				return attempt(scenario.Passed, api.Ending{Record: api.Record{Steps: []api.Step{step}, Seconds: 2}})
			} else if trial.Faults.At.Fault == api.CrashBefore {
				return survived
			}
			next, queue = queue[0], queue[1:]
			return next
		}), quiet)
		if err != nil || len(queue) > 0 || len(report.Points) != 2 || report.OK != (c.want == Survived) {
			t.Fatalf("%s: %d attempts are left, with %+v and %v", c.name, len(queue), report, err)
		}
		const replay = `devloop test --crash-at after:create:secrets:key:1 --ignore 'Secret/* data' 'it'\''s'`
		if got := report.Points[1]; got.Verdict != c.want || got.CutShort != c.cutShort || got.Write != "create secrets key" || got.Replay != replay {
			t.Errorf("%s: the result is %+v", c.name, got)
		}
	}
}

func TestSweepFailsWithoutAUsableCleanRun(t *testing.T) {
	for status, want := range map[scenario.Status]string{
		scenario.Passed: "no write", scenario.Skipped: "was skipped", scenario.Failed: "fails with no crash",
	} {
		trials := trialsOf(func(scenario.Trial) scenario.Attempt { return attempt(status, api.Ending{}) })
		report, err := newSweep(t, api.SweepCrash).Run(t.Context(), trials, quiet)
		if err == nil || report.OK || !strings.Contains(report.Problem, want) {
			t.Errorf("clean runs that are %s give %+v", status, report)
		}
	}
}

func TestSweepOfOneSubtest(t *testing.T) {
	step := api.Step{Point: api.Point{Verb: "create", Resource: "secrets", Name: "NAMESPACE2/key-*", Nth: 1}}
	for left, notes := range map[string]int{"Secret/<namespace2>/key-<random>": 0, "PersistentVolumeClaim/data-0": 1} {
		sweep := newSweep(t, api.SweepCrash)
		sweep.Scenario.Only = []string{"size=3"}
		report, err := sweep.Run(t.Context(), trialsOf(func(scenario.Trial) scenario.Attempt {
			return attempt(scenario.Passed, api.Ending{Record: api.Record{Steps: []api.Step{step}, Reached: true}, State: api.EndState{left: {}}})
		}), quiet)
		if err != nil || len(report.Points) == 0 || !strings.HasSuffix(report.Points[0].Replay, "/size=3'") || len(report.Notes) != notes {
			t.Errorf("with only %s left, the report is %+v, with %v", left, report, err)
		}
	}
}

// model is an operator that updates a status, and later creates a Secret straight after a ConfigMap.
type model struct {
	// clean is the ending of a clean run, without its steps and its namespace.
	clean api.Ending
	// outcome, if set, gives the ending at a point and whether the run fails.
	outcome func(point string, beside bool) (e api.Ending, fails bool)
	// tried has each trial as its point, or "clean", and the size of its group.
	tried []string
}

func (m *model) sweep(t *testing.T, s Sweep) SweepReport {
	t.Helper()
	m.tried = nil
	report, _ := s.Run(t.Context(), m.trials(), quiet)
	return report
}

func (m *model) trials() scenario.Trials {
	return trialsOf(func(trial scenario.Trial) scenario.Attempt {
		if trial.Faults.Trace {
			m.tried = append(m.tried, "clean")
			e := m.clean
			e.State = api.EndState{"ConfigMap/c-<random>": {}}
			e.Namespaces = append([]string{fmt.Sprint("ns-", len(m.tried))}, e.Foreign...)
			e.Steps = []api.Step{
				{Point: api.Point{Verb: "update", Resource: "w", Subresource: "status", Nth: 2}, Conditional: true, Watched: true, Text: password},
				{Point: api.Point{Verb: "create", Resource: "configmaps", Name: "c-*", Nth: 1}, Seconds: 10, Watched: true},
				{Point: api.Point{Verb: "create", Resource: "secrets", Nth: 1}, Seconds: 10.1, Direct: len(m.tried) == 2},
			}
			return attempt(scenario.Passed, e)
		}
		m.tried = append(m.tried, fmt.Sprint(trial.Faults.At, "/", trial.Group.Size))
		e, fails := api.Ending{Record: api.Record{Reached: true}}, false
		if m.outcome != nil {
			e, fails = m.outcome(trial.Faults.At.String(), trial.Group.Size > 1)
		}
		if !fails {
			return attempt(scenario.Passed, e)
		}
		failed := attempt(scenario.Failed, e)
		failed.Result.Output = "the password is " + password
		return failed
	})
}

// failingAt returns an outcome for an operator that fails at the points with a prefix.
func failingAt(prefix string) func(string, bool) (api.Ending, bool) {
	return func(point string, _ bool) (api.Ending, bool) {
		return api.Ending{Record: api.Record{Reached: true}}, strings.HasPrefix(point, prefix)
	}
}

func pointsOf(results []PointResult) (points []string) {
	for _, r := range results {
		points = append(points, r.Point)
	}
	return points
}

func same(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("%s:\n got %s\nwant %s", what, strings.Join(got, " "), strings.Join(strings.Fields(want), " "))
	}
}

func TestAPlanHasOnlyWhatAnAPIServerCanDo(t *testing.T) {
	m := &model{}
	report := m.sweep(t, newSweep(t, api.SweepKinds...))
	same(t, "the points", pointsOf(report.Points), `before:update:w/status::2 after:update:w/status::2 conflict:update:w/status::2
		refused:update:w/status::2 lost:update:w/status::2 stale:update:w/status::2
		before:create:configmaps:c-+:1 refused:create:configmaps:c-+:1 lost:create:configmaps:c-+:1 stale:create:configmaps:c-+:1
		before:create:secrets::1 after:create:secrets::1 refused:create:secrets::1 lost:create:secrets::1`)
	if got := report.Points[10]; !report.OK || got.Same != "after:create:configmaps:c-+:1" {
		t.Errorf("the crash between two writes is %+v", got)
	}
	same(t, "the first to be tried", m.tried[:5], "clean clean lost:create:configmaps:c-+:1/1 stale:create:configmaps:c-+:1/1 before:create:secrets::1/1")
}

func TestPointsAndShardsChoosePoints(t *testing.T) {
	m, s := &model{}, newSweep(t, api.SweepKinds...)
	all := slices.Sorted(slices.Values(pointsOf(m.sweep(t, s).Points)))
	var shared []string
	for index := 1; index <= 3; index++ {
		s.Shard = scenario.Shard{Index: index, Count: 3}
		part := pointsOf(m.sweep(t, s).Points)
		if len(part) == len(all) {
			t.Errorf("shard %d has every point", index)
		}
		shared = append(shared, part...)
	}
	same(t, "the shards together", slices.Sorted(slices.Values(shared)), strings.Join(all, " "))

	s.Shard, s.Only = scenario.Shard{}, []string{"after:*configmaps", "conflict"}
	same(t, "the chosen points", pointsOf(m.sweep(t, s).Points), "conflict:update:w/status::2 after:create:configmaps:c-+:1")
	s.Only = []string{"conflict", "pods"}
	if report := m.sweep(t, s); report.OK || len(m.tried) > 0 || !strings.Contains(report.Problem, `"pods" matches none of the points`) {
		t.Errorf("a glob that matches nothing gives %+v", report)
	}
}

func TestGroups(t *testing.T) {
	for name, c := range map[string]struct {
		kind  api.SweepKind
		clean api.Ending
		want  string
	}{
		"errors need no workers":         {api.SweepError, api.Ending{Workers: 1}, "4 4 4 4 3 3 3"},
		"crashes need a worker for each": {api.SweepCrash, api.Ending{Workers: 2}, "2 2 2 2 1"},
		"a scenario that runs alone":     {api.SweepError, api.Ending{Alone: true}, "1 1 1 1 1 1 1"},
		"a stale cache is never shared":  {api.SweepStale, api.Ending{}, "1 1"},
		"a namespace that all runs use":  {api.SweepError, api.Ending{Record: api.Record{Foreign: []string{"default"}}}, "1 1 1 1 1 1 1"},
	} {
		m, s := &model{clean: c.clean}, newSweep(t, c.kind)
		s.Scenario.Kind = scenario.Library
		m.sweep(t, s)
		var sizes []string
		for _, trial := range m.tried[2:] {
			sizes = append(sizes, trial[len(trial)-1:])
		}
		same(t, name, sizes, c.want)
	}
}

func TestOnlyAFailureAloneIsAFinding(t *testing.T) {
	const faulty, crowded = "lost:create:configmaps:c-+:1", "refused:create:secrets::1"
	m, s := &model{outcome: func(point string, beside bool) (api.Ending, bool) {
		return api.Ending{Record: api.Record{Reached: true}}, point == faulty || point == crowded && beside
	}}, newSweep(t, api.SweepError)
	s.Width = 4
	report := m.sweep(t, s)
	if report.Findings != 1 || report.Survived != 6 || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], crowded) {
		t.Errorf("the report is %+v", report)
	}
	if !slices.Contains(m.tried, faulty+"/1") || slices.ContainsFunc(m.tried[6:], func(trial string) bool { return trial[len(trial)-1] > '2' }) {
		t.Errorf("want the failures tried alone, and smaller groups afterwards: %v", m.tried)
	}
}

func TestRunsThatSlowEachOtherDownAreNoFailure(t *testing.T) {
	m, s := &model{}, newSweep(t, api.SweepError)
	m.outcome = func(string, bool) (api.Ending, bool) {
		late := []api.Step{{Point: api.Point{Verb: "create", Resource: "secrets", Nth: 1}, Seconds: 29}}
		crowded := strings.HasSuffix(m.tried[len(m.tried)-1], "/4")
		return api.Ending{Record: api.Record{Reached: true, Seconds: 30}, Timed: late}, crowded
	}
	s.Width = 4
	if report := m.sweep(t, s); !report.OK || len(report.Notes) > 0 || len(m.tried) != 2+4+7 {
		t.Errorf("after %v the report is %+v", m.tried, report)
	}
}

func TestARaceThatFailsOnlySomeRunsIsAFinding(t *testing.T) {
	runs := 0
	m, s := &model{outcome: func(point string, _ bool) (api.Ending, bool) {
		racy := point == "lost:create:secrets::1"
		if racy {
			runs++
		}
		return api.Ending{Record: api.Record{Reached: true}}, racy && runs%2 == 1
	}}, newSweep(t, api.SweepError)
	s.Width = 4
	if report := m.sweep(t, s); report.Findings != 1 || runs != 3 {
		t.Errorf("after %d runs the report is %+v", runs, report)
	}
}

func TestASecretInANameIsNotStored(t *testing.T) {
	m, s := &model{clean: api.Ending{State: api.EndState{"ConfigMap/" + password: {}}}}, newSweep(t, api.SweepCrash)
	report := m.sweep(t, s)
	if stored, _ := os.ReadFile(s.Store.Path); !report.OK || strings.Contains(string(stored), password) {
		t.Errorf("the report is %+v, and the store has %s", report, stored)
	}
}

func TestPointsThatAreNotReached(t *testing.T) {
	updates := slices.Repeat([]api.Step{{Point: api.Point{Verb: "update", Resource: "w", Subresource: "status"}}}, 2)
	m, s := &model{clean: api.Ending{Workers: 8}, outcome: func(point string, beside bool) (api.Ending, bool) {
		switch point {
		case "before:update:w/status::2":
			return api.Ending{Timed: updates[:1]}, false
		// The first of these writes was made with no fault, and the second never was.
		case "after:update:w/status::2", "before:create:secrets::1":
			return api.Ending{Timed: updates}, false
		case "conflict:update:w/status::2":
			return api.Ending{Impossible: "a webhook denies it"}, false
		}
		overtaken := beside && point == "after:create:secrets::1"
		return api.Ending{Record: api.Record{Reached: !overtaken}, Overtaken: overtaken}, false
	}}, newSweep(t, api.SweepCrash, api.SweepError)
	s.Width = 8
	report := m.sweep(t, s)
	same(t, "the skipped points", slices.Sorted(slices.Values(pointsOf(report.Skipped))), "before:update:w/status::2 conflict:update:w/status::2")
	if report.OK || report.Planned != 11 || report.Survived != 9 || report.NotReached != 2 || !slices.Contains(pointsOf(report.Points), "after:create:configmaps:c-+:1") {
		t.Errorf("the report is %+v", report)
	}
}

func TestLaterSweepsBuildOnEarlierOnes(t *testing.T) {
	m, s := &model{outcome: failingAt("before:create:configmaps")}, newSweep(t, api.SweepCrash)
	s.FailFast = true
	stopped := m.sweep(t, s)
	same(t, "the trials up to a finding", m.tried, "clean clean before:create:secrets::1/1 before:create:configmaps:c-+:1/1")
	if run := stopped.AsRun(); run.OK || run.Passed != 1 || run.Failed != 1 || fmt.Sprint(run.Problems) != "[3 of 5 points were not tried]" {
		t.Errorf("as a run, the report is %+v", run)
	}
	if stored, err := os.ReadFile(s.Store.Path); err != nil || strings.Contains(string(stored), password) || !strings.Contains(string(stored), "the password is") {
		t.Errorf("want the failure stored without the password (%v): %s", err, stored)
	}

	s.Resume = true
	resumed := m.sweep(t, s)
	same(t, "the resumed trials", m.tried, "after:create:secrets::1/1 before:update:w/status::2/1 after:update:w/status::2/1")
	if !resumed.Reused || resumed.Findings != 1 || resumed.Survived != 4 || !resumed.Points[2].Resumed {
		t.Errorf("the resumed report is %+v", resumed)
	}
	s.FailFast, s.Ignore = false, []string{"data"}
	m.sweep(t, s)
	if len(m.tried) != 5 {
		t.Errorf("verdicts under other flags were taken over: %v", m.tried)
	}

	edited := m.trials()
	edited.Digest = func(context.Context) (string, error) { return "edited", nil }
	m.tried, m.outcome = nil, nil
	if report, err := s.Run(t.Context(), edited, quiet); err != nil || !report.OK || report.Reused {
		t.Errorf("after an edit the report is %+v, with %v", report, err)
	}
	same(t, "the first trials after an edit", m.tried[:3], "clean clean before:create:configmaps:c-+:1/1")

	if err := os.WriteFile(s.Store.Path, []byte(`{"version": 1, "subject": "unchanged", "results": {}, "tests": [null]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if report := m.sweep(t, s); !report.OK || report.Reused {
		t.Errorf("with a damaged store the report is %+v", report)
	}
}
