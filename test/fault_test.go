package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const plantedFile = "internal/controller/planted.go"

// newPlantedProject is the example with the bugs of testdata/sweep, running on the embedded cluster.
// otherSteps is how long the racy scenario spends before each of its writes.
func newPlantedProject(t *testing.T, otherSteps string) *project {
	p := newAppliance(t)
	p.withoutEngine()
	for fixture, name := range map[string]string{
		"devloop.yaml": config.FileName, "planted.go.txt": plantedFile, "planted_test.go.txt": "test/planted/planted_test.go",
		"member.sh": "test/member.sh",
	} {
		p.install("sweep/"+fixture, name)
	}
	p.write(config.FileName, p.read(config.FileName)+"keep: {max: 1}\n")
	p.edit(controllerFile, `r\.converge\(`, "r.planted(")
	p.edit(controllerFile, `Complete\(r\)`, "WithOptions(workers).Complete(r)")
	registry := t.TempDir()
	for _, name := range []string{plantedFile, "test/planted/planted_test.go"} {
		p.write(name, strings.ReplaceAll(p.read(name), "REGISTRY", registry))
	}
	p.env = append(p.env, "OTHER_STEPS="+otherSteps, "PATH="+binDir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	p.devloop("up", "--detach", "--cluster", "embedded")
	return p
}

// reportOf runs `devloop test --json`, which must end with code.
func reportOf[Report scenario.Report | fault.SweepReport | fault.StressReport](p *project, code int, args ...string) (report Report, shown string) {
	p.t.Helper()
	r := p.try(append([]string{"test", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil || r.code != code {
		p.t.Fatalf("devloop test %v: want exit %d and a report (%v), got %s", args, code, err, r)
	}
	p.t.Log(r.stderr)
	return report, r.stderr
}

func findings(report fault.SweepReport) []fault.PointResult {
	return slices.DeleteFunc(slices.Clone(report.Points), func(r fault.PointResult) bool { return r.Verdict == fault.Survived })
}

// coveredPoints lists the points of some results, and those that they stand for.
func coveredPoints(results []fault.PointResult) (points []string) {
	for _, r := range results {
		points = append(points, strings.Fields(r.Same+" "+r.Point)...)
	}
	return points
}

func TestSweepAndStress(t *testing.T) {
	t.Parallel()
	p := newPlantedProject(t, "2s")
	const lostKey = "after:create:configmaps:member:1"

	p.step("bad input", func(t *testing.T, p *project) {
		for args, want := range map[string]string{
			"--crash-sweep":                  "takes one scenario",
			"--crash-sweep --stress script":  "cannot be combined",
			"--crash-at somewhere script":    "is not a point of a sweep",
			"--sweep script":                 "is not a kind of fault",
			"--resume script":                "need --sweep",
			"--stress --fail-fast script":    "cannot be combined",
			"--seed 1 script":                "need --stress",
			"--stress --delay 0 script":      "above zero",
			"--crash-sweep --ignore= script": "--ignore",
		} {
			contains(t, p.fails(2, append([]string{"test"}, strings.Fields(args)...)...), want)
		}
	})

	p.step("a scenario that always fails is neither swept nor flaky", func(t *testing.T, p *project) {
		sweep, shown := reportOf[fault.SweepReport](p, 1, "--crash-sweep", "--keep", "none", "broken")
		contains(t, shown, "fails with no crash at all", "out of order")
		if sweep.OK || len(sweep.Points) > 0 {
			t.Errorf("the report is %+v", sweep)
		}
		if stress, _ := reportOf[fault.StressReport](p, 1, "--stress", "--keep", "none", "broken"); stress.Verdict != fault.StressFailed {
			t.Errorf("the report is %+v", stress)
		}
	})

	p.step("the sweep of a command names the write, and its replay fails too", func(t *testing.T, p *project) {
		if p.exec("sh", "-c", "PATH=$KUBEBUILDER_ASSETS:$PATH; command -v kubectl").code != 0 {
			t.Skip("the command needs kubectl, which is neither on PATH nor in KUBEBUILDER_ASSETS")
		}
		report, shown := reportOf[fault.SweepReport](p, 1, "--crash-sweep", "script")
		found := findings(report)
		wantInOrder(t, "the findings", coveredPoints(found), lostKey, "before:create:secrets:key:1")
		if len(coveredPoints(report.Points)) != 6 || report.Survived != report.Planned-len(found) || runtime.GOOS == "linux" && report.Planned == 6 {
			t.Fatalf("want six points, of which some leave the same state: %+v", report)
		}
		contains(t, shown, "with a crash just before: create secrets key", `secrets "key" not found`, "[1/", "; about ")
		for _, finding := range found {
			p.awaitKept(finding.Failure.Namespace)
		}
		replay := p.exec("sh", "-c", found[0].Replay)
		contains(t, replay.stdout, `secrets "key" not found`, "0 of 1 crash points survived")
		if replay.code != 1 {
			t.Errorf("the replay ended with %s", replay)
		}
	})

	p.step("a pass with another end state is a finding, and is kept", func(t *testing.T, p *project) {
		report, _ := reportOf[fault.SweepReport](p, 1, "--crash-at", lostKey, "member")
		got := report.Points[0]
		if got.Verdict != fault.Differs || got.Name != "member/one" || fmt.Sprint(got.Differences) != "[Secret/key is missing]" {
			t.Fatalf("the result is %+v", got)
		}
		p.awaitKept(got.Failure.Namespace)
		contains(t, filesIn(t, got.Failure.Evidence), "Secret/key is missing")
	})

	p.step("an ignored error is found, and the sweep stops, resumes and reports", func(t *testing.T, p *project) {
		const refused = "refused:create:configmaps:settings:1"
		stopped, _ := reportOf[fault.SweepReport](p, 1, "--sweep", "error", "--fail-fast", "--parallel", "1", "careless")
		report, shown := reportOf[fault.SweepReport](p, 1, "--sweep", "error", "--resume", "--junit", "sweep.xml", "careless")
		wantInOrder(t, "the findings", coveredPoints(findings(report)), refused)
		// Survived includes the conflict, which this operator gets over only because a real one comes with an event.
		if len(stopped.Points) == stopped.Planned || !report.Reused || report.Survived != 4 || strings.Contains(shown, "clean run 1") {
			t.Errorf("the reports are %+v and %+v", stopped, report)
		}
		contains(t, p.read("sweep.xml"), `tests="5" failures="1"`, "careless conflict:update:appliances", "ConfigMap/settings is missing")
		contains(t, p.devloop("inspect", findings(report)[0].Failure.Namespace), "a server error at: create configmaps ",
			"replay: devloop test --fault-at "+refused+" careless", "devloop refused this write")
	})

	p.step("a duplicate from a stale cache is found", func(t *testing.T, p *project) {
		report, _ := reportOf[fault.SweepReport](p, 1, "--sweep", "stale", "pool")
		found := findings(report)
		wantInOrder(t, "the findings", coveredPoints(found), "stale:create:configmaps:worker-+:1")
		contains(t, fmt.Sprint(found[0].Differences), "there are 2, and 1 after a clean run")
		p.awaitKept(found[0].Failure.Namespace)
	})

	p.step("a status that the next reconcile would refresh is not compared", func(t *testing.T, p *project) {
		report, _ := reportOf[fault.SweepReport](p, 0, "--sweep", "stale", "gauge")
		if report.Survived != 1 || !slices.Equal(report.Varying, []string{"Appliance/gauge status.message"}) {
			t.Errorf("the report is %+v", report)
		}
	})

	p.step("work outside Kubernetes keeps two points apart, and its error is shown early", func(t *testing.T, p *project) {
		const registered = "before:update:appliances.demo.devloop.dev/status:registered:1"
		report, shown := reportOf[fault.SweepReport](p, 1, "--sweep", "crash", "--points", "after:create", "--points", registered,
			"--parallel", "1", "--patience", "8s", "registered")
		if len(report.Points) != 2 || report.Points[0].Verdict != fault.Survived || report.Points[1].Verdict != fault.Failed {
			t.Fatalf("the report is %+v", report)
		}
		contains(t, report.Points[1].Failure.ReconcileError.Message, "cannot register")
		early, _, _ := strings.Cut(shown, "FAILED")
		contains(t, early, "suspicion at "+registered, "cannot register")
	})

	p.step("waiting for one more event fails under a delay, and Settle does not", func(t *testing.T, p *project) {
		racy, _ := reportOf[fault.StressReport](p, 1, "--stress", "--delay", "4s", "one-more-event")
		if racy.Verdict != fault.StressFlaky || racy.Replay != "devloop test --stress --delay 4s one-more-event" {
			t.Fatalf("the report is %+v", racy)
		}
		contains(t, racy.Failure.Output, "the operator reconciled the size")
		p.awaitKept(racy.Failure.Namespace)
		if settled, _ := reportOf[fault.StressReport](p, 0, "--stress", "--delay", "1500ms", "--count", "1", "settled"); settled.Passed != 1 {
			t.Errorf("the report is %+v", settled)
		}
	})

	p.step("the repaired operator survives every point", func(t *testing.T, p *project) {
		p.edit(plantedFile, `return nil // The bug.`, "")
		report, _ := reportOf[fault.SweepReport](p, 0, "--sweep", "crash,error,stale", "--patience", "5m", "member")
		if len(coveredPoints(report.Points)) != 6+7+3 || report.Reused || len(report.Notes) > 0 || !slices.Equal(report.Varying, []string{"Secret/key data.token"}) {
			t.Errorf("the report is %+v", report)
		}
	})
}

// TestFlake measures how much sooner --stress finds a race than plain runs do. It is statistical, and can fail
// by chance.
func TestFlake(t *testing.T) {
	if os.Getenv("DEVLOOP_FLAKE") == "" {
		t.Skip("`make flake` runs it")
	}
	p := newPlantedProject(t, "150ms")

	var plain scenario.Report
	must(t, json.Unmarshal([]byte(p.try("test", "--json", "--count", "100", "--keep", "none", "one-more-event").stdout), &plain))
	t.Logf("plain: %d of 100 runs passed, in %.0f s", plain.Passed, plain.Seconds)
	if plain.Passed < 95 {
		t.Errorf("want at least 95")
	}

	racy, _ := reportOf[fault.StressReport](p, 1, "--stress", "--count", "10", "one-more-event")
	t.Logf("stressed: %s in run %d, with seed %d, in %.0f s", racy.Verdict, racy.Runs, racy.Seed, racy.Seconds)
	if racy.Verdict != fault.StressFlaky {
		t.Errorf("want it to be flaky")
	}

	settled, _ := reportOf[fault.StressReport](p, 0, "--stress", "--count", "200", "settled")
	t.Logf("stressed, with Settle: %d of 200 runs passed, in %.0f s; the failure rate is at most %.2f%%", settled.Passed,
		settled.Seconds, 100*settled.RateAtMost)
}

func TestExamplesSurviveSweeps(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ example, cluster, scenario string }{
		{"appliance", "embedded", "switch-components"}, {"appliance", "embedded", "finalizer"}, {"etcd", "kind", "bad-spec"},
	} {
		t.Run(c.example+" "+c.scenario, func(t *testing.T) {
			if c.cluster == "kind" {
				testenv.RequireKind(t)
			}
			report, _ := reportOf[fault.SweepReport](newExample(t, c.example), 0, "--cluster", c.cluster, "--sweep", "crash,error,stale", c.scenario)
			for _, injection := range api.Injections {
				if !slices.ContainsFunc(report.Points, func(r fault.PointResult) bool { return strings.HasPrefix(r.Point, string(injection)+":") }) {
					t.Errorf("no point has the fault %q", injection)
				}
			}
		})
	}
}
