package fault

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// sweptTest is what two clean runs have shown of the scenario, of one of its specs, or of a subtest that has its own namespace.
type sweptTest struct {
	// Test is as in a Record, and Name is for people and replay commands.
	Test  string          `json:"test"`
	Name  string          `json:"name"`
	Steps []step          `json:"steps"`
	Clean [2]api.EndState `json:"clean"`
	// Checkpoints are the states before the test's first delete, if both runs have one.
	Checkpoints *[2]api.EndState `json:"checkpoints,omitempty"`
	// Restless is why the operator stays busy even without a fault, if it does. Quiet is as in an Ending.
	Restless string        `json:"restless,omitempty"`
	Quiet    time.Duration `json:"quiet,omitempty"`
	Slowest  time.Duration `json:"slowest"`
	// Errors and Sampled have those of either run, as in an Ending.
	Sampled []string `json:"sampled,omitempty"`
	Errors  []string `json:"errors,omitempty"`
	// Apart is set if each run has namespaces of its own, so that several can run at once. Workers is as in an Ending.
	Apart   bool `json:"apart,omitempty"`
	Workers int  `json:"workers"`
}

// step is a write of either clean run.
type step struct {
	api.Step
	// Next is the write that followed it in every clean run that made it, if that was the same one. Step.Direct is
	// replaced by SameAsNext, which is set if a clean run has shown that the operator does nothing between the two.
	Next       api.Point `json:"next,omitzero"`
	SameAsNext bool      `json:"sameAsNext,omitempty"`
	// Gap is the time until the following write in seconds, or 0 for the last.
	Gap float64 `json:"gap,omitempty"`
}

// learn runs the scenario twice without a fault, to record the operator's writes and the end state.
func (s *sweeper) learn(ctx context.Context) (tests []*sweptTest, err error) {
	var runs [2][]api.Ending
	for run := range runs {
		s.progress(Progress{Note: fmt.Sprintf("clean run %d of 2, to learn the operator's writes and the end state", run+1)})
		attempt, err := s.trials.TryOne(ctx, scenario.Trial{Trial: api.Trial{Faults: api.RunFaults{Trace: true}}})
		if err != nil {
			return nil, err
		}
		s.report.CleanFailure = failureOf(attempt)
		if s.report.CleanFailure != nil {
			return nil, fmt.Errorf("%s fails with no %s at all (clean run %d of 2), so a %[2]s would prove nothing; make it pass first",
				s.Scenario.Name, s.report.Noun(), run+1)
		} else if attempt.Result.AllCasesSkipped() {
			return nil, fmt.Errorf("%s was skipped, so there is nothing to sweep; `%s` says why", s.Scenario.Name, testCommand(s.Scenario.Name))
		}
		runs[run] = slices.DeleteFunc(attempt.Endings, func(e api.Ending) bool { return e.Outcome != api.Passed })
	}
	for _, first := range runs[0] {
		name := s.Scenario.Name + strings.TrimPrefix(first.Test, s.Scenario.Test)
		if first.Within != "" && first.Test != s.Scenario.Test {
			name = first.Scenario
		} else if first.Test == s.Scenario.Test && len(s.Scenario.Only) == 1 {
			// A replay must not run the subtests that the sweep left out.
			name += "/" + s.Scenario.Only[0]
		}
		i := slices.IndexFunc(runs[1], func(e api.Ending) bool { return e.Test == first.Test })
		if i < 0 {
			return nil, fmt.Errorf("%s ran in only one of two clean runs; a sweep needs the same subtests each time", name)
		}
		tests = append(tests, learnFrom(name, first, runs[1][i]))
	}
	return tests, nil
}

func learnFrom(name string, first, second api.Ending) *sweptTest {
	t := &sweptTest{Test: first.Test, Name: name, Clean: [2]api.EndState{first.State, second.State}, Workers: min(first.Workers, second.Workers)}
	if first.Checkpoint != nil && second.Checkpoint != nil {
		t.Checkpoints = &[2]api.EndState{first.Checkpoint, second.Checkpoint}
	}
	t.Apart = !slices.ContainsFunc(first.AllNamespaces(), func(name string) bool { return slices.Contains(second.AllNamespaces(), name) })
	for _, e := range []api.Ending{first, second} {
		t.Apart, t.Quiet, t.Slowest = t.Apart && !e.Alone, max(t.Quiet, e.Quiet), max(t.Slowest, duration(e.Seconds))
		t.Errors, t.Sampled = append(t.Errors, e.Errors...), append(t.Sampled, e.Sampled...)
		if e.Unsettled != "" {
			t.Restless = e.Unsettled
		}
		for i := range e.Steps {
			t.addStep(stepOf(e, i))
		}
	}
	return t
}

// stepOf returns a run's ith step, without the names of the run's namespaces.
func stepOf(e api.Ending, i int) step {
	s := step{Step: e.Steps[i]}
	s.Direct = false
	for _, name := range e.AllNamespaces() {
		if !slices.Contains(e.Foreign, name) {
			s.Text = strings.ReplaceAll(strings.ReplaceAll(s.Text, name+"/", ""), name, "NAMESPACE")
		}
	}
	if i+1 < len(e.Steps) {
		next := e.Steps[i+1]
		s.Next, s.SameAsNext, s.Gap = next.Point, next.Direct, next.Seconds-s.Seconds
	}
	return s
}

// addStep adds a write, or combines it with the same one of the other run. One run is enough to show that nothing lies between
// two writes, because a probe or a scrape of the metrics can hide that in the other.
func (t *sweptTest) addStep(s step) {
	i := t.stepAt(s.Point)
	if i < 0 {
		t.Steps = append(t.Steps, s)
		return
	}
	known := &t.Steps[i]
	known.Conditional, known.Watched = known.Conditional || s.Conditional, known.Watched || s.Watched
	known.SameAsNext = known.SameAsNext || s.SameAsNext
	if known.Next != s.Next {
		known.Next, known.SameAsNext = api.Point{}, false
	}
}

// namespaceWord matches what stands for a namespace in a point's name.
var namespaceWord = regexp.MustCompile(`NAMESPACE(\d*)`)

// tidiesUp reports whether the operator has written objects, and no state that is compared has any of them.
func (t *sweptTest) tidiesUp() bool {
	for _, s := range t.Steps {
		name := strings.ReplaceAll(namespaceWord.ReplaceAllString(s.Point.Name, "<namespace$1>"), "*", "<random>")
		for id := range t.Clean[0] {
			if strings.HasSuffix(id, "/"+name) {
				return false
			}
		}
	}
	return len(t.Steps) > 0 && t.Checkpoints == nil
}

// stepAt returns the index of a point's write, or -1.
func (t *sweptTest) stepAt(p api.Point) int {
	p.Fault = ""
	return slices.IndexFunc(t.Steps, func(s step) bool { return s.Point == p })
}
