package child

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Getenv returns the last value of a variable, which is the one that a child process would see.
func Getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// Environ returns variables as an environment, sorted by name.
func Environ(variables map[string]string) []string {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// Expand replaces $(NAME) as Kubernetes does: an unknown name stays, and $$ is a dollar.
func Expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		} else if value, ok := env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

// LookPath searches the PATH in env, or this process's PATH if env is nil. A name with a slash is returned as it
// is.
func LookPath(env []string, name string) (string, error) {
	if strings.ContainsRune(name, filepath.Separator) {
		return name, nil
	} else if env == nil {
		return exec.LookPath(name)
	}
	for _, dir := range filepath.SplitList(Getenv(env, "PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// FindGo locates the go command as ko would.
func FindGo(env []string) (string, error) {
	program := cmp.Or(Getenv(env, "KO_GO_PATH"), "go")
	path, err := LookPath(env, program)
	if err != nil {
		return "", fmt.Errorf("find the go command: %w; install Go from https://go.dev/dl and put it on PATH", err)
	}
	return path, nil
}

// Go is Group for the go command. A nil env means this process's environment. If there is no go command, the result's
// Err says so, and Start returns that error.
func Go(ctx context.Context, dir string, env []string, args ...string) *Cmd {
	goTool, err := FindGo(env)
	cmd := Group(ctx, dir, env, goTool, args...)
	// With PWD set, the go command keeps the symbolic links in dir in the paths that it reports.
	cmd.Env = append(cmd.Environ(), "PWD="+dir)
	cmd.Err = err
	return cmd
}
