// Package loop is devloop's one long-running process for a project. It owns all state, decides
// what a change needs, and tells of it in events. Other commands reach it through a private socket.
package loop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Options are a loop's surroundings.
type Options struct {
	Root      config.Root
	Overrides config.Overrides
	// WaitForDebugger holds a debugged operator at its entry point until an editor continues it.
	WaitForDebugger bool
	// Env is the environment of child processes, Self devloop's executable, and CacheDir its
	// folder for what projects share.
	Env            []string
	Self, CacheDir string
}

// Loop is a project's loop.
//
// The goroutine of Run owns the maker and the deployer, and runs one round at a time. Between
// rounds it lends them to one spare job. Others bring the cluster up, guard a round against newer
// saves, and serve the socket; they speak to it through the board and the requests.
type Loop struct {
	Options
	board   *board
	maker   *maker
	tap     *tap.Tap
	cluster cluster.Cluster
	socket  *socket
	life    context.Context
	stop    context.CancelCauseFunc

	scenarios *scenarios

	// ensuring is the latest attempt to bring the cluster up, and deployer is nil until it has succeeded.
	ensuring *attempt
	deployer *deploy.Deployer
	// access is what that attempt left in the state folder.
	access string
	// release is the last good one, and converged whether the cluster is known to run it.
	release   *deploy.Release
	converged bool
	// started is the latest release that ran, and deferred whether a newer one waits for the debugger.
	started  *deploy.Release
	deferred bool
	// pinned is another version that a scenario has asked for, and pinLingers whether the cluster
	// may still have any of it.
	pinned     *deploy.Release
	pinLingers bool
	// unmade is why the disk gives no newer release.
	unmade error
	spare  *attempt
	// choice is what flags and commands have chosen, over the configuration.
	choice Request
	// profiles are those of the release, and profile the one that scenarios have asked for.
	profiles map[string]config.Profile
	profile  string
	// profileLingers is whether the cluster may have anything of a profile's.
	profileLingers bool

	mu       sync.Mutex
	requests []*request
	holds    []*hold
	// cancelRound supersedes the round under way.
	cancelRound context.CancelCauseFunc
	wake        chan struct{}
}

// Check reports what would keep a loop from starting, and changes nothing in any cluster.
func Check(ctx context.Context, o Options) error {
	_, _, err := open(ctx, o, func(string) {})
	return err
}

