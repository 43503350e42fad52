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
	"github.com/devloop-k8s/devloop/internal/disk"
)

// ko runs in a child process, because it reads its settings from the environment, logs globally, and cannot
// otherwise be stopped at once. ko always runs `go build` itself, so KO_GO_PATH points it at devloop's executable,
// which then acts as a fake go command.
const (
	// jobEnv holds the path of the job file, for the ko process and every process that it starts.
	jobEnv = "DEVLOOP_KO_JOB"
	// koArg is the argument that starts devloop as the ko process, and not as the fake go command.
	koArg = "__ko"
)

// The files in a job's scratch folder.
const (
	jobFile     = "job.json"
	resultFile  = "result.json"
	argsFile    = "args.json"
	archiveFile = "image.tar"
)

// koJob is the task of the ko process: to package Image or, if Image is nil, to complete Recipe.
type koJob struct {
	Recipe      Recipe
	Image       *ImageRequest
	ConfigFiles []string
	// Go is the real go command.
	Go                             string
	Scratch, Dir, CacheDir, Engine string
}

func (j koJob) path(name string) string { return filepath.Join(j.Scratch, name) }

type koResult struct {
	Recipe Recipe
	Ref    string
}

func (b *Builder) runKo(ctx context.Context, w scratchDir, job koJob) (result koResult, err error) {
	job.Scratch, job.Dir, job.CacheDir, job.Engine = w.dir, b.opts.Dir, b.opts.CacheDir, b.opts.Engine
	job.Go, err = child.FindGo(b.opts.Env)
	if err != nil {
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
	err = cmd.Start()
	if err == nil {
		if job.Image != nil && job.Image.Background {
			const niceness = 10
			// If this fails, packaging merely runs at the normal priority.
			_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, niceness)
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

// RunChild must be called first by main, and by the TestMain of tests that use a Builder. If a Builder started this
// process, as ko, the fake go command or a Go tool, RunChild does that job and returns the exit code and true. args may
// start with the program's name or leave it out.
func RunChild(args, env []string, stdin io.Reader, stdout, stderr io.Writer) (code int, handled bool) {
	if at := slices.Index(args, toolArg); at >= 0 && at <= 1 && len(args) > at+2 {
		if err := runTool(args[at+1], args[at+2:], env, stderr); err != nil {
			_, _ = fmt.Fprintln(stderr, err)
			return 1, true
		}
		return 0, true
	}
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
			err = job.answerBuild(args)
		case last == "env":
			err = job.answerEnv(stdout, stderr)
		default:
			err = job.answerList(stdin, stdout)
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

// answerBuild answers ko's `go build FLAGS... -o FILE PACKAGE`.
func (j koJob) answerBuild(args []string) error {
	first, out := slices.Index(args, "build")+1, len(args)-3
	if first == 0 || out < first || args[out] != "-o" {
		return fmt.Errorf("unexpected go command from ko: %q", args)
	}
	if j.Image != nil && j.Image.Uncompressed {
		// Give ko an empty file to compress. withBinary swaps in the real binary afterwards.
		return os.WriteFile(args[out+1], nil, 0o600)
	} else if j.Image != nil {
		return disk.LinkOrCopy(j.Image.Binary.Path, args[out+1])
	}
	if err := writeJSON(j.path(argsFile), args[first:out]); err != nil {
		return err
	}
	return errors.New("build stopped on purpose: devloop needed only its flags")
}

// answerEnv answers `go env`, which ko uses only for templates.
func (j koJob) answerEnv(stdout, stderr io.Writer) error {
	if j.Image != nil {
		return nil
	}
	cmd := exec.Command(j.Go, "env")
	cmd.Stdout, cmd.Stderr = stdout, stderr
	return cmd.Run()
}

// answerList acts as a go/packages driver. ko lists the package only to find kodata, which it expects beside the
// package's first file.
func (j koJob) answerList(request io.Reader, stdout io.Writer) error {
	if _, err := io.Copy(io.Discard, request); err != nil {
		return err
	}
	type listed struct {
		ID      string
		GoFiles []string
	}
	pkg := listed{ID: j.Recipe.Package, GoFiles: []string{filepath.Join(filepath.Dir(j.Recipe.Kodata), "main.go")}}
	return json.NewEncoder(stdout).Encode(struct {
		Roots    []string
		Packages []listed
	}{Roots: []string{pkg.ID}, Packages: []listed{pkg}})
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
