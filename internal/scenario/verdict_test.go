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

func ignoreOutput(_, _ string) {}

func say(t *testing.T, log *transcript, output string) {
	t.Helper()
	_, err := log.Write([]byte(output))
	must(t, err)
}

func compileIn(t *testing.T, dir, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "fixture.test")
	if out, err := exec.Command("go", "test", "-C", dir, "-c", "-vet=off", "-o", binary, pkg).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

// runBinary runs scenarios of one package in one process, with no loop.
func runBinary(t *testing.T, binary string, scenarios []Scenario, env ...string) (results []Result) {
	t.Helper()
	log := newTranscript(scenarios, escapesOutput(binary), ignoreOutput)
	p, err := startProcess(append([]string{binary}, testArguments(scenarios, 4)...), fixture(t), env, log)
	must(t, err)
	<-p.exited
	log.flush()
	for _, s := range scenarios {
		results = append(results, log.verdict(s, 1, ending{exit: p.state.String(), clean: p.state.Success()}))
	}
	return results
}

// TestVerdicts reads the output of a real test binary.
func TestVerdicts(t *testing.T) {
	binary := compileIn(t, fixture(t), "./suite")
	all, err := find(t, projectIn(fixture(t), config.Scenarios{Go: "./suite", Args: []string{"-test.v"}}))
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
		{"table", "", Plain, []string{"table failed", "table/a_b passed", "table/bad failed", "table/skip skipped no credentials"},
			map[string]string{"table": "", "table/bad": "…from bad\n"}},
		{"table/a* last", "", Library, []string{"table passed", "table/a_b passed", "last passed"}, nil},
		{"table/skip", "", Library, []string{"table skipped all of its subtests were skipped", "table/skip skipped no credentials"}, nil},
		{"table/none", "", Plain, []string{`table not-run it has no subtest that matches "none"`}, nil},
		{"pass waits panic last", "", Library,
			[]string{"pass passed", "waits not-run TestPanic/inner took", "panic failed", "panic/inner failed panic: boom", "last not-run TestPanic/inner took"},
			map[string]string{"panic/inner": "…suite_test.go"}},
		{"waits stray", "", Library, []string{"waits not-run TestStray took", "stray failed panic: elsewhere"}, nil},
		{"exit", "", Plain, []string{"exit failed " + early}, nil},
		{"exit last", "", Library, []string{"exit failed " + early, "last not-run TestExit took"}, nil},
		{"last", "returns", Plain, []string{"last not-run the process exited with status 0 without running it"}, nil},
		{"last", "fails", Library, []string{"last failed before the test began: the process ended with exit status 3"},
			map[string]string{"last": "set-up failed\n"}},
		{"last", "fails-after", Plain, []string{"last failed after the test had passed"}, nil},
		{"table/skip", "fails-after", Plain, []string{"table failed after the test had passed", "table/skip skipped"}, nil},
	} {
		t.Run(c.names+" "+c.main, func(t *testing.T) {
			chosen, err := Select(all, Selection{Names: strings.Fields(c.names)})
			must(t, err)
			for i := range chosen {
				chosen[i].Kind = c.kind
			}
			var got []string
			for _, result := range runBinary(t, binary, chosen, "MAIN="+c.main) {
				for _, r := range result.All() {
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
		log := newTranscript(scenarios, false, ignoreOutput)
		for _, test := range []string{"TestA", "TestB", "TestB/x"} {
			say(t, log, marker+"=== RUN   "+test+"\n")
		}
		c.end.exit = "signal: killed"
		if got := [2]Status{log.verdict(scenarios[0], 1, c.end).Status, log.verdict(scenarios[1], 1, c.end).Status}; got != c.want {
			t.Errorf("%+v gives %v", c.end, got)
		}
	}
}

func TestARunningSubtestTimesOutWithItsTest(t *testing.T) {
	s := Scenario{Name: "a", Test: "TestA", Kind: Plain}
	log := newTranscript([]Scenario{s}, false, ignoreOutput)
	for _, frame := range []string{"RUN   TestA", "RUN   TestA/waits", "PAUSE TestA/waits", "RUN   TestA/runs"} {
		say(t, log, marker+"=== "+frame+"\n")
	}
	var got []string
	for _, r := range log.verdict(s, 1, ending{exit: "exit status 2", overdue: "timed out", active: []string{"TestA"}}).All() {
		got = append(got, r.Name+" "+string(r.Status)+" "+r.Reason)
	}
	if want := []string{"a failed timed out", "a/waits not-run", "a/runs failed timed out"}; !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("the results are %q; want them to start with %q", got, want)
	}
}

func TestOutputIsBounded(t *testing.T) {
	log := newTranscript(nil, false, ignoreOutput)
	p, err := startProcess([]string{"sh", "-c", "head -c 3000000 /dev/zero; printf '\\nthe end'"}, ".", os.Environ(), log)
	must(t, err)
	<-p.exited
	log.flush()
	if text := log.stray.String(); len(text) > longestOutput+100 || !strings.HasPrefix(text, "[earlier") || !strings.HasSuffix(text, "the end\n") {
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
