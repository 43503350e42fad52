package scenario

import (
	"os"
	"strings"
	"testing"
)

func TestFailuresStayUntilTheyPass(t *testing.T) {
	result := func(status Status, subtests ...string) Result {
		r := Result{ID: "p:TestA", Test: "TestA", Status: status}
		for _, sub := range subtests {
			name, status, _ := strings.Cut(sub, " ")
			r.Subtests = append(r.Subtests, Result{Test: "TestA/" + name, Status: Status(status)})
		}
		return r
	}
	whole, inPart := []Result{result(Failed)}, []Result{result(Failed, "x failed", "y passed")}
	for name, c := range map[string]struct {
		before, then    []Result
		partial, remain bool
	}{
		"passed":                  {whole, []Result{result(Passed)}, false, false},
		"skipped":                 {whole, []Result{result(Skipped)}, false, true},
		"not run":                 {whole, []Result{result(NotRun)}, false, true},
		"not selected":            {whole, nil, false, true},
		"passed in part":          {whole, []Result{result(Passed, "x passed")}, true, true},
		"one bad iteration":       {nil, []Result{result(Failed), result(Passed)}, false, true},
		"interrupted":             {nil, []Result{result(NotRun)}, false, false},
		"lost to a crash":         {nil, []Result{{ID: "p:TestA", Test: "TestA", Status: NotRun, blocked: true}}, false, true},
		"the subtest passed":      {inPart, []Result{result(Passed, "x passed")}, true, false},
		"another subtest passed":  {inPart, []Result{result(Passed, "y passed")}, true, true},
		"the subtest was skipped": {inPart, []Result{result(Passed, "x skipped", "y passed")}, false, true},
		"the subtest is gone":     {inPart, []Result{result(Passed, "y passed")}, false, false},
	} {
		path := t.TempDir() + "/failures.json"
		must(t, rememberFailures(path, nil, c.before, func(Result) bool { return false }))
		must(t, rememberFailures(path, nil, c.then, func(Result) bool { return c.partial }))
		known, err := readFailures(path)
		must(t, err)
		if (len(known.Tests) > 0) != c.remain {
			t.Errorf("%s: the failures are %v", name, known.Tests)
		}
	}
}

func TestDamagedFailuresAreNamedAndReplaced(t *testing.T) {
	path := t.TempDir() + "/failures.json"
	for _, content := range []string{"{", `{"version": 2, "tests": {}}`} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := readFailures(path)
		wantError(t, err, path)
		must(t, rememberFailures(path, nil, nil, nil))
		_, err = readFailures(path)
		must(t, err)
	}
}
