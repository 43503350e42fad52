package scenario

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/namespace"
)

// fakeSuite passes each scenario once it has run. Those whose names are in upper case are concurrent.
type fakeSuite struct {
	turn  string
	limit int
	run   func(Scenario)
}

func (*fakeSuite) prepare(context.Context, *run, []Scenario, time.Time) error { return nil }

func (u *fakeSuite) plan(_ *run, chosen []Scenario) plan {
	p := oneEach("", u.turn, chosen, func(s Scenario) bool { return s.Name == strings.ToUpper(s.Name) })
	p.limit = u.limit
	return p
}

func (u *fakeSuite) execute(_ context.Context, j *job) {
	u.run(j.scenarios[0])
	j.run.finish(resultOf(j.scenarios[0], j.iteration, Passed, ""))
}

// add gives a run a scenario for each letter. They are of the kind that needs no cluster.
func (u *fakeSuite) add(r *run, source *config.Scenarios, letters string) {
	for _, letter := range strings.Split(letters, "") {
		r.Scenarios = append(r.Scenarios, Scenario{ID: letter, Name: letter, Kind: Envtest, source: source, suite: u})
	}
}

func newFakeRun(t *testing.T, parallel int) *run {
	r := &run{Options: Options{Project: &config.Project{Dir: t.TempDir()}, Env: os.Environ(), Parallel: parallel}, cluster: &namespace.Cluster{}}
	r.events = newEventQueue(func(Event) {})
	t.Cleanup(r.events.close)
	return r
}

func TestSuitesTakeTurns(t *testing.T) {
	// Each scenario takes a second. The wanted text has those that begin in each second.
	for parallel, want := range map[int]string{8: "bgh ACD E f", 1: "b A C D E f g h"} {
		synctest.Test(t, func(t *testing.T) {
			r, began, source := newFakeRun(t, parallel), time.Now(), &config.Scenarios{}
			seconds := map[int][]string{}
			work := func(s Scenario) {
				r.mu.Lock()
				now := int(time.Since(began).Seconds())
				seconds[now] = append(seconds[now], s.Name)
				r.mu.Unlock()
				time.Sleep(time.Second + time.Duration(s.Name[0]))
			}
			(&fakeSuite{"shared", 3, work}).add(r, source, "AbCDE")
			(&fakeSuite{"shared", 0, work}).add(r, source, "f")
			(&fakeSuite{"", 0, work}).add(r, source, "g")
			(&fakeSuite{"", 0, work}).add(r, source, "h")
			newSchedule(t.Context(), r, time.Time{}).iterate(t.Context(), r.Scenarios, 1, true)
			var got []string
			for second := range len(seconds) {
				got = append(got, strings.Join(slices.Sorted(slices.Values(seconds[second])), ""))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("with %d slots the order is %q; want %q", parallel, got, want)
			}
		})
	}
}

func TestPlainTestsTakeTurnsAsUnderGoTest(t *testing.T) {
	const tests = "package p\nimport \"testing\"\nfunc TestA(t *testing.T) { t.Parallel() }\nfunc TestB(*testing.T) {}\n"
	for _, c := range []struct {
		main          string
		parallelGiven bool
		want          string
	}{
		{"", false, "a"}, {"", true, "a b"}, {"func TestMain(m *testing.M) { m.Run() }", false, ""},
	} {
		all, err := find(t, projectIn(module(t, "p_test.go", tests+c.main), config.Scenarios{Go: "."}))
		must(t, err)
		if p := all[0].suite.plan(&run{parallelGiven: c.parallelGiven}, all); namesOf(slices.Concat(p.concurrent...)) != c.want || len(p.serial)+len(p.concurrent) != 2 {
			t.Errorf("%+v has the concurrent tests %q", c, namesOf(slices.Concat(p.concurrent...)))
		}
	}
}

func TestSetupAndTeardownRunOnce(t *testing.T) {
	for _, c := range []struct{ name, setupEnds, interruptAt, want, results, problem string }{
		{name: "two iterations", want: "setup a b a b teardown", results: "passed passed passed passed"},
		{name: "a failed setup", setupEnds: "echo no tool; exit 3", want: "setup teardown", results: "not-run not-run not-run not-run",
			problem: "the setup of ./suite ended with exit status 3\nno tool"},
		{name: "an interrupt", interruptAt: "a", want: "setup a teardown", results: "passed not-run not-run not-run"},
	} {
		r := newFakeRun(t, 1)
		ctx, interrupt := context.WithCancel(t.Context())
		log := filepath.Join(r.Project.Dir, "log")
		source := &config.Scenarios{Envtest: "./suite", Env: map[string]string{"UP": "setup"},
			Setup: []string{"sh", "-c", "echo $UP >>log; " + c.setupEnds}, Teardown: []string{"sh", "-c", "echo teardown >>log"}}
		work := func(s Scenario) {
			text, _ := os.ReadFile(log)
			if err := os.WriteFile(log, append(text, s.Name+"\n"...), 0o600); err != nil || s.Name == c.interruptAt {
				interrupt()
			}
		}
		(&fakeSuite{run: work}).add(r, source, "a")
		(&fakeSuite{run: work}).add(r, source, "b")
		sc := newSchedule(ctx, r, time.Time{})
		sc.iterate(ctx, r.Scenarios, 1, false)
		sc.iterate(ctx, r.Scenarios, 2, true)
		interrupt()
		text, err := os.ReadFile(log)
		must(t, err)
		var results []string
		for _, result := range r.results {
			results = append(results, string(result.Status))
		}
		if got := strings.Join(strings.Fields(string(text)), " "); got != c.want || strings.Join(results, " ") != c.results || strings.Join(r.problems, "") != c.problem {
			t.Errorf("%s: it ran %q, with the results %q and the problems %q", c.name, got, results, r.problems)
		}
	}
}
