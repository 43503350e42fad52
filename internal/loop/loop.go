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
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	// pingInterval is how often an idle loop asks whether the cluster is still there.
	pingInterval = 5 * time.Second
	// retryInterval spaces attempts after a failure that may clear by itself.
	retryInterval = 10 * time.Second
	// leaveTimeout bounds the work that lets the pod carry on without the loop.
	leaveTimeout = time.Minute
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
	// release is the last good one, and converged whether the cluster is known to run it.
	release   *deploy.Release
	converged bool
	// started is the latest release that ran, and deferred whether a newer one waits for the debugger.
	started  *deploy.Release
	deferred bool
	// pinned is another version that a scenario has asked for, and abroad whether the cluster may
	// still have any of it.
	pinned *deploy.Release
	abroad bool
	// unmade is why the disk gives no newer release.
	unmade error
	spare  *attempt
	// choice is what flags and commands have chosen, over the configuration.
	choice Request
	// profiles are those of the release, and profile the one that scenarios have asked for.
	profiles map[string]config.Profile
	profile  string

	mu       sync.Mutex
	requests []*request
	holds    []*hold
	// cancelRound supersedes the round under way.
	cancelRound context.CancelCauseFunc
	wake        chan struct{}
}

// attempt is work in the background. err may be read once done is closed.
type attempt struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func try(ctx context.Context, work func(context.Context) error) *attempt {
	ctx, cancel := context.WithCancel(ctx)
	a := &attempt{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		defer cancel()
		a.err = work(ctx)
	}()
	return a
}

// abandon cancels the attempt, if there is one, and waits for it.
func (a *attempt) abandon() {
	if a != nil {
		a.cancel()
		<-a.done
	}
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
	if err := makeStateDir(o.Root); err != nil {
		return nil, nil, err
	}
	options := ClusterOptions(o, progress)
	options.Config = project.Cluster
	c, err := cluster.Open(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	if project.Operator.Mode == config.ModePod && c.Images() == nil {
		return nil, nil, errNoPods
	}
	return project, c, nil
}

var errNoPods = &config.Error{Reason: "the embedded cluster has no nodes, so it runs no pods; use host or debug mode, " +
	"or start a container engine and run `devloop down` and `devloop up --cluster kind`"}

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
	l.cluster, l.tap = c, tap.New(l.board.Notice)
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
		l.maker.inputs.watcher.Close()
		l.socket.release()
		return nil, err
	}
	l.scenarios.announce()
	return l, nil
}

// newMaker returns a maker for the source at root. The caller must close its watcher.
func (l *Loop) newMaker(root config.Root, project *config.Project) *maker {
	info := l.cluster.Info()
	m := &maker{
		load:    func() (*config.Project, error) { return config.Load(root, l.Overrides) },
		builder: build.New(build.Options{Dir: project.Dir, StateDir: StateDir(root), CacheDir: l.CacheDir, Env: l.Env, Self: l.Self, Engine: info.Engine}),
		inputs:  newInputs(l.board.Notice), board: l.board, env: l.Env, stateDir: StateDir(root), node: build.Platform{OS: "linux", Arch: info.Arch},
		life: l.life, awaitCluster: l.awaitEnsured, project: project, warned: map[string]bool{},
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
		if outcome == Succeeded && !l.abroad {
			l.spare = try(l.life, l.spareWork)
		}
		next = l.idle(outcome, retry)
	}
	if problem, ok := errors.AsType[*Problem](context.Cause(l.life)); ok {
		return problem
	}
	return nil
}

// idle waits for a reason to run a round.
func (l *Loop) idle(last Outcome, retry <-chan time.Time) cause {
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for justEnded := true; ; justEnded = false {
		// Taken before the look at the disk, so that no request is answered from an older look.
		requests, testing := l.pending()
		files := l.maker.inputs.changed(false)
		if next, due := l.decide(requests, testing, files, justEnded && last == Failed); due {
			return next
		}
		l.board.idle(len(files) > 0, l.held(), l.profile)
		for woken := false; !woken; {
			select {
			case <-l.life.Done():
				return cause{}
			case <-l.maker.inputs.watcher.C():
				woken = true
			case <-l.wake:
				woken = true
			case <-l.board.lost:
				return cause{why: "the operator's pod went away", repair: true}
			case <-retry:
				return cause{why: "another try", repair: true}
			case <-l.board.freed:
				woken = true
			case <-ping.C:
				if l.deployer != nil && l.deployer.Ping(l.life) != nil {
					return cause{why: "the cluster stopped answering", repair: true}
				}
			}
		}
	}
}

