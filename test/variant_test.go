package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/cover"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/fault"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

const racyFile = "internal/controller/planted.go"

func TestRacesAndCoverage(t *testing.T) {
	t.Parallel()
	t.Run("host", variantsOnHost)
	t.Run("envtest", variantsOfEnvtest)
	t.Run("pod", variantsInPod)
}

func newRacyProject(t *testing.T) *project {
	p := newAppliance(t)
	p.install("variant/planted.go.txt", racyFile)
	p.install("variant/variant_test.go.txt", "test/variant/variant_test.go")
	p.edit(controllerFile, `\tvar err error\n`, "planted(req.Name)\nvar err error\n")
	p.edit("cmd/main.go", `\treturn mgr.Start`, "defer controller.Stopped()\nreturn mgr.Start")
	p.configureRacy("")
	return p
}

func (p *project) configureRacy(racy string) {
	p.write(config.FileName, fmt.Sprintf("scenarios: [{go: ./test/variant}]\nprofiles: {other: {env: {OTHER: x}}}\n"+
		"operator: {env: {RACY: %q, FUSE: %q, GORACE: log_path=/nowhere/race}}\n", racy, p.path("../fuse")))
}

// wantCovered checks which of the planted lines that hold these texts have run. A text that begins with ! must not have.
func (p *project) wantCovered(texts ...string) {
	p.t.Helper()
	profiles, err := cover.ParseProfiles(p.path("cover.out"))
	must(p.t, err)
	at := slices.IndexFunc(profiles, func(profile *cover.Profile) bool { return strings.HasSuffix(profile.FileName, racyFile) })
	if at < 0 {
		p.t.Fatalf("the profile lacks %s", racyFile)
	}
	for _, text := range texts {
		text, absent := strings.CutPrefix(text, "!")
		line := p.lineOf(racyFile, text)
		if ran := slices.ContainsFunc(profiles[at].Blocks, func(b cover.ProfileBlock) bool { return b.EndLine == line && b.Count > 0 }); ran == absent {
			p.t.Errorf("the line with %q is covered: %t", text, ran)
		}
	}
	contains(p.t, p.sh("go", "tool", "cover", "-func=cover.out"), "Reconcile", "total:")
}

func wantNoLoss(t *testing.T, c *scenario.Coverage) {
	t.Helper()
	generated := func(f scenario.FileCoverage) bool { return strings.Contains(f.File, "zz_") }
	if c == nil || c.Lost != 0 || c.Covered == 0 || len(c.Least) == 0 || slices.ContainsFunc(c.Least, generated) {
		t.Errorf("the coverage is %+v", c)
	}
}

func plantedRaces(t *testing.T, p *project) {
	p.configureRacy("yes")
	defer p.configureRacy("")
	// The second run has the same binary, and its process must report the same races.
	for range 2 {
		report, shown := reportOf[scenario.Report](p, 1, "--race", "racy", "--junit", "../junit.xml")
		failure, all := report.Results[0], strings.Join(report.Problems, "\n")
		for _, text := range []string{failure.Output, filesIn(t, failure.Evidence)} {
			contains(t, text, "WARNING: DATA RACE", "writeInReconcile", "readInReconcile")
		}
		for _, text := range []string{all, shown, p.read("../junit.xml")} {
			contains(t, text, "writeInReconcile", "readInReconcile", "writeAtStart", "readAtStart", "writeAtStop", "readAtStop")
		}
		if len(report.Problems) != 3 || strings.Contains(failure.Output, "AtStart") {
			t.Errorf("the problems are\n%s\nand the scenario's output\n%s", all, failure.Output)
		}
	}
}

