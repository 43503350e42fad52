package release

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/phrase"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// namedFiles is how many of the files that a generator changed are named.
const namedFiles = 10

// generators runs the project's generators when their inputs have changed.
type generators struct {
	ws *workspace
	// lastInputs holds, by generator, a digest of the inputs of its last successful run. An empty digest
	// means that its output fits no inputs. It is saved, so that a new loop need not run them all.
	lastInputs map[string]string
	states     map[string]*generatorState
	// reloads counts the user's reloads.
	reloads int
}

// generatedFile is the format of .devloop/generated.json.
type generatedFile struct {
	Version int               `json:"version"`
	Inputs  map[string]string `json:"inputs"`
}

// generatorState is what one loop knows of a generator.
type generatorState struct {
	// committed, if set, is the digest of the generator's inputs in commit. Its output for those inputs is
	// taken to be in that commit too, so it need not run.
	committed, commit string
	force             force
	// reloads is how many of the user's reloads have been applied to it.
	reloads int
	// repeating is set if its last run did not count, because an input was written meanwhile.
	repeating bool
}

// force is a reason to run a generator whose inputs have not changed.
type force int

const (
	notForced force = iota
	// byReload is the user's reload, since devloop cannot know all that a generator reads.
	byReload
	// byFailure is a failed build or render of a commit that may lack the generator's output.
	byFailure
)

// isDue decides whether the generator runs. inputs is the digest of its present inputs, and last that
// of its last run. untouched reports whether the work tree is still a plain checkout of a commit.
func (s generatorState) isDue(inputs, last string, untouched func(commit string) bool) bool {
	switch {
	case s.force == byFailure:
		return true
	case s.committed == inputs:
		return s.force == byReload && !untouched(s.commit)
	}
	return s.force == byReload || inputs != last
}

func newGenerators(ws *workspace) *generators {
	gs := &generators{ws: ws, lastInputs: map[string]string{}, states: map[string]*generatorState{}}
	// The file is only a cache, so one that cannot be read counts as empty.
	if file, err := disk.ReadVersioned[generatedFile](gs.path(), 1); err == nil && file.Inputs != nil {
		gs.lastInputs = file.Inputs
	}
	return gs
}

func (gs *generators) path() string { return filepath.Join(gs.ws.Root.StateDir(), "generated.json") }

func (gs *generators) save() error {
	return inStage(api.StageGenerate, disk.WriteJSON(gs.path(), generatedFile{Version: 1, Inputs: gs.lastInputs}))
}

func generatorName(g config.Generator) string { return fmt.Sprintf("%q on %q", g.Run, g.Watch) }

// runDue runs the generators that are due, and reports whether it started any. code describes the
// project's Go code, and pass counts the earlier calls for this release.
func (gs *generators) runDue(ctx context.Context, code watch.GeneratorQuery, pass int) (ran bool, err error) {
	untouched := func(commit string) bool { return gs.workTree(ctx).isUntouched(commit) }
	for _, g := range gs.ws.project.Generate {
		inputs := gs.watchInputs(g, code)
		state, err := gs.stateOf(ctx, g, inputs)
		if err != nil {
			return ran, err
		}
		if state.reloads != gs.reloads {
			state.force, state.reloads = byReload, gs.reloads
		}
		due := state.isDue(inputs.Digest(), gs.lastInputs[generatorName(g)], untouched)
		state.force = notForced
		switch {
		case !due:
		case pass == maxPasses:
			gs.ws.Report.Notice(fmt.Sprintf("the inputs of `%s` keep changing; if it writes them itself, narrow its `watch` in %s",
				strings.Join(g.Run, " "), config.FileName))
		default:
			ran = true
			if err := gs.run(ctx, g, state, inputs); err != nil {
				return ran, err
			}
		}
	}
	return ran, nil
}

// watchInputs finds a generator's inputs, and watches them.
func (gs *generators) watchInputs(g config.Generator, query watch.GeneratorQuery) watch.GeneratorInputs {
	dir, all := gs.ws.project.Dir, gs.ws.inputs
	query.Dir, query.Watch, query.Markers = dir, watch.Globs(dir, g.Watch...), g.Markers
	if g.Detected {
		query.Watch = watch.Union(query.Watch, watch.Globs(dir, config.Makefiles...))
	}
	// The files are taken as seen before they are read, so that no change falls between the two.
	name := "generator " + generatorName(g)
	all.look(name)
	for {
		inputs := all.scanner.GeneratorInputs(query)
		if all.tracks(name, inputs.Set) {
			return inputs
		}
		all.track(name, inputs.Set)
	}
}

