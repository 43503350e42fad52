package yamltest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const chainsawV1, chainsawV2 = "chainsaw.kyverno.io/v1alpha1", "chainsaw.kyverno.io/v1alpha2"

var chainsawStepFile = regexp.MustCompile(`^\d+-.*\.ya?ml$`)

type chainsaw struct {
	workDir string
	config  json.RawMessage
	// catchPath leads to the global catch, whose place depends on the configuration's version.
	catchPath []string
	settings  chainsawSettings
}

// chainsawSettings has what devloop needs of a configuration. Name is the namespace's.
type chainsawSettings struct {
	TestFile, IncludeTestRegex, ExcludeTestRegex, Name string
	FullName                                           bool
	Parallel                                           int
	Catch                                              []json.RawMessage
}

type chainsawTest struct {
	Metadata struct {
		Name   string
		Labels labels.Set
	}
	Spec struct {
		Skip       bool
		Concurrent *bool
		Namespace  string
		Scenarios  []struct{ Name string }
	}
	file string
	line int
}

// OpenChainsaw lists the chainsaw tests in and below a folder. It does not need the tool.
func OpenChainsaw(o Options) (*Suite, error) {
	if err := o.checkArgs("--test-dir", "--shard-count", "--kube-context", "--kube-cluster", "--kube-server"); err != nil {
		return nil, err
	}
	path, workDir := o.findConfig(".chainsaw.yaml")
	c := &chainsaw{workDir: workDir, settings: chainsawSettings{TestFile: "chainsaw-test"}}
	if err := c.readConfig(path); err != nil {
		return nil, o.fileError(path, err)
	}
	parallel := o.parallel(c.settings.Parallel)
	tests, err := c.list(o, parallel == 1 || sharesNamespace(o.flag(c.settings.Name, "--namespace")))
	if err != nil {
		return nil, err
	}
	if len(tests) == 0 {
		return nil, fmt.Errorf("%s: chainsaw finds no test there; name a folder with a chainsaw-test.yaml in or below it, and check chainsaw's filters", o.show(o.Dir))
	}
	return &Suite{Tests: tests, Parallel: cmp.Or(parallel, runtime.GOMAXPROCS(0)), Watch: resolve(workDir, o.Dir, path),
		tool: c, programs: []string{"chainsaw"}, goPackage: "github.com/kyverno/chainsaw", args: o.Args, root: o.Root, workDir: workDir}, nil
}

// readConfig reads either version of a configuration. Version v1alpha2 has the same settings as v1alpha1, in groups.
func (c *chainsaw) readConfig(path string) error {
	doc, err := readConfig(path, chainsawV2, "Configuration")
	var version struct{ APIVersion string }
	if err := cmp.Or(err, decode(doc, &version)); err != nil {
		return err
	}
	type flat struct {
		*chainsawSettings
		Namespace *string
	}
	type grouped struct{ Discovery, Error, Execution, Namespace *chainsawSettings }
	all := &c.settings
	if version.APIVersion == chainsawV1 {
		c.config, c.catchPath = doc.JSON, []string{"spec", "catch"}
		return decode(doc, &struct{ Spec flat }{flat{all, &all.Name}})
	}
	c.config, c.catchPath = doc.JSON, []string{"spec", "error", "catch"}
	return decode(doc, &struct{ Spec grouped }{grouped{all, all, all, all}})
}

func (c *chainsaw) list(o Options, alone bool) ([]Test, error) {
	run, runErr := parseFilter(o.flag(c.settings.IncludeTestRegex, "--include-test-regex"))
	skip, skipErr := parseFilter(o.flag(c.settings.ExcludeTestRegex, "--exclude-test-regex"))
	selectors, _ := cutFlag(o.Args, "--selector")
	selector, err := labels.Parse(strings.Join(selectors, ","))
	if err != nil {
		err = fmt.Errorf("--selector is invalid: %w; correct it in the args", err)
	}
	if err := cmp.Or(runErr, skipErr, err); err != nil {
		return nil, o.fileError(o.Dir, err)
	}
	fullName := slices.Contains(o.Args, "--full-name") || o.flag(fmt.Sprint(c.settings.FullName), "--full-name") == "true"
	var tests []Test
	// The user's filters apply to the names in a run of the whole suite. A Command starts at the test's own folder.
	inSuite := subtests{}
	err = fs.WalkDir(os.DirFS(o.Dir), ".", func(path string, entry fs.DirEntry, err error) error {
		dir := filepath.Join(o.Dir, path)
		if err != nil {
			return o.fileError(dir, err)
		}
		if !entry.IsDir() {
			return nil
		}
		found, err := readChainsawTests(o, dir, o.flag(c.settings.TestFile, "--test-file"))
		inFolder := subtests{}
		for _, source := range slices.DeleteFunc(found, func(t chainsawTest) bool { return !selector.Matches(t.Metadata.Labels) }) {
			name := source.Metadata.Name
			if fullName {
				relative, _ := filepath.Rel(c.workDir, dir)
				name = relative + "[" + name + "]"
			}
			for _, test := range source.tests(alone) {
				test.subtest = inFolder.add(test.reported)
				test.ID = o.show(dir) + "[" + test.subtest + "]"
				if selects(run, skip, "chainsaw/"+inSuite.add(name)) {
					tests = append(tests, test)
				}
			}
		}
		return err
	})
	return tests, err
}