func variantsOnHost(t *testing.T) {
	p := newRacyProject(t)
	p.withoutEngine()
	p.devloop("up", "--detach")
	plain := p.status().Operator.Build
	awaitPlain := func(p *project) {
		p.awaitStatus("the plain build", func(s api.Status) bool { return s.BuiltFor == "" && s.Operator.Build == plain && s.Round == nil })
	}
	p.step("coverage outlasts restarts and crashes", func(t *testing.T, p *project) {
		report, shown := reportOf[scenario.Report](p, 0, "--cover", "cover.out", "restarts", "under-profile")
		wantNoLoss(t, report.Coverage)
		contains(t, shown, "coverage: ", "least covered:")
		if strings.Contains(shown, "cold build") {
			t.Errorf("a cold build was announced:\n%s", shown)
		}
		p.wantCovered("before a restart", "before a crash", "in the last process", "under a profile", "!in a pod")
		awaitPlain(p)
	})
	p.step("a crash of its own loses counters", func(t *testing.T, p *project) {
		p.write("../fuse", "")
		report, shown := reportOf[scenario.Report](p, 1, "--cover", "cover.out", "fatal")
		contains(t, shown, "incomplete: 1 ")
		if report.Coverage.Lost != 1 {
			t.Errorf("the coverage is %+v", report.Coverage)
		}
		p.wantCovered("!before a restart")
	})
	p.step("a sweep has coverage", func(t *testing.T, p *project) {
		report, _ := reportOf[fault.SweepReport](p, 0, "--cover", "cover.out", "--crash-at", "after:update:appliances.demo.devloop.dev/status:plain:1", "plain")
		wantNoLoss(t, report.Coverage)
	})
	p.step("a clean operator passes, while another variant waits", func(t *testing.T, p *project) {
		both := p.background("test", "--race", "--cover", "cover.out", "restarts")
		both.await("running restarts", 1)
		contains(t, p.devloop("status"), "built for --race --cover")
		wantStatuses(t, p.scenarios(0, "racy"), "racy passed")
		both.ends(0)
		p.wantCovered("before a crash", "!race(writeInReconcile")
		awaitPlain(p)
	})
	p.step("races fail the run", plantedRaces)
	p.step("a file that cannot be written is refused", func(t *testing.T, p *project) {
		contains(t, p.fails(2, "test", "--cover", "go.mod/cover.out", "plain"), "--cover: ")
		contains(t, p.fails(2, "test", "--cover", "go.mod", "plain"), "not a coverage profile")
	})
}

func variantsOfEnvtest(t *testing.T) {
	p := newSuitesProject(t)
	p.withoutEngine()
	p.write(config.FileName, p.read("devloop.yaml"))
	p.install("variant/planted.go.txt", racyFile)
	p.edit("internal/controller/controller.go", `\(ctrl.Result, error\) \{\n`, "(ctrl.Result, error) {\nplanted(\"racy\")\n")
	for _, parallel := range []string{"1", "2"} {
		const suite = "internal/controller:reconciler-"
		report, shown := reportOf[scenario.Report](p, 1, "--race", "--cover", "cover.out", "--parallel", parallel, suite+"makes-a-key", suite+"trusts-the-cache")
		if c := report.Coverage; report.Failed == 0 || c == nil || c.Lost != 0 || c.Covered == 0 {
			t.Errorf("the report is %+v, with the coverage %+v", report, c)
		}
		contains(t, shown, "found a data race", "writeInReconcile", "readInReconcile")
		contains(t, p.sh("go", "tool", "cover", "-func=cover.out"), "Reconcile")
	}
}

func variantsInPod(t *testing.T) {
	testenv.RequireKind(t)
	p := newRacyProject(t)
	p.step("coverage outlasts pods, with no loop running", func(t *testing.T, p *project) {
		report, _ := reportOf[scenario.Report](p, 0, "--cluster", "kind", "--cover", "cover.out", "restarts", "under-profile", "replaced-pod")
		wantNoLoss(t, report.Coverage)
		p.wantCovered("before a restart", "before a crash", "in the last process", "under a profile", "in a pod that")
	})
	p.step("races fail the run", plantedRaces)
	p.step("a clean operator passes with both, by swap", func(t *testing.T, p *project) {
		p.devloop("up", "--detach")
		report, _ := reportOf[scenario.Report](p, 0, "--race", "--cover", "cover.out", "restarts")
		wantNoLoss(t, report.Coverage)
		p.wantCovered("before a restart", "before a crash", "!under a profile")
		p.awaitStatus("the plain build", func(s api.Status) bool { return s.BuiltFor == "" && s.Operator.State == api.Running })
	})
}
