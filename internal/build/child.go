package build

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/child"
)

// ko runs in a child process because it takes its settings from the environment, logs globally
// and cannot otherwise be stopped at once. It always runs `go build` itself, so the child's go
// command is devloop once more, as a stand-in.
const (
	// jobEnv names the job file, in the child and in everything that it starts.
	jobEnv = "DEVLOOP_KO_JOB"
	// koArg tells the child from the stand-in.
	koArg = "__ko"
)

// The files in a job's workspace.
const (
	jobFile     = "job.json"
	resultFile  = "result.json"
	argsFile    = "args.json"
	archiveFile = "image.tar"
)

const backgroundNiceness = 10

// koJob is the child's task: to package Image, or where that is nil, to complete Recipe.
type koJob struct {
	Recipe      Recipe
	Image       *ImageRequest
	ConfigFiles []string
	// Go is the real go command.
	Go                               string
	Workspace, Dir, CacheDir, Engine string
}

func (j koJob) path(name string) string { return filepath.Join(j.Workspace, name) }

type koResult struct {
	Recipe Recipe
	Ref    string
}

func (b *Builder) runKo(ctx context.Context, w workspace, job koJob) (result koResult, err error) {
	job.Workspace, job.Dir, job.CacheDir, job.Engine = w.dir, b.opts.Dir, b.opts.CacheDir, b.opts.Engine
	if job.Go, err = child.FindGo(b.opts.Env); err != nil {
		return result, err
	}
	if err := writeJSON(job.path(jobFile), job); err != nil {
		return result, err
	}
	env := []string{jobEnv + "=" + job.path(jobFile), "KO_GO_PATH=" + b.opts.Self, "KOCACHE=", "PWD=" + job.Dir, "GIT_OPTIONAL_LOCKS=0"}
	if job.Image != nil {
		// Packaging needs neither `go list` nor the git commands behind ko's templates.
		env = append(env, "GOPACKAGESDRIVER="+b.opts.Self, "GIT_DIR="+w.dir)
	}
	cmd := child.Group(ctx, job.Dir, mergeEnv(b.opts.Env, w.env(), env), b.opts.Self, koArg)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err = cmd.Start(); err == nil {
		if job.Image != nil && job.Image.Background {
			// At the normal priority the image is just as right.
			_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, backgroundNiceness)
		}
		err = cmd.Wait()
	}
	switch {
	case ctx.Err() != nil:
		return result, ctx.Err()
	case err != nil && stderr.Len() > 0:
		return result, errors.New(strings.TrimSpace(stderr.String()))
	case err != nil:
		return result, fmt.Errorf("run ko: %w", err)
	}
	err = readJSON(job.path(resultFile), &result)
	return result, err
}

// RunChild must be called first by main, and by the TestMain of tests that use a Builder. Where
// this process is a Builder's ko or its stand-in for the go command, RunChild does that job and
// returns the exit code and true. args may start with the program's name or leave it out.
func RunChild(args, env []string, stdin io.Reader, stdout, stderr io.Writer) (code int, handled bool) {
	file := child.Getenv(env, jobEnv)
	if file == "" || len(args) == 0 {
		return 0, false
	}
	var job koJob
	err := readJSON(file, &job)
	if err == nil {
		switch last := args[len(args)-1]; {
		case last == koArg:
			err = job.run(context.Background(), env)
		case slices.Contains(args, "-o"):
			err = job.standInForBuild(args)
		case last == "env":
			err = job.standInForEnv(stdout, stderr)
		default:
			err = job.standInForList(stdin, stdout)
		}
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, err)
		return 1, true
	}
	return 0, true
}

func (j koJob) run(ctx context.Context, env []string) (err error) {
	log.SetOutput(io.Discard)
	var result koResult
	if j.Image != nil {
		result.Ref, err = j.writeImage(ctx, env)
	} else {
		result.Recipe, err = j.completeRecipe(ctx, env)
	}
	if err != nil {
		return err
	}
	return writeJSON(j.path(resultFile), result)
}

// standInForBuild answers ko's `go build FLAGS... -o FILE PACKAGE`.
func (j koJob) standInForBuild(args []string) error {
	first, out := slices.Index(args, "build")+1, len(args)-3
	if first == 0 || out < first || args[out] != "-o" {
		return fmt.Errorf("unexpected go command from ko: %q", args)
	}
	if j.Image != nil && j.Image.Uncompressed {
		// withBinary fills it in.
		return os.WriteFile(args[out+1], nil, 0o600)
	} else if j.Image != nil {
		return linkOrCopy(j.Image.Binary.Path, args[out+1])
	}
	if err := writeJSON(j.path(argsFile), args[first:out]); err != nil {
		return err
	}
	return errors.New("the flags are recorded, and ko need go no further")
}

// standInForEnv answers `go env`, which ko uses only for templates.
func (j koJob) standInForEnv(stdout, stderr io.Writer) error {
	if j.Image != nil {
		return nil
	}
	cmd := exec.Command(j.Go, "env")
	cmd.Stdout, cmd.Stderr = stdout, stderr
	return cmd.Run()
}

// standInForList answers as a go/packages driver. ko asks only in order to find kodata, which it
// takes to be beside the package's first file.
func (j koJob) standInForList(request io.Reader, stdout io.Writer) error {
	if _, err := io.Copy(io.Discard, request); err != nil {
		return err
	}
	type listed struct {
		ID      string
		GoFiles []string
	}
	return json.NewEncoder(stdout).Encode(struct {
		Roots    []string
		Packages []listed
	}{
		Roots:    []string{j.Recipe.Package},
		Packages: []listed{{ID: j.Recipe.Package, GoFiles: []string{filepath.Join(filepath.Dir(j.Recipe.Kodata), "main.go")}}},
	})
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
