package scenario

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const failuresFormat = 1

// failures is the content of failures.json, which --failed reads.
type failures struct {
	Version int `json:"version"`
	// Tests holds, by scenario ID, the tests and subtests that failed and have not passed since.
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
	ids, err := FailedIDs(project)
	return slices.DeleteFunc(slices.Clone(scenarios), func(s Scenario) bool { return !slices.ContainsFunc(ids, s.hasID) }), err
}

// FailedIDs returns the Selection.IDs of what has failed, and not passed since. It is never nil.
func FailedIDs(project *config.Project) ([]string, error) {
	known, err := readFailures(failuresPath(project))
	return slices.AppendSeq([]string{}, maps.Keys(known.Tests)), err
}

func readFailures(path string) (failures, error) {
	none := failures{Version: failuresFormat, Tests: map[string][]string{}}
	known, err := disk.ReadVersioned[failures](path, failuresFormat)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return none, nil
	case errors.Is(err, disk.ErrDamaged), errors.Is(err, disk.ErrNewer), err == nil && known.Tests == nil:
		return none, fmt.Errorf("%s is damaged, or from another version of devloop; run `devloop test` without --failed to rewrite it", path)
	case err != nil:
		return none, err
	}
	return known, nil
}

// rememberFailures updates the file, and replaces it if it is damaged. partial reports whether only
// some of a scenario's subtests were run.
func rememberFailures(path string, scenarios []Scenario, results []Result, partial func(Result) bool) error {
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	known, _ := readFailures(path)
	known.splitSuites(scenarios, results)
	known.update(results, partial)
	return disk.WriteJSON(path, known)
}

// splitSuites replaces the failure of a whole Ginkgo suite, whose specs were unknown, by one for each spec that has
// no verdict in this run.
func (f failures) splitSuites(scenarios []Scenario, results []Result) {
	for _, s := range scenarios {
		g, isSpec := s.suite.(*ginkgoSuite)
		if !isSpec || f.Tests[s.suiteID()] == nil {
			continue
		}
		delete(f.Tests, s.suiteID())
		for _, spec := range g.listed {
			id := g.scenario(spec).ID + s.variantSuffix()
			if !spec.Pending && !spec.Filtered && !slices.ContainsFunc(results, func(r Result) bool { return r.ID == id && r.Status != NotRun }) {
				f.Tests[id] = []string{spec.ID}
			}
		}
	}
}

// update drops what passed, and then adds what failed, so that a test stays listed if any iteration failed.
func (f failures) update(results []Result, partial func(Result) bool) {
	for _, r := range results {
		statuses := map[string]Status{}
		for _, test := range r.All() {
			statuses[test.Test] = test.Status
		}
		f.Tests[r.ID] = slices.DeleteFunc(f.Tests[r.ID], func(test string) bool {
			status, seen := statuses[test]
			if test == r.Test || !seen {
				// A subtest that is missing from a complete run has been renamed or removed.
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
			if c.Status == Failed || c.blocked {
				f.Tests[r.ID] = distinct(append(f.Tests[r.ID], c.Test))
			}
		}
	}
}
