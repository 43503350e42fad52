package manifest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// maxStderrBytes is how much of the end of a failed command's standard error is shown.
const maxStderrBytes = 8 << 10

// addCommand adds the objects that a command prints.
func (r *Rendered) addCommand(ctx context.Context, source config.Manifest, o Options) error {
	name := "`" + shell.Command(source.Command...) + "`"
	var objects []Object
	output, err := runCommand(ctx, source.Command, o)
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	} else {
		objects, err = decodeOutput(name, output, keepAll)
	}
	r.Objects, r.Globs = append(r.Objects, objects...), append(r.Globs, source.Watch...)
	if err == nil && len(objects) == 0 {
		r.Warnings = append(r.Warnings, name+": printed no objects; it has to write them to its standard output")
	}
	if source.Watch == nil && !r.addNamedInputs(source.Command, o.Dir, err != nil) {
		r.Warnings = append(r.Warnings, name+": names no file, so no edit runs it again; list its inputs under watch in "+config.FileName)
	}
	return err
}

// addNamedInputs adds the files and folders that a command's arguments name, and reports whether there are any. If
// the command failed, it also adds paths that do not exist, since one of them may be the cause.
func (r *Rendered) addNamedInputs(words []string, dir string, failed bool) (found bool) {
	if !strings.Contains(words[0], "/") {
		words = words[1:]
	}
	for _, word := range words {
		for _, path := range slices.Compact([]string{word, word[strings.LastIndex(word, "=")+1:]}) {
			if path == "" || strings.HasPrefix(path, "-") {
				continue
			}
			path = disk.Resolve(dir, path)
			switch info, err := os.Stat(path); {
			case errors.Is(err, os.ErrNotExist) && failed:
				r.Files, r.Dirs, found = append(r.Files, path), append(r.Dirs, path), true
			case err != nil:
			case info.Mode().IsRegular():
				r.Files, found = append(r.Files, path), true
			// A folder above the project, as in --set prefix=/, is too much to watch.
			case info.IsDir() && !strings.HasPrefix(dir, strings.TrimSuffix(path, "/")+"/"):
				r.Dirs, found = append(r.Dirs, path), true
			}
		}
	}
	return found
}

func runCommand(ctx context.Context, words []string, o Options) ([]byte, error) {
	env := append([]string{}, o.Env...)
	if o.Cluster != nil {
		kubeconfig, err := o.Cluster(ctx)
		if err != nil {
			return nil, err
		}
		env = append(env, "KUBECONFIG="+kubeconfig)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdout, stderr := &boundedOutput{overflow: cancel}, &outputTail{}
	cmd := child.Group(ctx, o.Dir, append(env, "PWD="+o.Dir), words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w; install it, or correct the command in %s", err, config.FileName)
	}
	switch err := cmd.Wait(); {
	case stdout.overflowed:
		return nil, fmt.Errorf("printed more than the limit of %d MiB; split it into several commands", maxManifestMiB)
	case errors.Is(err, exec.ErrWaitDelay):
		_ = cmd.Cancel()
		return nil, errors.New("exited, but a process that it started keeps its output open; wait for that process, or redirect its output")
	case err != nil:
		return nil, fmt.Errorf("%w%s", err, strings.TrimRight("\n"+strings.ToValidUTF8(string(stderr.data), ""), " \r\n"))
	}
	return stdout.data, nil
}

// boundedOutput collects a command's output, and calls overflow once that exceeds maxManifestMiB.
type boundedOutput struct {
	data       []byte
	overflow   func()
	overflowed bool
}

func (b *boundedOutput) Write(p []byte) (int, error) {
	b.overflowed = b.overflowed || len(b.data)+len(p) > maxManifestMiB<<20
	if b.overflowed {
		b.overflow()
	} else {
		b.data = append(b.data, p...)
	}
	return len(p), nil
}

// outputTail holds the last maxStderrBytes bytes.
type outputTail struct{ data []byte }

func (t *outputTail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(len(t.data)-maxStderrBytes, 0):]
	return len(p), nil
}
