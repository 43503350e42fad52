package child

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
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

// LookPath searches the PATH of env. A nil env stands for this process's, as in os/exec, and a
// name with a slash for itself.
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