// decide answers what needs no round, and returns the cause of the next one. testing says that
// a test is waiting to start, and justFailed spares an insistent request from repeating a
// failure that it was waiting for.
func (l *Loop) decide(requests []*request, testing bool, files []string, justFailed bool) (next cause, due bool) {
	held, behind := l.held(), len(files) > 0
	if l.pinned != nil && !l.heldAlone() {
		l.pinned, l.converged = nil, false
		return cause{why: "the working version", interrupt: true}, true
	}
	var settled []*request
	for _, r := range requests {
		switch {
		case r.restart:
			return cause{why: "restart"}, true
		case r.version != nil:
			return cause{why: "version " + cmp.Or(*r.version, "on disk")}, true
		case !behind && !r.switches() && (!r.Insist || justFailed || held):
			settled = append(settled, r)
		case !held:
			return cause{why: whyReload, files: files, make: true}, true
		case !r.told:
			r.told = true
			l.board.Notice("scenarios are running; the reload follows when they have ended")
		}
	}
	l.answer(settled)
	if behind && !held && (testing || !l.board.current().Paused) {
		return cause{files: files, make: true}, true
	}
	switch status := l.board.current(); {
	case l.deferred && !held && !status.Debug.busy():
		return cause{why: "the debugger let go"}, true
	case l.converged && status.Operator.State == deploy.Running && l.deployer != nil && l.release == l.started && l.unmade == nil && l.deployer.Unfinished():
		return cause{why: "the operator is ready for the rest of the manifests"}, true
	}
	return l.admit(behind)
}

// spareWork prepares, between rounds, for a move between the pod and the host.
func (l *Loop) spareWork(ctx context.Context) error {
	if l.cluster.Images() == nil || l.release.Settings.Mode == config.ModePod && l.maker.node == hostPlatform {
		return nil
	}
	// Saves come in bursts, and the next one needs the processor more.
	select {
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.release.Settings.Mode == config.ModePod {
		_, err := l.maker.compile(ctx, l.release.Settings.Main, target{platform: hostPlatform}, false)
		return err
	}
	return l.stockPod(ctx)
}

// stockPod gives the pod the code that the host runs.
func (l *Loop) stockPod(ctx context.Context) error {
	operator := l.release.Operator
	if operator.Binary.Debug && l.unmade == nil || operator.Binary.Platform != l.maker.node {
		var err error
		if operator, err = l.maker.compile(ctx, l.release.Settings.Main, target{platform: l.maker.node}, false); err != nil {
			return err
		}
	}
	return l.deployer.Stock(ctx, operator)
}

func (l *Loop) shutDown() {
	l.scenarios.close()
	l.spare.abandon()
	l.ensuring.abandon()
	if l.deployer != nil {
		if !errors.Is(context.Cause(l.life), errDown) && l.release != nil {
			l.leave()
		}
		l.deployer.Close()
	}
	l.maker.inputs.watcher.Close()
	l.board.update(func(s *Status) {
		s.Running, s.Round, s.Debug, s.Operator.State = false, nil, Debug{}, Idle(l.Root).Operator.State
	})
	l.board.feed.close()
	l.socket.release()
}

// leave lets the pod carry on with the latest build.
func (l *Loop) leave() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.life), leaveTimeout)
	defer cancel()
	if l.pinned = nil; l.abroad {
		l.board.step("stopping", "bringing the working version back")
		if _, err := l.deployer.Converge(ctx, l.wanted(), deploy.Effort{Interrupt: true}); err != nil {
			l.board.Notice("the next `devloop up` brings the working version back: " + err.Error())
		}
	}
	if l.cluster.Images() == nil {
		// A cluster that does not answer calls no webhook either.
		_ = l.deployer.Leave(ctx)
		return
	}
	l.board.step("stopping", "leaving the pod with the latest build")
	var err error
	if l.release.Settings.Mode != config.ModePod {
		err = l.stockPod(ctx)
	}
	if err = errors.Join(err, l.deployer.Leave(ctx)); err != nil {
		l.board.Notice("the pod may lack the latest build, and will then wait for the next `devloop up`: " + err.Error())
	}
}
