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
	spec      chainsawSpec
}

// chainsawSpec is a configuration's spec in version v1alpha2.
type chainsawSpec struct {
	Discovery chainsawDiscovery
	Error     struct{ Catch []json.RawMessage }
	Execution struct{ Parallel int }
	Namespace struct {
		Name     string
		Template namespaceTemplate
	}
}

type chainsawDiscovery struct {
	TestFile, IncludeTestRegex, ExcludeTestRegex string
	FullName                                     bool
}

// namespaceTemplate is kept as JSON, because an expression may stand in place of any part of it.
type namespaceTemplate struct{ json.RawMessage }

func (t namespaceTemplate) name() string {
	var template struct{ Metadata struct{ Name string } }
	_ = json.Unmarshal(t.RawMessage, &template)
	return template.Metadata.Name
}

type chainsawTest struct {
	Metadata struct {
		Name   string
		Labels labels.Set
	}
	Spec struct {
		Skip              bool
		Concurrent        *bool
		Namespace         string
		NamespaceTemplate namespaceTemplate
		Scenarios         []struct{ Name string }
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
	c := &chainsaw{workDir: workDir}
	if err := c.readConfig(path); err != nil {
		return nil, o.fileError(path, err)
	}
	parallel, err := o.parallel(c.spec.Execution.Parallel)
	if err != nil {
		return nil, err
	}
	s := &Suite{Parallel: cmp.Or(parallel, runtime.GOMAXPROCS(0)), Watch: []string{o.Dir}, tool: c, args: o.Args, root: o.Root, workDir: workDir}
	if path != "" {
		s.Watch = append(s.Watch, path)
	}
	alone := parallel == 1 || sharesNamespace(o.flag(c.spec.Namespace.Name, "--namespace")) || c.spec.Namespace.Template.name() != ""
	s.Tests, err = c.list(o, alone)
	if err != nil {
		return nil, err
	}
	if len(s.Tests) == 0 {
		return nil, fmt.Errorf("%s: chainsaw finds no test there; name a folder with a chainsaw-test.yaml in or below it, and check chainsaw's filters", o.show(o.Dir))
	}
	return s, nil
}

func (c *chainsaw) readConfig(path string) error {
	doc, err := readConfig(path, chainsawV2, "Configuration")
	if err != nil {
		return err
	}
	var version struct{ APIVersion string }
	if err := decode(doc, &version); err != nil {
		return err
	}
	c.config, c.spec.Discovery.TestFile = doc.JSON, "chainsaw-test"
	switch version.APIVersion {
	case chainsawV2:
		c.catchPath = []string{"spec", "error", "catch"}
		return decode(doc, &struct{ Spec *chainsawSpec }{&c.spec})
	case chainsawV1:
		// Version v1alpha1 has the same settings, without the groups.
		var flat struct {
			Spec struct {
				chainsawDiscovery
				Catch             []json.RawMessage
				Parallel          int
				Namespace         string
				NamespaceTemplate namespaceTemplate
			}
		}
		old := &flat.Spec
		old.chainsawDiscovery, c.catchPath = c.spec.Discovery, []string{"spec", "catch"}
		err := decode(doc, &flat)
		c.spec.Discovery, c.spec.Error.Catch, c.spec.Execution.Parallel = old.chainsawDiscovery, old.Catch, old.Parallel
		c.spec.Namespace.Name, c.spec.Namespace.Template = old.Namespace, old.NamespaceTemplate
		return err
	}
	return &yamlfile.Error{Line: doc.Line, Reason: fmt.Sprintf("the apiVersion %q is unknown; use %s", version.APIVersion, chainsawV2)}
}

func (c *chainsaw) list(o Options, alone bool) ([]Test, error) {
	discovery := c.spec.Discovery
	run, runErr := parseFilter(o.flag(discovery.IncludeTestRegex, "--include-test-regex"))
	skip, skipErr := parseFilter(o.flag(discovery.ExcludeTestRegex, "--exclude-test-regex"))
	selectors, _ := cutFlag(o.Args, "--selector")
	selector, err := labels.Parse(strings.Join(selectors, ","))
	if err != nil {
		err = fmt.Errorf("--selector is invalid: %w; correct it in the args", err)
	}
	if err := cmp.Or(runErr, skipErr, err); err != nil {
		return nil, o.fileError(o.Dir, err)
	}
	dirs, err := folders(o)
	if err != nil {
		return nil, err
	}
	fullName := slices.Contains(o.Args, "--full-name") || o.flag(fmt.Sprint(discovery.FullName), "--full-name") == "true"
	var tests []Test
	// The user's filters apply to the names in a run of the whole suite. A Command starts at the test's own folder.
	inSuite := subtests{}
	for _, dir := range dirs {
		found, err := readChainsawTests(o, dir, o.flag(discovery.TestFile, "--test-file"))
		if err != nil {
			return nil, err
		}
		inFolder := subtests{}
		for _, source := range found {
			if !selector.Matches(source.Metadata.Labels) {
				continue
			}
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
	}
	return tests, nil
}

// folders returns the suite's folder and those below it, in chainsaw's order.
func folders(o Options) (dirs []string, err error) {
	err = fs.WalkDir(os.DirFS(o.Dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return o.fileError(filepath.Join(o.Dir, path), err)
		}
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(o.Dir, path))
		}
		return nil
	})
	slices.Sort(dirs)
	return dirs, err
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
	// The walk has read this folder already.
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && chainsawStepFile.MatchString(entry.Name()) {
			test := chainsawTest{file: filepath.Join(dir, entry.Name()), line: 1}
			test.Metadata.Name = strings.ToLower(strings.ReplaceAll(filepath.Base(dir), "_", "-"))
			return []chainsawTest{test}, nil
		}
	}
	return nil, nil
}

// tests returns a Test for each scenario, or one if there are no scenarios.
func (t chainsawTest) tests(alone bool) []Test {
	name, spec := t.Metadata.Name, t.Spec
	test := Test{Name: name, Dir: filepath.Dir(t.file), File: t.file, Line: t.line, Skipped: spec.Skip, reported: name}
	test.Concurrent = !alone && (spec.Concurrent == nil || *spec.Concurrent) && spec.Namespace == "" && spec.NamespaceTemplate.name() == ""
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

func (*chainsaw) programs() ([]string, string) {
	return []string{"chainsaw"}, "with `go install github.com/kyverno/chainsaw@latest`"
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
		config = set(config, append([]json.RawMessage{hook}, c.spec.Error.Catch...), c.catchPath...)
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
