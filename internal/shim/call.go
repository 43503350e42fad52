package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// shimArg, followed by a Folder's path, a program's name and its real path, makes devloop that program's stand-in.
const shimArg = "__shim"

// programs holds what each stand-in does.
var programs = map[string]func(context.Context, *call) error{
	"kind": runClusterTool, "kwokctl": runClusterTool, "k3d": runClusterTool, "minikube": runClusterTool,
	"docker": runEngine, "podman": runEngine, "nerdctl": runEngine, "ko": runKo,
	"kubectl": runKubectl, "helm": runHelm, "kustomize": runKustomize, "make": runMake,
}

// call is one run of a stand-in.
type call struct {
	world
	made   made
	folder string
	// path is that of the real program, and is "" if there is none.
	program, path string
	args, env     []string
	// cwd has no symbolic links.
	cwd            string
	stdin          io.Reader
	stdout, stderr io.Writer
}

// exitStatus is the error of a real program that has already reported its failure.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// RunChild must be called first by main, and by the TestMain of tests that use a Folder. If this process is a stand-in,
// RunChild does its job and returns the exit code and true, unless the real program replaces the process. args leave out
// the program's name.
func RunChild(args, env []string, stdin io.Reader, stdout, stderr io.Writer) (code int, handled bool) {
	if len(args) < 4 || args[0] != shimArg || programs[args[2]] == nil {
		return 0, false
	}
	c := &call{folder: args[1], program: args[2], path: args[3], args: args[4:], env: env, stdin: stdin, stdout: stdout, stderr: stderr}
	err := c.load()
	if err == nil {
		err = programs[c.program](context.Background(), c)
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status), true
	} else if err != nil {
		_, _ = fmt.Fprintf(stderr, "devloop: %s: %v\n", c.program, err)
		return 1, true
	}
	return 0, true
}

func (c *call) load() error {
	// Ignore the error, since most programs also work in a folder that has been deleted.
	c.cwd, _ = syscall.Getwd()
	for _, r := range readRecords(c.folder) {
		c.made.add(r.Made)
	}
	settings, err := os.ReadFile(filepath.Join(c.folder, worldFile))
	if err != nil {
		return err
	}
	return json.Unmarshal(settings, &c.world)
}

// pass replaces this process with the real program, which so gets its streams and signals.
func (c *call) pass() error {
	if c.path == "" {
		return fmt.Errorf("this command needs the real %s, which is not on PATH; install it", c.program)
	}
	return syscall.Exec(c.path, append([]string{c.program}, c.args...), c.env)
}

// rules decide which calls to skip. They may read the project's files, and change nothing.
type rules struct {
	world
	made made
	cwd  string
	env  []string
}

func (c *call) rules() rules { return rules{c.world, c.made, c.cwd, c.env} }

// decision says whether to skip a call. With no reason, the call goes to the real program.
type decision struct {
	// words name the step, without the program.
	words  []string
	reason string
	made   made
}

func (c *call) act(d decision) error {
	if d.reason == "" {
		return c.pass()
	}
	return c.skip(d)
}

// skip records a step, and says so in the suite's output.
func (c *call) skip(d decision) error {
	step := Step{strings.Join(append([]string{c.program}, d.words...), " "), d.reason}
	c.made.add(d.made)
	_, _ = fmt.Fprintf(c.stderr, "devloop: skipped `%s`: %s\n", step.Command, step.Reason)
	file, err := os.OpenFile(filepath.Join(c.folder, recordsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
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

// arguments are a command line, split into its flags and its other words.
type arguments struct {
	words []string
	// flags holds each flag's values, by its name without dashes.
	flags map[string][]string
}

// parse splits a command line as getopt does. The real programs have too many flags, which differ by version, to declare
// them all for a flag library.
func parse(args []string, takesValue func(flag string) bool) arguments {
	a := arguments{flags: map[string][]string{}}
	for i := 0; i < len(args); i++ {
		name, value, joined := "", "", false
		switch arg := args[i]; {
		case arg == "--":
			a.words = append(a.words, args[i+1:]...)
			return a
		case strings.HasPrefix(arg, "--"):
			name, value, joined = strings.Cut(arg[2:], "=")
		case len(arg) > 1 && arg[0] == '-':
			for name, value = arg[1:2], arg[2:]; value != "" && value[0] != '=' && !takesValue(name); name, value = value[:1], value[1:] {
				a.flags[name] = append(a.flags[name], "")
			}
			value, joined = strings.TrimPrefix(value, "="), value != ""
		default:
			a.words = append(a.words, arg)
			continue
		}
		if !joined && takesValue(name) && i+1 < len(args) {
			i++
			value = args[i]
		}
		a.flags[name] = append(a.flags[name], value)
	}
	return a
}

// oneOf returns a test for the names in a list that is separated by spaces.
func oneOf(names string) func(string) bool {
	return func(name string) bool { return slices.Contains(strings.Fields(names), name) }
}

func noneOf(names string) func(string) bool {
	return func(name string) bool { return !oneOf(names)(name) }
}

// word returns the word at index i, or "".
func (a arguments) word(i int) string {
	if i >= len(a.words) {
		return ""
	}
	return a.words[i]
}

func (a arguments) all(flags ...string) (values []string) {
	for _, flag := range flags {
		values = append(values, a.flags[flag]...)
	}
	return values
}

func (a arguments) last(flags ...string) string { return last(a.all(flags...)) }

func last(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[len(words)-1]
}

// every reports whether there are items, and all pass the test.
func every[T any](items []T, test func(T) bool) bool {
	return len(items) > 0 && !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}

// variables returns the entries that have the form NAME=VALUE.
func variables(entries []string) map[string]string {
	values := map[string]string{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			values[name] = value
		}
	}
	return values
}
