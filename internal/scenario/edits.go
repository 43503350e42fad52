package scenario

import (
	"context"
	"path/filepath"
	"slices"
	"sync"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Edits detects changes to the source files of a project's scenarios. The loop watches only the
// operator's files. Edits is safe for concurrent use.
type Edits struct {
	root      config.Root
	overrides config.Overrides
	env       []string
	watcher   *watch.Watcher

	mu      sync.Mutex
	scanner *watch.Scanner
	inputs  inputs
	// detected are the entries that Include has added to those of the configuration.
	detected []config.Scenarios
	// code and data are the digests of the unedited inputs.
	code, data      string
	marked, running bool
}

// NewEdits returns Edits that watch nothing until Rerun is called. The caller must call Close.
func NewEdits(root config.Root, overrides config.Overrides, env []string, notify func(notice string)) *Edits {
	return &Edits{root: root, overrides: overrides, env: env, watcher: watch.NewWatcher(notify), scanner: watch.NewScanner()}
}

// Close stops watching the files.
func (e *Edits) Close() { e.watcher.Close() }

// Rerun calls run now, and again after each edit of a scenario. An edit that is made during run
// causes one more call. Rerun returns the first error, or nil if ctx ends while it waits.
//
// awaitTrigger, if not nil, waits between two runs for another reason to run, such as a reload. It
// must return when its context ends.
func (e *Edits) Rerun(ctx context.Context, run func(first bool) error, awaitTrigger func(context.Context) error) error {
	for first := true; ; first = false {
		if err := e.mark(ctx); err != nil {
			return err
		}
		if err := run(first); err != nil {
			return err
		}
		err := e.awaitEdit(ctx, awaitTrigger)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// awaitEdit blocks until a scenario is edited, awaitTrigger returns, or ctx ends.
func (e *Edits) awaitEdit(ctx context.Context, awaitTrigger func(context.Context) error) error {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	triggered := make(chan error, 1)
	if awaitTrigger != nil {
		waiting.Go(func() { triggered <- awaitTrigger(ctx) })
	}
	for !e.edited() {
		select {
		case <-e.watcher.C():
		case err := <-triggered:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// mark lists the scenarios' files again, and records their content as unedited. A broken
// configuration fails only the first call. Later calls keep the previous list, which includes the
// configuration file, so fixing that file counts as an edit.
func (e *Edits) mark(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	project, err := config.Load(e.root, e.overrides)
	if err == nil {
		e.inputs, err = findInputs(ctx, project, e.detected, e.env)
		if err != nil {
			return err
		}
	} else if !e.marked {
		return err
	}
	e.watcher.Watch(watch.Union(e.inputs.code, e.inputs.data))
	e.code, e.data, e.marked = e.digest(e.inputs.code), e.digest(e.inputs.data), true
	return nil
}

// Include also watches the envtest suites among the chosen scenarios, which the configuration may lack.
func (e *Edits) Include(ctx context.Context, chosen []Scenario) error {
	e.mu.Lock()
	known := len(e.detected)
	for _, s := range chosen {
		if !s.inCluster() && !slices.ContainsFunc(e.detected, func(source config.Scenarios) bool { return source.Envtest == s.source.Envtest }) {
			e.detected = append(e.detected, *s.source)
		}
	}
	added := len(e.detected) > known
	e.mu.Unlock()
	if !added {
		return nil
	}
	return e.mark(ctx)
}

// Running ignores changes to testdata until ended is called. Otherwise a scenario that writes to
// testdata would trigger its own rerun for ever.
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

// edited reports whether a scenario has been edited since the last mark.
func (e *Edits) edited() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.digest(e.inputs.code) != e.code || !e.running && e.digest(e.inputs.data) != e.data
}

func (e *Edits) digest(set watch.Set) string { return e.scanner.Scan(set).Digest() }

// inputs are the source files of a project's scenarios.
type inputs struct {
	// code is the configuration, the tests and their imports, and the files that commands name.
	code watch.Set
	// data is the tests' testdata and the folders of chainsaw and kuttl, which a run may itself write to.
	data watch.Set
}

// findInputs returns the inputs of all of a project's scenarios, even while they do not compile.
func findInputs(ctx context.Context, project *config.Project, detected []config.Scenarios, env []string) (inputs, error) {
	code := []watch.Set{watch.Files(filepath.Join(project.Root, config.FileName), filepath.Join(project.Root, config.LocalFileName))}
	var data []watch.Set
	env = append(slices.Clone(env), "CGO_ENABLED=0")
	settings, err := goenv.Read(ctx, project.Dir, env)
	if err != nil {
		return inputs{}, err
	}
	for _, source := range slices.Concat(project.Scenarios, detected) {
		for _, word := range slices.Concat(source.Command, source.Args, source.Setup, source.Teardown) {
			if filepath.IsLocal(word) {
				code = append(code, watch.Files(filepath.Join(project.Dir, word)))
			}
		}
		kind, target := source.Suite()
		if kind == config.SuiteChainsaw || kind == config.SuiteKuttl {
			// While the suite is broken, an edit of anything in its folder may mend it.
			data = append(data, watch.Trees(target))
			if opened, err := openYAML(project, &source); err == nil {
				data = append(data, watch.Trees(opened.Watch...))
				for _, test := range opened.Tests {
					if test.File != "" {
						code = append(code, watch.Files(test.File))
					}
				}
			}
		}
		if !kind.IsGo() {
			continue
		}
		dir, pattern := locate(project.Dir, target)
		flags := build.WithTags(settings.Flags(), nil, slices.Concat(project.Build.Tags, source.Tags))
		set, err := watch.GoInputs(ctx, watch.GoQuery{Dir: dir, Package: pattern, Env: env, Flags: flags, Tests: true})
		if err != nil {
			return inputs{}, err
		}
		code, data = append(code, set), append(data, watch.Globs(dir, "**/testdata/**"))
	}
	return inputs{code: watch.Union(code...), data: watch.Union(data...)}, nil
}
