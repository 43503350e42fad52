package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/scenario"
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
	p.env = append(p.env, "OTHER_STEPS="+otherSteps, "PATH="+binDir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	p.devloop("up", "--detach", "--cluster", "embedded")
	return p
}

// reportOf runs `devloop test --json`, which must end with code.
func reportOf[Report scenario.Report | scenario.SweepReport | scenario.StressReport](p *project, code int, args ...string) (report Report, shown string) {
	p.t.Helper()
	r := p.try(append([]string{"test", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil || r.code != code {
		p.t.Fatalf("devloop test %v: want exit %d and a report (%v), got %s", args, code, err, r)
	}
	p.t.Log(r.stderr)
	return report, r.stderr
}

func TestSweepAndStress(t *testing.T) {
	t.Parallel()
	p := newPlantedProject(t, "2s")
	const lostKey = "after:create:configmaps:member:1"

	p.step("bad input", func(t *testing.T, p *project) {
		for args, want := range map[string]string{
			"--crash-sweep":                  "takes one scenario",
			"--crash-sweep --stress script":  "cannot be combined",
			"--crash-at somewhere script":    "is not a crash point",
			"--seed 1 script":                "need --stress",
			"--stress --delay 0 script":      "above zero",
			"--crash-sweep --ignore= script": "--ignore",
		} {
			contains(t, p.fails(2, append([]string{"test"}, strings.Fields(args)...)...), want)
		}
	})

	p.step("a scenario that always fails is neither swept nor flaky", func(t *testing.T, p *project) {
		sweep, shown := reportOf[scenario.SweepReport](p, 1, "--crash-sweep", "--keep", "none", "broken")
		contains(t, shown, "fails with no crash at all", "out of order")
		if sweep.OK || len(sweep.Points) > 0 {
			t.Errorf("the report is %+v", sweep)
		}
		if stress, _ := reportOf[scenario.StressReport](p, 1, "--stress", "--keep", "none", "broken"); stress.Verdict != scenario.StressFailed {
			t.Errorf("the report is %+v", stress)
		}
	})

	p.step("the sweep of a command names the write, and its replay fails too", func(t *testing.T, p *project) {
		if p.exec("sh", "-c", "PATH=$KUBEBUILDER_ASSETS:$PATH; command -v kubectl").code != 0 {
			t.Skip("the command needs kubectl, which is neither on PATH nor in KUBEBUILDER_ASSETS")
		}
		report, shown := reportOf[scenario.SweepReport](p, 1, "--crash-sweep", "script")
		found := slices.DeleteFunc(report.Points, func(r scenario.PointResult) bool { return r.Verdict == scenario.PointSurvived })
		if len(found) != 2 || found[0].Point != lostKey || found[1].Point != "before:create:secrets:key:1" || report.Findings != 2 ||
			report.Survived != 4 {
			t.Fatalf("the findings are %+v", found)
		}
		contains(t, shown, "with a crash just after: create configmaps member", `secrets "key" not found`, "[1/6; about ")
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
		report, _ := reportOf[scenario.SweepReport](p, 1, "--crash-at", lostKey, "member")
		got := report.Points[0]
		if got.Verdict != scenario.PointDiffers || got.Name != "member/one" || fmt.Sprint(got.Differences) != "[Secret/key is missing]" {
			t.Fatalf("the result is %+v", got)
		}
		p.awaitKept(got.Failure.Namespace)
		contains(t, filesIn(t, got.Failure.Evidence), "Secret/key is missing")
	})

	p.step("waiting for one more event fails under a delay, and Settle does not", func(t *testing.T, p *project) {
		racy, _ := reportOf[scenario.StressReport](p, 1, "--stress", "--delay", "4s", "one-more-event")
		if racy.Verdict != scenario.StressFlaky || racy.Replay != "devloop test --stress --delay 4s one-more-event" {
			t.Fatalf("the report is %+v", racy)
		}
		contains(t, racy.Failure.Output, "the operator reconciled the size")
		p.awaitKept(racy.Failure.Namespace)
		if settled, _ := reportOf[scenario.StressReport](p, 0, "--stress", "--delay", "1500ms", "--count", "1", "settled"); settled.Passed != 1 {
			t.Errorf("the report is %+v", settled)
		}
	})

	p.step("the repaired operator survives every point", func(t *testing.T, p *project) {
		p.edit(plantedFile, `return nil // The bug.`, "")
		report, _ := reportOf[scenario.SweepReport](p, 0, "--crash-sweep", "--patience", "5m", "member")
		if report.Survived != 6 || !slices.Equal(report.Varying, []string{"Secret/key data.token"}) {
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

	racy, _ := reportOf[scenario.StressReport](p, 1, "--stress", "--count", "10", "one-more-event")
	t.Logf("stressed: %s in run %d, with seed %d, in %.0f s", racy.Verdict, racy.Runs, racy.Seed, racy.Seconds)
	if racy.Verdict != scenario.StressFlaky {
		t.Errorf("want it to be flaky")
	}

	settled, _ := reportOf[scenario.StressReport](p, 0, "--stress", "--count", "200", "settled")
	t.Logf("stressed, with Settle: %d of 200 runs passed, in %.0f s; the failure rate is at most %.2f%%", settled.Passed,
		settled.Seconds, 100*settled.RateAtMost)
}
