package loop

import (
	"cmp"
	"errors"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/release"
)

// state is all that the loop remembers from one round to the next. Its methods are pure.
type state struct {
	wanted   wanted
	observed observed
}

// wanted is what should run.
type wanted struct {
	// release is the last good one of the code on disk. It is nil until there has been one.
	release *release.Release
	// releaseErr says why the current source is not running: its configuration, build or manifests failed.
	releaseErr error
	// version runs in place of release, for as long as the scenario that asked for it has its hold.
	version *release.Release
	// profile is the one that scenarios have asked for. It is empty for the default.
	profile string
	// variant is the one that a run has asked for. used is set once a run has been granted or refused its present processes.
	variant config.Variant
	used    bool
	// reload is set by a `devloop reload` that came during a hold, and is carried out after it.
	reload bool
}

// observed is what is known of the cluster.
type observed struct {
	// release is the last one of the code on disk that was started.
	release *release.Release
	// converged is whether the cluster runs the wanted release, however well that works.
	converged bool
	// deferred is whether the wanted release waits for a paused operator to be continued.
	deferred bool
	// debugged names the operators that were paused during the last attempt. The release may wait for any of them.
	debugged []string
	// unfinished is whether objects are left to apply or prune once the operator is running.
	unfinished bool
	// unprepared is set from the end of a round until the work that follows it has been started.
	unprepared bool
	// profile is the one under which the operator was last started.
	profile string
	// otherVersion and otherProfile are whether the cluster may have objects of another version than the
	// working one, and of another profile than the default. That is so from the first attempt to apply them.
	otherVersion, otherProfile bool
}

// toRun returns what the cluster should converge on, given a release of the code on disk.
func (w wanted) toRun(working *release.Release) *release.Release {
	return cmp.Or(w.version, working).WithProfile(w.profile)
}

// patched reports whether an operator runs a patched binary once the cluster has converged.
func (w wanted) patched() bool { return w.release != nil && w.release.Patched() }

// runsWorkingVersion reports whether the cluster has converged on the wanted release of the code on disk.
func (s state) runsWorkingVersion() bool { return s.observed.converged && !s.observed.otherVersion }

// result is how a round ended.
type result struct {
	err error
	// retry is set for a failure that may clear with no change on disk.
	retry bool
}

var waitsForDebugger = &api.Problem{
	Stage:   api.StageDebugger,
	Message: "the new build waits until the paused operator is continued; to take it now, restart in the editor or run `devloop reload`",
}

// afterConverge takes the error of converging. It returns the next state, the round's result, and the
// problem that keeps the code on disk from running, if there is one.
func (s state) afterConverge(err error) (state, result, *api.Problem) {
	_, operatorFailed := errors.AsType[*runner.OperatorError](err)
	_, refused := errors.AsType[*apply.ManifestError](err)
	s.observed.converged, s.observed.deferred = err == nil || operatorFailed, errors.Is(err, runner.ErrDebugging)
	failed := !s.observed.converged && !s.observed.deferred

	var problem *api.Problem
	if s.observed.deferred {
		problem = waitsForDebugger
	} else if failed {
		problem = problemOf(api.StageDeploy, err)
		err = problem
	}
	switch {
	case s.wanted.releaseErr != nil:
		// The user has to mend the source first, whatever became of the older release.
		problem = problemOf(api.StageBuild, s.wanted.releaseErr)
		if !failed {
			err = s.wanted.releaseErr
		}
	case refused && s.observed.release != nil && s.observed.release != s.wanted.release:
		// A release that the cluster refuses is not a good one, so a later repair uses the one that runs.
		s.wanted.release, s.wanted.releaseErr, s.observed.converged = s.observed.release, problem, true
	}
	return s, result{err: err, retry: failed && !refused}, problem
}

// problemOf describes an error of the given stage for the user.
func problemOf(stage string, err error) *api.Problem {
	if failure, ok := errors.AsType[*runner.OperatorError](err); ok {
		return operatorProblem(failure)
	}
	if _, loses := errors.AsType[*apply.LossError](err); loses {
		stage = api.StageUnconfirmed
	}
	return release.ProblemOf(stage, err)
}
