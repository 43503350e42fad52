package scenario

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const failuresFormat = 1

type failures struct {
	Version int `json:"version"`
	// Tests holds, by scenario ID, the tests and subtests that have yet to pass.
	Tests map[string][]string `json:"tests"`
}

func stateDir(project *config.Project) string {
	return filepath.Join(project.Root, config.StateDirName)
}

func failuresPath(project *config.Project) string {
	return filepath.Join(stateDir(project), "failures.json")
}

// Failures returns those of the scenarios that have failed, and not passed since.
func Failures(project *config.Project, scenarios []Scenario) ([]Scenario, error) {
	known, err := readFailures(failuresPath(project))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s Scenario) bool { return len(known.Tests[s.ID]) == 0 }), nil
}

func readFailures(path string) (failures, error) {
	none := failures{Version: failuresFormat, Tests: map[string][]string{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	var known failures
	if json.Unmarshal(data, &known) != nil || known.Version != failuresFormat || known.Tests == nil {
		return none, fmt.Errorf("%s is damaged, or from another version of devloop; run `devloop test` without --failed to write it anew", path)
	}
	return known, nil
}

// rememberFailures updates the file. partial tells of a scenario that only some subtests were run.
func rememberFailures(path string, results []Result, partial func(Result) bool) error {
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	known, _ := readFailures(path)
	if !known.update(results, partial) {
		if _, err := readFailures(path); err == nil {
			return nil
		}
	}
	data, err := json.Marshal(known)
	if err != nil {
		return err
	}
	return disk.WritePrivate(path, data)
}

// update drops what passed, and then adds what failed, so that one bad iteration is enough.
func (f failures) update(results []Result, partial func(Result) bool) (changed bool) {
	for _, r := range results {
		if len(f.Tests[r.ID]) == 0 {
			continue
		}
		statuses := map[string]Status{}
		for _, test := range r.All() {
			statuses[test.Test] = test.Status
		}
		changed = true
		f.Tests[r.ID] = slices.DeleteFunc(f.Tests[r.ID], func(test string) bool {
			status, seen := statuses[test]
			if test == r.Test || !seen {
				// A subtest that a whole run does not have has been renamed or removed.
				return r.Status == Passed && !partial(r)
			}
			return status == Passed
		})
		if len(f.Tests[r.ID]) == 0 {
			delete(f.Tests, r.ID)
		}
	}
	for _, r := range results {
		for _, c := range r.Cases() {
			if c.Status == Failed || c.casualty {
				f.Tests[r.ID], changed = distinct(append(f.Tests[r.ID], c.Test)), true
			}
		}
	}
	return changed
}
