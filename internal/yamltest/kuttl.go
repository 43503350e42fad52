package yamltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// kuttlParallel is kuttl's limit where none is set.
const kuttlParallel = 8

// enterScript runs its arguments in the suite's workDir.
const enterScript = "in-project.sh"

var kuttlStepFile = regexp.MustCompile(`^\d+-`)

// kuttl writes a file named kubeconfig into its working folder. So it runs in the private folder, with a
// configuration in which paths are absolute and the suite's commands first change to workDir.
type kuttl struct {
	workDir string
	config  json.RawMessage
}

type kuttlSuite struct {
	TestDirs, ManifestDirs       []string
	CRDDir, Namespace            string
	Parallel                     int
	StartKIND, StartControlPlane bool
	SkipDelete                   bool
	Commands                     []struct {
		Command, Script string
		Background      bool
	}
}

// OpenKuttl lists the kuttl tests of a folder. It does not need the tool. The folder holds either a folder for each
// test, or a configuration with testDirs, or some of the testDirs of a configuration above it.
func OpenKuttl(o Options) (*Suite, error) {
	if err := o.checkArgs("--kind-config"); err != nil {
		return nil, err
	}
	path, workDir := o.findConfig("kuttl-test.yaml")
	var suite kuttlSuite
	var written struct{ Commands []json.RawMessage }
	doc, err := readConfig(path, "kuttl.dev/v1beta1", "TestSuite")
	if err := cmp.Or(err, decode(doc, &suite), decode(doc, &written)); err != nil {
		return nil, o.fileError(path, err)
	}
	// Paths in the configuration are relative to where the user runs kuttl, which may be either of two folders.
	if paths := slices.Concat(suite.TestDirs, suite.ManifestDirs, []string{suite.CRDDir}); paths[0] != "" {
		for _, other := range []string{o.Root, filepath.Dir(path)} {
			if !disk.Exists(disk.Resolve(workDir, paths[0])) && disk.Exists(disk.Resolve(other, paths[0])) {
				workDir = other
			}
		}
	}
	parallel, skipDelete := o.parallel(suite.Parallel), suite.SkipDelete || slices.Contains(o.Args, "--skip-delete") || slices.Contains(o.Args, "--skip-delete=true")
	k := &kuttl{workDir: workDir, config: set(doc.JSON, json.RawMessage("null"), "config")} // That field can name a cluster.
	s := &Suite{Parallel: cmp.Or(parallel, kuttlParallel), LeavesObjects: !skipDelete, tool: k, root: o.Root, workDir: workDir,
		programs: []string{"kubectl-kuttl", "kuttl"}, goPackage: "github.com/kudobuilder/kuttl/cmd/kubectl-kuttl"}
	installed := k.moveManifests(o, suite, s)
	commands := k.moveCommands(suite, written.Commands, s)
	if suite.StartKIND || suite.StartControlPlane {
		s.SkippedSteps = append(s.SkippedSteps, "starting a cluster of the suite's own: its tests use devloop's")
	}
	dirs := resolve(workDir, suite.TestDirs...)
	if filepath.Dir(path) != o.Dir {
		dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !within(o.Dir, dir) })
	}
	if len(dirs) == 0 {
		dirs = []string{o.Dir}
	}
	s.Watch = resolve(workDir, slices.Concat(dirs, installed, []string{path})...)
	// Each process repeats the suite's set-up, and what it made is removed after the test.
	concurrent := parallel != 1 && len(installed)+commands == 0 && !sharesNamespace(o.flag(suite.Namespace, "--namespace", "-n"))
	s.Tests, err = listKuttl(o, dirs, concurrent)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// moveManifests makes the folders that the suite installs absolute, and returns them. It sets the suite's args to
// those that do not name such folders.
func (k *kuttl) moveManifests(o Options, suite kuttlSuite, s *Suite) []string {
	_, args := cutFlag(o.Args, "--crd-dir")
	named, args := cutFlag(args, "--manifest-dir")
	if len(named) > 0 {
		suite.ManifestDirs = strings.Split(strings.Join(named, ","), ",")
	}
	crds, manifests := resolve(k.workDir, o.flag(suite.CRDDir, "--crd-dir")), resolve(k.workDir, suite.ManifestDirs...)
	s.args, k.config = args, set(set(k.config, strings.Join(crds, ""), "crdDir"), manifests, "manifestDirs")
	return append(crds, manifests...)
}

