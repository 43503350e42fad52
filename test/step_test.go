package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// A cluster is slow to start, so most tests here run several steps, one after another, on one project.
// Each step is a subtest. A failed step is rolled back, and skips only the steps that say that they need it:
//
//	up := p.step("up", ...)
//	p.after(up).step("reload", ...)

// stepResult says whether later steps can rely on the state that a step leaves.
type stepResult struct {
	// failedStep names the step itself if it failed, or the failed step for which it was skipped.
	failedStep string
}

func (r stepResult) ok() bool { return r.failedStep == "" }

// after returns the project for steps that need the state that the given steps leave.
func (p *project) after(steps ...stepResult) *project {
	next := *p
	next.needs = slices.Concat(p.needs, steps)
	return &next
}

// step runs a subtest, or skips it if a step that it needs has failed.
func (p *project) step(name string, run func(t *testing.T, p *project)) stepResult {
	parent := p.t.(*testing.T)
	for _, needed := range p.needs {
		if !needed.ok() {
			parent.Run(name, func(t *testing.T) { t.Skipf("needs the step %q, which failed", needed.failedStep) })
			return needed
		}
	}
	before := p.checkpoint()
	if parent.Run(name, func(t *testing.T) { run(t, p.in(t)) }) {
		return stepResult{}
	}
	p.rollBack(name, before)
	return stepResult{failedStep: name}
}

// checkpoint is the state to which a project returns after a failed step.
type checkpoint struct {
	files       map[string]sourceFile
	loopRunning bool
}

type sourceFile struct {
	content string
	mode    fs.FileMode
}

func (p *project) checkpoint() checkpoint {
	_, err := p.loop().Status(p.t.Context())
	return checkpoint{files: p.sourceFiles(), loopRunning: err == nil}
}

// rollBack undoes a failed step's edits, and restarts the loop, which ends any pause, hold, debugging
// session or change of mode. It leaves the cluster's objects, so a later failure may still follow from this one.
func (p *project) rollBack(step string, to checkpoint) {
	p.logState("after the step " + step)
	now := p.sourceFiles()
	for name := range now {
		if _, existed := to.files[name]; !existed {
			must(p.t, os.RemoveAll(p.path(name)))
		}
	}
	for name, file := range to.files {
		if now[name] != file {
			p.write(name, file.content)
			must(p.t, os.Chmod(p.path(name), file.mode))
		}
	}
	if to.loopRunning {
		stopped := p.try("down", "--keep-cluster")
		started := p.try("up", "--detach")
		p.t.Logf("restarted the loop for the remaining steps; down: %s\nup: %s", stopped, started)
	}
}

// sourceFiles returns the project's regular files by name, without devloop's state, git's, and built programs.
// It passes over a file that it cannot read, since a generator may be replacing that file.
func (p *project) sourceFiles() map[string]sourceFile {
	files := map[string]sourceFile{}
	_ = filepath.WalkDir(p.dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, p.dir+"/")
		if slices.Contains([]string{config.StateDirName, ".git", "bin"}, name) {
			return filepath.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		info, statErr := entry.Info()
		content, readErr := os.ReadFile(path)
		if statErr == nil && readErr == nil {
			files[name] = sourceFile{content: string(content), mode: info.Mode()}
		}
		return nil
	})
	return files
}
