package timing

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/git"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

var scaleUp = Series{Kind: Scenario, Scenario: "scale-up", Provider: "kind", Mode: "pod"}

func samples(series Series, r git.Revision, seconds ...float64) (all []Sample) {
	for _, s := range seconds {
		all = append(all, Sample{Time: time.UnixMilli(int64(s * 1000)).UTC(), Series: series, Seconds: s, Revision: r})
	}
	return all
}

func TestCompare(t *testing.T) {
	for name, c := range map[string]struct {
		kind          Kind
		before, after []float64
		want          Verdict
	}{
		"slower":              {Scenario, []float64{10, 10.1, 9.9}, []float64{13}, Slower},
		"faster":              {Named, []float64{10}, []float64{5}, Faster},
		"below the threshold": {Scenario, []float64{10}, []float64{11.9}, Same},
		"scattered":           {Scenario, []float64{6, 10, 14}, []float64{13}, Noisy},
		"tiny":                {Scenario, []float64{0.01}, []float64{0.05}, Noisy},
		"one outlier":         {Scenario, []float64{10}, []float64{10, 60, 10}, Same},
		"one cold build":      {Stage, []float64{3, 3, 3}, []float64{120}, TooFew},
		"slower builds":       {Stage, []float64{3, 3, 3}, []float64{6, 6, 6}, Slower},
		"new":                 {Scenario, nil, []float64{1}, New},
	} {
		series := Series{Kind: c.kind}
		got := Compare(samples(series, git.Revision{}, c.before...), samples(series, git.Revision{}, c.after...), 0.2)
		if len(got) != 1 || got[0].Verdict != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
	onHost := scaleUp
	onHost.Mode = "host"
	same(t, Compare(samples(onHost, git.Revision{}, 1), samples(scaleUp, git.Revision{}, 9), 0.2)[0].Judged(), false)
}

func TestChoiceOfSamples(t *testing.T) {
	clean, edited := samples(scaleUp, git.Revision{Commit: "a"}, 1, 2), samples(scaleUp, git.Revision{Commit: "a", Dirty: true, Edit: "second"}, 4)
	all := append(append(samples(scaleUp, git.Revision{Commit: "a", Dirty: true, Edit: "first"}, 3), clean...), edited...)
	same(t, At(all, git.Revision{Commit: "a"}), clean)
	same(t, At(all, git.Revision{Commit: "a", Dirty: true, Edit: "third"}), edited)
	same(t, Without(clean, clean[:1]), clean[1:])
}

func TestPrometheus(t *testing.T) {
	all := append(samples(scaleUp, git.Revision{Commit: "old"}, 9), samples(scaleUp, git.Revision{Commit: "new", Dirty: true}, 1, 2)...)
	all = append(all, samples(Series{Kind: Named, Scenario: "a", Name: "\"b\"\\\n"}, git.Revision{}, 0.25)...)
	same(t, Prometheus(all), `# HELP devloop_scenario_duration_seconds How long a passed scenario took.
# TYPE devloop_scenario_duration_seconds gauge
devloop_scenario_duration_seconds{scenario="scale-up",provider="kind",mode="pod",revision="new",dirty="true"} 1.5
# HELP devloop_timing_duration_seconds How long a named part of a scenario took.
# TYPE devloop_timing_duration_seconds gauge
devloop_timing_duration_seconds{scenario="a",name="\"b\"\\\n",dirty="false"} 0.25
`)
}

func TestFile(t *testing.T) {
	path, want := Path(t.TempDir()), samples(scaleUp, git.Revision{Commit: "a"}, 1, 2)
	must(t, os.WriteFile(path, append(encode(want[:1]), `{"version":1,"kind":"sce`...), 0o600))
	must(t, Append(path, want[1]))
	got, err := Read(path)
	must(t, err)
	same(t, got, want)

	// Repeats of one revision fill the file, and do not push out the older one.
	repeat := samples(Series{Kind: Named, Name: strings.Repeat("x", maxBytes/100)}, git.Revision{Commit: "b"}, 1)
	for range 101 {
		must(t, Append(path, repeat...))
	}
	got, err = Read(path)
	must(t, err)
	same(t, got[:2], want)
	same(t, len(got), 2+window)

	must(t, os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	if _, err := Read(path); err == nil || !strings.Contains(err.Error(), "upgrade devloop") {
		t.Errorf("a newer format gave %v", err)
	}
}
