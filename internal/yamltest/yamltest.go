// Package yamltest lets the user's own chainsaw or kuttl run one test at a time: it lists a suite's tests, prepares
// the command for one, and reads the result from the tool's report. It starts no process.
package yamltest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// The files in the folder of one Command.
const (
	configName = "config.yaml"
	reportName = "report.json"
)

// Options name a suite.
type Options struct {
	// Root is the project's folder, and Dir the suite's. Both are absolute.
	Root, Dir string
	// Args are further flags for the tool's test command, in which $(…) is not expanded yet. The path after --config
	// is relative to Root, and other paths are relative to the folder in which the user runs the tool.
	Args []string
}

// Test is one test. Each of the `scenarios` of a chainsaw test is a Test of its own.
type Test struct {
	// ID is unique in the project and the same in every checkout. Name may repeat.
	ID, Name string
	// Dir and File are absolute. File is empty for a kuttl test that has no steps.
	Dir, File string
	Line      int
	// Labels has each of the test's labels as "key=value", and as "key" unless the value is "false".
	Labels []string
	// Skipped says that the tool would skip the test, so there is no need to run it.
	Skipped bool
	// Concurrent says that the test may run beside others of its suite. Otherwise it must run alone.
	Concurrent bool

	// reported is the test's name in the report, and subtest the name by which the tool selects it.
	reported, subtest string
}

// Suite is the tests that one tool finds in one folder. Its methods may be called concurrently.
type Suite struct {
	// Tests is never empty. It leaves out what the tool's own filters exclude.
	Tests []Test
	// Parallel is the most tests that the tool would run at once.
	Parallel int
	// Watch lists the absolute paths of the folders, with all below them, and the files that define the suite.
	Watch []string
	// SkippedSteps describes what the suite's configuration asks for and no Command does. The user should be told.
	SkippedSteps []string
	// LeavesObjects says that the tool has no hook for a failure, and so is told not to clean up. Package scenario saves
	// evidence when a failed Command has ended, and removes what a passing one created. If the test's namespace then
	// cannot be removed, it fails the test, as the tool would have. It is not set if the suite itself skips
	// the clean-up.
	LeavesObjects bool

	tool tool
	args []string
	// programs are the names under which the tool is installed, and goPackage is its main package.
	programs  []string
	goPackage string
	// workDir is where the user would run the tool without devloop.
	root, workDir string
}

// tool is what differs between chainsaw and kuttl once the tests are listed.
type tool interface {
	// prepare returns the tool's configuration, and a Command whose Argv has only the arguments that follow the user's.
	prepare(test Test, private string, onFailure []string) (config []byte, command Command, err error)
	// result returns what a report says of a test, or an error if the report is not one of exactly that test.
	result(test Test, report []byte) (Result, error)
}

// Run has the settings for one run of a test.
type Run struct {
	// Program is the result of FindProgram.
	Program string
	// Private is an absolute folder that receives the tool's configuration, report and kubeconfig. The caller removes it.
	Private string
	// Expand, if set, replaces the variables in one of Options.Args.
	Expand func(string) string
	// OnFailure, if set, is a command that chainsaw runs, and waits for, when a step has failed: before the suite's own
	// `catch`, `finally` and clean-up. It may run more than once. It does not run for an error in the bindings of a test
	// or step, nor for a failure in the last step's `finally` or in the clean-up; only the Result tells of those.
	OnFailure []string
}

// Command runs exactly one test, against the cluster that KUBECONFIG names. It reads no input. When it has ended,
// the caller kills its process group, because kuttl does not stop the children of a background command.
type Command struct {
	Argv []string
	Dir  string
	// Env is to be added to the process's environment.
	Env []string

	tool   tool
	test   Test
	report string
}

// Command writes the files for one run of a test, and returns the command that runs it.
func (s *Suite) Command(test Test, run Run) (*Command, error) {
	// A new folder cannot hold the report of an earlier run.
	private, err := os.MkdirTemp(run.Private, "run-")
	if err != nil {
		return nil, err
	}
	config, command, err := s.tool.prepare(test, private, run.OnFailure)
	if err != nil {
		return nil, err
	}
	argv := []string{run.Program, "test"}
	for _, arg := range s.args {
		if run.Expand != nil {
			arg = run.Expand(arg)
		}
		argv = append(argv, arg)
	}
	configPath := filepath.Join(private, configName)
	command.Argv = append(append(argv, command.Argv...), "--config="+configPath)
	command.tool, command.test, command.report = s.tool, test, filepath.Join(private, reportName)
	// The tools' YAML reader drops a last line that has no line end and exactly fills its buffer.
	return &command, disk.WritePrivate(configPath, append(slices.Clip(config), '\n'))
}

// Status is a test's verdict.
type Status string

// The verdicts.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Result is how one run of a test ended.
type Result struct {
	Status Status
	// Step names the step that failed first, if the report tells it. Message is set for every failure.
	Step, Message string
	// Duration is 0 if the report does not tell it.
	Duration time.Duration
}

// Result reads the report of a command that has ended. A test passes only if both the report and the exit code say
// so, because neither tool puts every failure into its report.
func (c *Command) Result(exitCode int) Result {
	ended := fmt.Sprintf("%s ended with exit code %d", filepath.Base(c.Argv[0]), exitCode)
	report, err := os.ReadFile(c.report)
	if err != nil {
		return Result{Status: Failed, Message: ended + " and left no report; its output has the cause"}
	}
	result, err := c.tool.result(c.test, report)
	switch {
	case err != nil:
		return Result{Status: Failed, Message: fmt.Sprintf("%s, and its report has no result for %s: %v; see its output", ended, c.test.Name, err)}
	case exitCode != 0 && result.Status != Failed:
		return Result{Status: Failed, Message: ended + "; its report does not have the cause, so see its output", Duration: result.Duration}
	}
	return result
}
