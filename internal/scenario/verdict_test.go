package scenario

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
)

// TestVerdicts reads the output of a real test binary.
func TestVerdicts(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "suite.test")
	if out, err := exec.Command("go", "test", "-C", fixture(t), "-c", "-vet=off", "-o", binary, "./suite").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	all, err := Find(t.Context(), &config.Project{Dir: fixture(t), Scenarios: []config.Scenarios{{Go: "./suite", Args: []string{"-test.v"}}}}, os.Environ())
	must(t, err)
	const early = "the process exited with status 0 before the test had ended"
	for _, c := range []struct {
		names, main string
		kind        Kind
		want        []string
		// output is the whole output of the test of that name, or with "…" a part of it.
		output map[string]string
	}{
		{"pass", "", Plain, []string{"pass passed"}, map[string]string{"pass": "panic: only a word\n--- FAIL: TestPass (0.00s)\nno line end\n"}},
		{"table", "", Plain, []string{"table failed", "table/a_b passed", "table/bad failed", "table/skip skipped no credentials"}, map[string]string{"table": "", "table/bad": "…from bad\n"}},
		{"table/a* last", "", Library, []string{"table passed", "table/a_b passed", "last passed"}, nil},
		{"table/skip", "", Library, []string{"table skipped all of its subtests were skipped", "table/skip skipped no credentials"}, nil},
		{"table/none", "", Plain, []string{`table not-run it has no subtest that matches "none"`}, nil},
		{"pass waits panic last", "", Library, []string{"pass passed", "waits not-run TestPanic/inner took", "panic failed", "panic/inner failed panic: boom", "last not-run TestPanic/inner took"}, map[string]string{"panic/inner": "…suite_test.go"}},
		{"waits stray", "", Library, []string{"waits not-run TestStray took", "stray failed panic: elsewhere"}, nil},
		{"exit", "", Plain, []string{"exit failed " + early}, nil},
		{"exit last", "", Library, []string{"exit failed " + early, "last not-run TestExit took"}, nil},
		{"last", "returns", Plain, []string{"last not-run the process exited with status 0 without running it"}, nil},
		{"last", "fails", Library, []string{"last failed before the test began: the process ended with exit status 3"}, map[string]string{"last": "set-up failed\n"}},
		{"last", "fails-after", Plain, []string{"last failed after the test had passed"}, nil},
	} {
		t.Run(c.names+" "+c.main, func(t *testing.T) {
			chosen, err := Select(all, Selection{Names: strings.Fields(c.names)})
			must(t, err)
			for i := range chosen {
				chosen[i].Kind = c.kind
			}
			e := &execution{run: &run{}, scenarios: chosen, binary: binary, parallel: 4}
			p, err := startProcess(e.commandLine(), fixture(t), []string{"MAIN=" + c.main})
			must(t, err)
			log := newTranscript(chosen)
			for line := range p.lines {
				log.feed(line, func(_, _ string) {})
			}
			var got []string
			for _, s := range chosen {
				for _, r := range log.verdict(s, 1, ending{exit: p.state.String(), clean: p.state.Success()}).All() {
					got = append(got, r.Name+" "+string(r.Status)+" "+r.Reason)
					if want, checked := c.output[r.Name]; checked && want != r.Output {
						if part, inPart := strings.CutPrefix(want, "…"); !inPart || !strings.Contains(r.Output, part) {
							t.Errorf("the output of %s is %q; want %q", r.Name, r.Output, want)
						}
					}
				}
			}
			if !slices.EqualFunc(got, c.want, strings.HasPrefix) {
				t.Errorf("the results are %q; want them to start with %q", got, c.want)
			}
		})
	}
}

func TestBlame(t *testing.T) {
	scenarios := []Scenario{{Name: "a", Test: "TestA", Kind: Library}, {Name: "b", Test: "TestB", Kind: Library}}
	for _, c := range []struct {
		end  ending
		want [2]Status
	}{
		{ending{overdue: "timed out", late: []string{"TestB/x"}}, [2]Status{NotRun, Failed}},
		{ending{active: []string{"TestA"}}, [2]Status{Failed, NotRun}},
		{ending{}, [2]Status{Failed, Failed}},
		{ending{stopped: "interrupted"}, [2]Status{NotRun, NotRun}},
		{ending{stopped: "interrupted", debugged: true, active: []string{"TestA"}}, [2]Status{Failed, NotRun}},
	} {
		log := newTranscript(scenarios)
		for _, test := range []string{"TestA", "TestB", "TestB/x"} {
			log.feed(marker+"=== RUN   "+test, nil)
		}
		c.end.exit = "signal: killed"
		if got := [2]Status{log.verdict(scenarios[0], 1, c.end).Status, log.verdict(scenarios[1], 1, c.end).Status}; got != c.want {
			t.Errorf("%+v gives %v", c.end, got)
		}
	}
}

func TestOutputIsBounded(t *testing.T) {
	p, err := startProcess([]string{"sh", "-c", "head -c 3000000 /dev/zero; printf '\\nthe end'"}, ".", os.Environ())
	must(t, err)
	var output tail
	for line := range p.lines {
		output.add(line)
	}
	if text := output.String(); len(text) > longestOutput+100 || !strings.HasPrefix(text, "[earlier") || !strings.HasSuffix(text, "the end\n") {
		t.Errorf("it kept %d bytes, from %.20q", len(text), text)
	}
}

func TestReportIsOKOnlyIfSomethingWasProved(t *testing.T) {
	for statuses, ok := range map[string]bool{"passed skipped": true, "skipped skipped": false, "passed not-run": false, "passed failed": false} {
		var results []Result
		for status := range strings.FieldsSeq(statuses) {
			results = append(results, Result{Status: Status(status)})
		}
		if NewReport(time.Now(), results).OK != ok || NewReport(time.Now(), results, "a problem").OK {
			t.Errorf("%s: want OK to be %v, and never with a problem", statuses, ok)
		}
	}
	matrix := []Result{{Status: Passed, Subtests: []Result{{Package: "p", Test: "TestA/size=1,tls=on"}}}}
	if problems := unmatchedAxes([]string{"tls=on", "size=2"}, matrix); len(problems) != 1 || !strings.Contains(problems[0], "size=2") {
		t.Errorf("the problems are %q", problems)
	}
}