func open(ctx context.Context, o Options, progress func(string)) (*config.Project, cluster.Cluster, error) {
	project, err := config.Load(o.Root, o.Overrides)
	if err != nil {
		return nil, nil, err
	}
	if err := disk.MakeIgnored(StateDir(o.Root)); err != nil {
		return nil, nil, err
	}
	options := ClusterOptions(o, progress)
	options.Config = project.Cluster
	c, err := cluster.Open(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	return project, c, CheckMode(c.Info(), project.Operator.Mode)
}

// CheckMode refuses pod mode, with a *config.Error, where the operator cannot get into a pod.
func CheckMode(info cluster.Info, mode config.Mode) error {
	switch {
	case mode != config.ModePod, info.TakesImages():
		return nil
	case info.Shared():
		return &config.Error{Reason: "the operator's image has no way to the nodes of an existing cluster; set cluster.registry, or use host or debug mode"}
	}
	return &config.Error{Reason: "the embedded cluster has no nodes, so it runs no pods; use host or debug mode, " +
		"or start a container engine and run `devloop down` and `devloop up --cluster kind`"}
}

// ClusterOptions places a project's cluster.
func ClusterOptions(o Options, progress func(string)) cluster.Options {
	return cluster.Options{Checkout: o.Root.Path, CheckoutID: o.Root.ID, StateDir: StateDir(o.Root), CacheDir: o.CacheDir, Env: o.Env, Progress: progress}
}

// New claims the project, or returns ErrRunning. The socket answers from now on; the caller must
// call Run, which releases the claim.
func New(ctx context.Context, o Options) (_ *Loop, err error) {
	l := &Loop{Options: o, wake: make(chan struct{}, 1), cancelRound: func(error) {}, choice: Request{Wait: o.WaitForDebugger}}
	if l.socket, err = claim(o.Root); err != nil {
		return nil, err
	}
	l.board = newBoard(Status{Running: true, PID: os.Getpid(), Project: o.Root.Path, Operator: Operator{State: deploy.Starting}, Kept: []Kept{}})
	project, c, err := open(ctx, o, func(step string) { l.board.step(stageCluster, step) })
	if err != nil {
		l.socket.release()
		return nil, err
	}
	l.cluster, l.tap = c, tap.New(l.board.warn)
	l.life, l.stop = context.WithCancelCause(ctx)
	info := c.Info()
	l.Env = append(slices.Clone(o.Env), "KUBECONFIG="+info.Kubeconfig)
	l.maker = l.newMaker(o.Root, project)
	l.maker.inputs.track(inputConfig, watch.Files(filepath.Join(o.Root.Path, config.FileName), filepath.Join(o.Root.Path, config.LocalFileName)))
	settings := l.settings()
	l.board.update(func(s *Status) { s.Cluster, s.Mode, s.Reload = info, settings.Mode, settings.Reload })
	l.scenarios = newScenarios(l)
	if err := l.socket.serve(l.handler()); err != nil {
		l.scenarios.close()
		l.maker.close()
		l.socket.release()
		return nil, err
	}
	l.scenarios.announce()
	return l, nil
}

// newMaker returns a maker for the source at root. The caller must close it.
func (l *Loop) newMaker(root config.Root, project *config.Project) *maker {
	info := l.cluster.Info()
	m := &maker{
		load:    func() (*config.Project, error) { return config.Load(root, l.Overrides) },
		builder: build.New(build.Options{Dir: project.Dir, StateDir: StateDir(root), CacheDir: l.CacheDir, Env: l.Env, Self: l.Self, Engine: info.Engine}),
		inputs:  newInputs(l.board.Notice), board: l.board, env: l.Env, stateDir: StateDir(root), node: build.Platform{OS: "linux", Arch: info.Arch},
		life: l.life, kubeconfig: info.Kubeconfig, awaitCluster: l.awaitEnsured, project: project,
	}
	m.loadGenerated()
	return m
}

// settings are the operator's, with the mode and the reload decided.
func (l *Loop) settings() config.Operator {
	settings, fallback := l.maker.project.Operator, config.ModePod
	if l.cluster.Images() == nil {
		fallback = config.ModeHost
	}
	settings.Mode, settings.Reload = cmp.Or(l.choice.Mode, settings.Mode, fallback), cmp.Or(l.choice.Reload, settings.Reload)
	return settings
}

// The ways in which a loop is asked to end.
var (
	// errQuit leaves the pod running, and errDown is for when it is about to be removed.
	errQuit = errors.New("the loop was stopped")
	errDown = errors.New("the loop was stopped by `devloop down`")
)

// Run returns when the context of New ends, when a client stops the loop, or when the cluster
// cannot be brought up in the first place. Only the last is an error.
func (l *Loop) Run() error {
	defer l.shutDown()
	next := cause{why: "start", make: true}
	for l.life.Err() == nil {
		outcome, err := l.round(next)
		if outcome == Superseded {
			next = next.again(l.maker.inputs.changed(false))
			continue
		}
		var retry <-chan time.Time
		if problem, ok := errors.AsType[*Problem](err); ok && problem.transient {
			retry = time.After(retryInterval)
		}
		if outcome == Succeeded && !l.pinLingers {
			l.spare = try(l.life, l.spareWork)
		}
		next = l.idle(outcome, retry)
	}
	if problem, ok := errors.AsType[*Problem](context.Cause(l.life)); ok {
		return problem
	}
	return nil
}