// readChainsawTests returns the tests of a folder's test file, or else the one test that its numbered files make up.
func readChainsawTests(o Options, dir, testFile string) ([]chainsawTest, error) {
	names := []string{testFile}
	if filepath.Ext(testFile) == "" {
		names = []string{testFile + ".yaml", testFile + ".yml"}
	}
	if i := slices.IndexFunc(names, func(name string) bool { return disk.Exists(filepath.Join(dir, name)) }); i >= 0 {
		path := filepath.Join(dir, names[i])
		docs, err := readDocuments(path, "Test")
		tests := make([]chainsawTest, len(docs))
		for i, doc := range docs {
			tests[i].file, tests[i].line = path, doc.Line
			err = cmp.Or(err, decode(doc, &tests[i]))
			if err == nil && tests[i].Metadata.Name == "" {
				err = &yamlfile.Error{Line: doc.Line, Reason: "the test has no name; set metadata.name"}
			}
		}
		if err != nil {
			return nil, o.fileError(path, err)
		}
		return tests, nil
	}
	if file := firstStep(dir, chainsawStepFile); file != "" {
		test := chainsawTest{file: file, line: 1}
		test.Metadata.Name = strings.ToLower(strings.ReplaceAll(filepath.Base(dir), "_", "-"))
		return []chainsawTest{test}, nil
	}
	return nil, nil
}

// tests returns a Test for each scenario, or one if there are no scenarios.
func (t chainsawTest) tests(alone bool) []Test {
	name, spec := t.Metadata.Name, t.Spec
	test := Test{Name: name, Dir: filepath.Dir(t.file), File: t.file, Line: t.line, Skipped: spec.Skip, reported: name}
	test.Concurrent = !alone && (spec.Concurrent == nil || *spec.Concurrent) && spec.Namespace == ""
	for key, value := range t.Metadata.Labels {
		test.Labels = append(test.Labels, key+"="+value)
		if value != "false" {
			test.Labels = append(test.Labels, key)
		}
	}
	slices.Sort(test.Labels)
	tests := slices.Repeat([]Test{test}, max(len(spec.Scenarios), 1))
	for i, scenario := range spec.Scenarios {
		tests[i].Name += "-" + cmp.Or(scenario.Name, fmt.Sprint("scenario-", i+1))
	}
	return tests
}

func (c *chainsaw) prepare(test Test, private string, onFailure []string) ([]byte, Command, error) {
	config := c.config
	if len(onFailure) > 0 {
		args := []string{}
		for _, arg := range onFailure[1:] {
			args = append(args, strings.ReplaceAll(arg, "$", "$$")) // Chainsaw expands variables in arguments.
		}
		// The suite's own timeout for commands may be too short to save evidence in.
		hook := json.RawMessage(`{"command":{"timeout":"1h"}}`)
		hook = set(set(hook, onFailure[0], "command", "entrypoint"), args, "command", "args")
		config = set(config, append([]json.RawMessage{hook}, c.settings.Catch...), c.catchPath...)
	}
	// Chainsaw reads a file's whole path as a glob, so the folders above workDir are left out of it.
	dir := test.Dir
	if relative, err := filepath.Rel(c.workDir, dir); err == nil && filepath.IsLocal(relative) {
		dir = "./" + relative
	}
	return config, Command{Dir: c.workDir, Argv: []string{
		"--report-format=JSON", "--report-path=" + private, "--report-name=" + reportName,
		"--pause-on-failure=false", "--repeat-count=1", "--full-name=false",
		// The folder's own tests come first, so a test of the same name below it gets a higher number.
		"--include-test-regex=^chainsaw$/" + exactly(test.subtest), "--exclude-test-regex=",
		// Without the slash, chainsaw would not enter a folder that is a link.
		dir + "/",
	}}, nil
}

func (c *chainsaw) result(test Test, data []byte) (Result, error) {
	var report struct {
		Tests []struct {
			BasePath, Name     string
			StartTime, EndTime time.Time
			Status             Status // Since version 0.2.15.
			Skipped            bool   // Before it.
			Steps              []struct {
				Name       string
				Operations []struct{ Failure *struct{ Error string } }
			}
		}
	}
	if err := json.Unmarshal(data, &report); err != nil {
		return Result{}, err
	}
	switch {
	case len(report.Tests) == 0 && test.Skipped: // Version 0.2.12 leaves skipped tests out.
		return Result{Status: Skipped}, nil
	case len(report.Tests) != 1:
		return Result{}, fmt.Errorf("it has %d tests", len(report.Tests))
	}
	ran := report.Tests[0]
	if ran.Name != test.reported || disk.Resolve(c.workDir, ran.BasePath) != test.Dir {
		return Result{}, fmt.Errorf("it has the test %s in %s", ran.Name, ran.BasePath)
	}
	duration := ran.EndTime.Sub(ran.StartTime)
	for _, step := range ran.Steps {
		for _, operation := range step.Operations {
			if operation.Failure != nil {
				return Result{Status: Failed, Step: step.Name, Message: cmp.Or(operation.Failure.Error, "the step failed"), Duration: duration}, nil
			}
		}
	}
	switch {
	case ran.Skipped || ran.Status == Skipped:
		return Result{Status: Skipped}, nil
	case ran.Status != Passed && ran.Status != "":
		return Result{}, fmt.Errorf("it has the status %q and no failed step", ran.Status)
	}
	return Result{Status: Passed, Duration: duration}, nil
}