// moveCommands makes the suite's commands run in workDir, and returns how many will run. It skips those that start the
// operator, because with a second one, perhaps an old build, a test could pass on code that is not on the disk.
func (k *kuttl) moveCommands(suite kuttlSuite, written []json.RawMessage, s *Suite) int {
	var commands []json.RawMessage
	for i, c := range suite.Commands {
		switch text := c.Command + c.Script; {
		case startsOperator(text, c.Background):
			s.SkippedSteps = append(s.SkippedSteps, fmt.Sprintf("the command %q, which seems to start a second operator: "+
				"if it does something else that the tests need, give that a command or script of its own", strings.TrimSpace(text)))
		case c.Command != "":
			commands = append(commands, set(written[i], "sh "+enterScript+" "+c.Command, "command"))
		default:
			commands = append(commands, set(written[i], k.enter()+c.Script, "script"))
		}
	}
	k.config = set(k.config, commands, "commands")
	return len(commands)
}

func (k *kuttl) enter() string { return "cd " + shellescape.Quote(k.workDir) + " || exit; " }

func listKuttl(o Options, dirs []string, concurrent bool) ([]Test, error) {
	run, err := parseFilter("//" + o.flag("", "--test"))
	if err != nil {
		return nil, o.fileError(o.Dir, err)
	}
	var tests []Test
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, o.fileError(dir, err)
		}
		names := subtests{}
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			name, path := entry.Name(), filepath.Join(dir, entry.Name())
			test := Test{ID: o.show(path), Name: name, Dir: path, Concurrent: concurrent, reported: name, subtest: names.add(name)}
			if file := firstStep(path, kuttlStepFile); file != "" {
				test.File, test.Line = file, 1
			}
			if selects(run, nil, "kuttl/harness/"+test.subtest) {
				tests = append(tests, test)
			}
		}
	}
	if !slices.ContainsFunc(tests, func(test Test) bool { return test.File != "" }) {
		return nil, fmt.Errorf("%s: kuttl finds no test with a step there; name the folder that has a folder for each test, and check --test", o.show(o.Dir))
	}
	return tests, nil
}

func (k *kuttl) prepare(test Test, private string, _ []string) ([]byte, Command, error) {
	err := errors.Join(
		disk.WritePrivate(filepath.Join(private, enterScript), []byte(k.enter()+`exec "$@"`+"\n")),
		// Kuttl puts the bin folder of its working folder on the PATH of a test's commands.
		os.Symlink(filepath.Join(k.workDir, "bin"), filepath.Join(private, "bin")))
	// Kuttl expands $PWD in a command from its own environment.
	return k.config, Command{Dir: private, Env: []string{"PWD=" + k.workDir}, Argv: []string{
		"--report=json", "--artifacts-dir=" + private, "--report-name=" + strings.TrimSuffix(reportName, ".json"),
		"--start-kind=false", "--start-control-plane=false", "--attach-control-plane-output=false", "--skip-delete",
		"--test=" + exactly(test.subtest), filepath.Dir(test.Dir),
	}}, err
}

// kuttlReport is any level of a report. A test is a Testsuite with a Testcase for each step, or only a Testcase in
// older versions and with `reportGranularity: test`.
type kuttlReport struct {
	Name, Time          string
	Failure             *struct{ Message, Text string }
	Testsuite, Testcase []kuttlReport
}

func (*kuttl) result(test Test, data []byte) (Result, error) {
	var report kuttlReport
	if err := json.Unmarshal(data, &report); err != nil {
		return Result{}, err
	}
	if report.Failure != nil {
		return Result{Status: Failed, Step: "the suite's set-up", Message: report.Failure.Message}, nil
	}
	var tests []kuttlReport
	for _, dir := range report.Testsuite {
		tests = slices.Concat(tests, dir.Testsuite, dir.Testcase)
	}
	if len(tests) != 1 {
		return Result{}, fmt.Errorf("it has %d tests", len(tests))
	}
	ran := tests[0]
	if ran.Name != test.reported {
		return Result{}, fmt.Errorf("it has the test %s", ran.Name)
	}
	duration, _ := time.ParseDuration(ran.Time + "s")
	for _, step := range append(ran.Testcase, ran) {
		if failure := step.Failure; failure != nil {
			name, inStep := strings.CutPrefix(failure.Message, "failed in step ")
			if !inStep {
				name = "setup"
			}
			return Result{Status: Failed, Step: name, Message: cmp.Or(failure.Text, failure.Message), Duration: duration}, nil
		}
	}
	return Result{Status: Passed, Duration: duration}, nil
}