// stateOf returns what the loop knows of g. The first time that it sees a detected generator, it finds
// out whether the committed output can be used.
func (gs *generators) stateOf(ctx context.Context, g config.Generator, inputs watch.GeneratorInputs) (*generatorState, error) {
	name := generatorName(g)
	state, known := gs.states[name]
	if !known {
		state = &generatorState{}
		gs.states[name] = state
	}
	if !g.Detected {
		state.committed = ""
	}
	if known || !g.Detected {
		return state, nil
	}
	_, hasRun := gs.lastInputs[name]
	if gs.ws.project.Exported {
		if !hasRun {
			state.committed = inputs.Digest()
		}
		return state, nil
	}
	// If it has run here before, a changed or untracked file may be its output for other inputs.
	tree := gs.workTree(ctx)
	if hasRun && (len(tree.Changed) > 0 || !tree.tracksAll(ctx, gs.possibleOutput())) || !tree.hasCommitted(ctx, inputs) {
		return state, nil
	}
	state.committed, state.commit = inputs.Digest(), tree.Commit
	delete(gs.lastInputs, name)
	return state, gs.save()
}

// possibleOutput returns the project's files of the kinds that a detected generator writes.
func (gs *generators) possibleOutput() []string {
	paths := gs.ws.inputs.scanner.Scan(watch.Globs(gs.ws.project.Dir, "**/*.{go,yaml,yml}")).Paths()
	return slices.DeleteFunc(paths, isConfigFile)
}

func (gs *generators) workTree(ctx context.Context) workTree {
	if gs.ws.project.Exported {
		return workTree{}
	}
	return readWorkTree(ctx, git.Repository{Dir: gs.ws.project.Dir, Env: gs.ws.Env})
}

// run runs g, and names the tracked files that it changed.
func (gs *generators) run(ctx context.Context, g config.Generator, state *generatorState, read watch.GeneratorInputs) error {
	name, line, inputs := generatorName(g), strings.Join(g.Run, " "), read.Digest()
	// This is saved first, since a run that fails or is killed may leave half its output.
	gs.lastInputs[name] = ""
	if err := gs.save(); err != nil {
		return err
	}
	before := gs.workTree(ctx)
	env := gs.ws.Env
	if g.Detected {
		// This halves the processor time of controller-gen.
		env = build.WithQuickGC(env)
	}
	failure := gs.ws.run(ctx, api.StageGenerate, g.Run, env)
	changed := gs.workTree(ctx).changedSince(before, gs.ws.project.Dir)
	if len(changed) > 0 {
		gs.ws.Report.Notice(fmt.Sprintf("`%s` changed tracked files: %s", line, strings.Join(phrase.Few(changed, namedFiles), ", ")))
	}
	if failure == nil {
		// The generator may have read a save that was undone, and then stays due. It is repeated only
		// once, since it may write its own inputs each time.
		written := !gs.ws.inputs.scanner.Scan(watch.Files(read.Files.Paths()...)).Untouched(read.Files)
		state.committed, state.repeating = "", written && !state.repeating
		if state.repeating {
			return nil
		}
		gs.lastInputs[name] = inputs
		return gs.save()
	}

	if g.Detected && (lacksTool(failure) || state.committed == inputs) {
		failure.Message += "; devloop detected this command, and `generate: []` in " + config.FileName + " turns it off"
	}
	if state.committed == "" || len(changed) > 0 {
		state.committed = ""
		return failure
	}
	// The failed run left the committed output as it was.
	delete(gs.lastInputs, name)
	err := gs.save()
	if state.committed != inputs || !lacksTool(failure) {
		return failure
	}
	gs.ws.Report.NoticeOnce(fmt.Sprintf("`%s` needs a program that is not installed; its inputs are as committed, so its committed output is used", line))
	return err
}

// forceSkipped makes the skipped generators due, and reports whether there are any. It is for a first
// build or render that failed, since some projects do not commit what their generators write. Under
// `devloop test` they stay skipped, because the commit is what is being tested.
func (gs *generators) forceSkipped() (forced bool) {
	for _, g := range gs.ws.project.Generate {
		switch state := gs.states[generatorName(g)]; {
		case state == nil || state.committed == "":
		case gs.ws.project.Testing:
			gs.ws.Report.NoticeOnce(fmt.Sprintf("`%s` did not run, because its inputs are as committed; if its output is missing or out of date, "+
				"commit that, or list the command under `generate` in %s", strings.Join(g.Run, " "), config.FileName))
		default:
			state.force, forced = byFailure, true
		}
	}
	return forced
}
