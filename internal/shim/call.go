package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/child"
)

// shimArg, followed by a Folder's path, a program's name and its real path, makes devloop that program's stand-in.
const shimArg = "__shim"

// program is what a stand-in does.
type program struct {
	run func(context.Context, *call) error
	// only is a shell pattern for the arguments, joined by spaces, of the calls that run needs to see. Other calls go
	// straight to the real program, which saves starting devloop. If it is "", run sees all.
	only string
}

const inPlace = `*' -i'*|*' -'[A-Za-z]i*|*' --in'*`

var programs = map[string]program{
	"kind": {run: runClusterTool}, "kwokctl": {run: runClusterTool}, "k3d": {run: runClusterTool}, "minikube": {run: runClusterTool},
	"docker": {run: runEngine}, "podman": {run: runEngine}, "nerdctl": {run: runEngine}, "ko": {run: runKo},
	"helm": {run: runHelm}, "make": {run: runMake},
	"kubectl":   {runKubectl, `*context[=\ ]kind-*|*context[=\ ]k3d-*|*[/=n\ ]cert-manager[/\ ]*|*' -k'*|*' --kustomize'*`},
	"kustomize": {runKustomizeEdit, `' edit '*`}, "sed": {runInPlace, inPlace}, "gsed": {runInPlace, inPlace}, "yq": {runInPlace, inPlace},
}

// rules decide which calls to skip. They may read the project's files, and change nothing.
type rules struct {
	settings
	made made
	// cwd has no symbolic links.
	cwd string
}

// call is one run of a stand-in.
type call struct {
	rules
	// path is that of the real program, and is "" if there is none.
	program, path  string
	args, env      []string
	stdin          io.Reader
	stdout, stderr io.Writer
	// tracked is nil until isTracked needs it.
	tracked map[string]bool
}

// exitStatus is the error of a real program that has already reported its failure.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// RunChild must be called first by main, and by the TestMain of tests that use a Folder. If this process is a stand-in,
// RunChild does its job and returns the exit code and true, unless the real program replaces the process. args leave out
// the program's name.
func RunChild(args, env []string, stdin io.Reader, stdout, stderr io.Writer) (code int, handled bool) {
	if len(args) < 4 || args[0] != shimArg || programs[args[2]].run == nil {
		return 0, false
	}
	c := &call{program: args[2], path: args[3], args: args[4:], env: env, stdin: stdin, stdout: stdout, stderr: stderr}
	err := c.load(args[1])
	if err == nil {
		err = programs[c.program].run(context.Background(), c)
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status), true
	} else if err != nil {
		_, _ = fmt.Fprintf(stderr, "devloop: %s: %v\n", c.program, err)
		return 1, true
	}
	return 0, true
}

func (c *call) load(folder string) error {
	// Ignore the error, since most programs also work in a folder that has been deleted.
	c.cwd, _ = syscall.Getwd()
	for _, r := range readRecords(folder) {
		c.made.add(r.Made)
	}
	content, err := os.ReadFile(filepath.Join(folder, settingsFile))
	if err != nil {
		return err
	}
	return json.Unmarshal(content, &c.settings)
}

// pass replaces this process with the real program, which so gets its streams and signals.
func (c *call) pass() error {
	if c.path == "" {
		return fmt.Errorf("this command needs the real %s, which is not on PATH; install it", c.program)
	}
	return syscall.Exec(c.path, append([]string{c.program}, c.args...), c.env)
}

// run runs the real program as a child, and passes signals on to it.
func (c *call) run() error {
	cmd := child.Guarded(&exec.Cmd{Path: c.path, Args: append([]string{c.program}, c.args...), Dir: c.cwd, Env: c.env,
		Stdin: c.stdin, Stdout: c.stdout, Stderr: c.stderr})
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	err := cmd.Wait()
	if failed, ok := errors.AsType[*exec.ExitError](err); !ok {
		return err
	} else if status := failed.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(128 + int(status.Signal()))
	}
	return exitStatus(cmd.ProcessState.ExitCode())
}

// decision says whether to skip a call. With no reason, the call goes to the real program.
type decision struct {
	// words name the step, without the program.
	words  []string
	reason string
	made   made
}

// skip records a step, and says so in the suite's output.
func (c *call) skip(d decision) error {
	step := Step{strings.Join(append([]string{c.program}, d.words...), " "), d.reason}
	c.made.add(d.made)
	_, _ = fmt.Fprintf(c.stderr, "devloop: skipped `%s`: %s\n", step.Command, step.Reason)
	file, err := os.OpenFile(filepath.Join(c.Folder, recordsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(record{step, d.made}), file.Close())
}

func (c *call) print(lines ...string) error {
	if len(lines) == 0 {
		return nil
	}
	_, err := fmt.Fprintln(c.stdout, strings.Join(lines, "\n"))
	return err
}
