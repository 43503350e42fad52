package scenario

import (
	"context"
	"path/filepath"
	"slices"
	"sync"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Edits notices changes to a project's scenarios, which the loop does not watch.
type Edits struct {
	root      config.Root
	overrides config.Overrides
	env       []string
	watcher   *watch.Watcher

	mu      sync.Mutex
	scanner *watch.Scanner
	inputs  inputs
	// code and data are digests of the inputs as they count as unedited.
	code, data      string
	marked, running bool
}

// NewEdits returns Edits that watch nothing until the first Mark. The caller closes them.
func NewEdits(root config.Root, overrides config.Overrides, env []string, notify func(notice string)) *Edits {
	return &Edits{root: root, overrides: overrides, env: env, watcher: watch.NewWatcher(notify), scanner: watch.NewScanner()}
}

// Close ends the watching.
func (e *Edits) Close() { e.watcher.Close() }

// Mark finds the scenarios' files anew, and takes their content as unedited. Only the first call
// fails for a broken configuration: later the earlier files stay, and it is among them.
func (e *Edits) Mark(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if project, err := config.Load(e.root, e.overrides); err == nil {
		if e.inputs, err = findInputs(ctx, project, e.env); err != nil {
			return err
		}
	} else if !e.marked {
		return err
	}
	e.watcher.Watch(watch.Union(e.inputs.code, e.inputs.data))
	e.code, e.data, e.marked = e.digest(e.inputs.code), e.digest(e.inputs.data), true
	return nil
}

// Running says that scenarios run until ended is called. A change to testdata in that time is no
// edit, or a scenario that writes there would rerun itself for ever.
func (e *Edits) Running() (ended func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running = true
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.data, e.running = e.digest(e.inputs.data), false
	}
}

// Touched receives when it is worth calling Edited.
func (e *Edits) Touched() <-chan struct{} { return e.watcher.C() }

// Edited reports whether there has been an edit since the last Mark.
func (e *Edits) Edited() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.digest(e.inputs.code) != e.code || !e.running && e.digest(e.inputs.data) != e.data
}

func (e *Edits) digest(set watch.Set) string { return e.scanner.Scan(set).Digest() }

// inputs are the files whose change is an edit to a project's scenarios.
type inputs struct {
	// code is the configuration, the tests with all that they import, and the files that commands name.
	code watch.Set
	// data is their testdata, which a run may itself write to.
	data watch.Set
}

// findInputs returns the inputs of all of a project's scenarios, even while they do not compile.
func findInputs(ctx context.Context, project *config.Project, env []string) (inputs, error) {
	code := []watch.Set{watch.Files(filepath.Join(project.Root, config.FileName), filepath.Join(project.Root, config.LocalFileName))}
	var data []watch.Set
	env = append(slices.Clone(env), "CGO_ENABLED=0")
	for _, source := range project.Scenarios {
		for _, word := range slices.Concat(source.Command, source.Args) {
			if filepath.IsLocal(word) {
				code = append(code, watch.Files(filepath.Join(project.Dir, word)))
			}
		}
		if source.Go == "" {
			continue
		}
		dir, pattern := locate(project.Dir, source.Go)
		set, err := watch.GoInputs(ctx, watch.GoQuery{Dir: dir, Package: pattern, Env: env, Flags: withTags(nil, slices.Concat(project.Build.Tags, source.Tags), env), Tests: true})
		if err != nil {
			return inputs{}, err
		}
		code, data = append(code, set), append(data, watch.Globs(dir, "**/testdata/**"))
	}
	return inputs{code: watch.Union(code...), data: watch.Union(data...)}, nil
}
