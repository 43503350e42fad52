// Package loop is the process that decides when a project's operator is built and deployed again.
//
// Commands and tests reach it through a private socket, whose messages are in package api. The rules
// are pure functions in decide.go and admit.go. The driver applies them, one round at a time, to a
// source of releases (checkout.go) and to the cluster (deployment.go).
package loop

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deadline"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Options are a loop's surroundings.
type Options struct {
	Root      config.Root
	Overrides config.Overrides
	// WaitForDebugger keeps a debugged operator at its entry point until an editor continues it.
	WaitForDebugger bool
	// Variant is that of the first build, for a loop that a run with --race or --cover starts.
	Variant config.Variant
	// Env is the environment of child processes, Self is devloop's executable, and CacheDir is shared by all projects.
	Env            []string
	Self, CacheDir string
}

// The reasons for which a client ends a loop.
var (
	// errQuit leaves the operator running in its pod.
	errQuit = errors.New("the loop was stopped")
	// errDown does not, since the operator is about to be removed.
	errDown = errors.New("the loop was stopped by `devloop down`")
)

// Loop is a project's loop. It connects the parts, and ends them in order.
type Loop struct {
	options Options
	life    context.Context
	stop    context.CancelCauseFunc

	socket     *socket
	publisher  *publisher
	debugLog   *debugLog
	checkout   *checkout
	deployment *deployment
	scenarios  *scenarios
	driver     *driver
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
	if err := disk.MakeIgnored(o.Root.StateDir()); err != nil {
		return nil, nil, err
	}
	options := ClusterOptions(o, progress)
	options.Config = project.Cluster
	c, err := cluster.Open(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	return project, c, checkModes(c.Info(), project.AllOperators())
}

func checkModes(info api.Cluster, operators []config.Operator) error {
	for _, o := range operators {
		if err := CheckMode(info, o.Mode, o.DebugInPod); err != nil {
			return &config.Error{Reason: config.About(o.Name, err.Error())}
		}
	}
	return nil
}

// CheckMode refuses a mode that needs a pod, with a *config.Error, where the operator's image cannot reach a node.
func CheckMode(info api.Cluster, mode config.Mode, debugInPod bool) error {
	instead := "use host or debug mode"
	if debugInPod {
		instead = "leave --pod out"
	}
	switch {
	case mode != config.ModePod && !debugInPod, info.TakesImages():
		return nil
	case info.Shared():
		return &config.Error{Reason: "the operator's image has no way to the nodes of an existing cluster; " +
			"set cluster.registry, or " + instead}
	}
	return &config.Error{Reason: "the embedded cluster has no nodes, so it runs no pods; " + instead +
		", or start a container engine and run `devloop down` and `devloop up --cluster kind`"}
}

// ClusterOptions says where a project's cluster keeps its state.
func ClusterOptions(o Options, progress func(string)) cluster.Options {
	return cluster.Options{Checkout: o.Root.Path, CheckoutID: o.Root.ID, StateDir: o.Root.StateDir(), CacheDir: o.CacheDir, Env: o.Env, Progress: progress}
}

// VersionsDir holds a project's checkouts of other commits.
func VersionsDir(o Options) string { return release.VersionsDir(o.CacheDir, o.Root) }

// New takes the project's lock, or returns api.ErrRunning. The socket answers from now on. The caller
// must call Run, which gives the lock back.
func New(ctx context.Context, o Options) (*Loop, error) {
	unlock, err := api.Lock(o.Root)
	if err != nil {
		return nil, err
	}
	socket := &socket{path: api.SocketPath(o.Root), unlock: unlock}
	initial := api.Status{Running: true, PID: os.Getpid(), Project: o.Root.Path, Kept: []api.Kept{}}
	l := &Loop{options: o, socket: socket, publisher: newPublisher(initial)}
	project, c, err := open(ctx, o, func(step string) { l.publisher.Step(api.StageCluster, step) })
	if err != nil {
		socket.close()
		return nil, err
	}
	l.life, l.stop = context.WithCancelCause(deadline.WithReporter(ctx, l.publisher.waitingFor))
	l.assemble(project, c)
	handler := &server{life: l.life, stop: l.stop, publisher: l.publisher, queue: l.driver.queue, users: &socket.users}
	if err := socket.serve(handler.routes(l.scenarios.server.Register)); err != nil {
		l.scenarios.close()
		l.checkout.builder.Close()
		socket.close()
		return nil, err
	}
	l.scenarios.announce()
	return l, nil
}

// assemble makes the loop's parts, once it is known which cluster the project has.
func (l *Loop) assemble(project *config.Project, c cluster.Cluster) {
	o, info := l.options, c.Info()
	env := append(slices.Clone(o.Env), "KUBECONFIG="+info.Kubeconfig)
	queue, traffic, crashes := newQueue(l.life, l.publisher.current), tap.NewSet(l.publisher.warn), &runner.CrashLogs{}
	findings := &runner.Findings{}

	l.deployment = &deployment{life: l.life, stop: l.stop, root: o.Root, publisher: l.publisher}
	builder := release.NewBuilder(l.life, release.Options{
		Root: o.Root, Overrides: o.Overrides, Env: env, Self: o.Self, CacheDir: o.CacheDir, Cluster: info,
		AwaitCluster: l.deployment.awaitCluster, SharedPrograms: deploy.SharedPrograms, Report: l.publisher,
	}, project)
	l.checkout = &checkout{life: l.life, builder: builder, cluster: info, overrides: o.Overrides, users: &l.socket.users, findings: findings,
		modes: map[string]api.Request{config.FirstOperator: {Wait: o.WaitForDebugger}}}
	l.publisher.update(func(s *api.Status) { s.Cluster = info })
	l.publisher.Operators(l.checkout.Settings())

	l.scenarios = newScenarios(l.life, scenarioOptions{
		root: o.Root, env: env, publisher: l.publisher, queue: queue, tap: traffic, crashes: crashes, findings: findings,
	})
	l.scenarios.configure(project)
	l.checkout.configured = l.scenarios.configure
	l.deployment.builder, l.deployment.scenarios, l.deployment.settings = builder, l.scenarios, l.checkout.Settings
	l.deployment.options = deploy.Options{
		Cluster: c, Builder: builder.Packager(), Report: l.publisher, Taps: traffic, Crashes: crashes, Transient: namespace.Transient,
		StateDir: o.Root.StateDir(), CacheDir: o.CacheDir, RunDir: api.RunDir(), Self: o.Self, Env: env, Editors: queue, Findings: findings,
	}

	l.debugLog = newDebugLog(o.Root, l.scenarios.server.RedactKnown)
	l.driver = &driver{
		life: l.life, root: o.Root.Path, source: l.checkout, changes: builder.Changes(), target: l.deployment,
		queue: queue, publisher: l.publisher, users: &l.socket.users, log: slog.New(slog.NewTextHandler(l.debugLog, nil)),
		forOneRun: o.Overrides.Testing, state: state{wanted: wanted{variant: o.Variant}},
	}
}

// DebugLog returns the writer of .devloop/debug.log, for the logs of libraries.
func (l *Loop) DebugLog() io.Writer { return l.debugLog }

// StarterGone tells the loop that the command which started it has ended.
func (l *Loop) StarterGone() {
	if l.socket.users.starterGone() {
		l.stop(errQuit)
	}
}

// Run returns when the context of New ends, or when a client stops the loop. It returns an error when
// the cluster cannot be brought up in the first place, or when the project's folder has gone.
func (l *Loop) Run() error {
	defer l.shutDown()
	for next := startTrigger; l.life.Err() == nil; {
		// The background work must not go on writing to a folder that may have gone.
		l.driver.preparing.abandon()
		if !awaitFolder(l.life, l.options.Root.Path) {
			l.stop(errFolderGone)
			break
		}
		next = l.driver.step(next)
	}
	if problem, ok := errors.AsType[*api.Problem](context.Cause(l.life)); ok {
		return problem
	}
	return nil
}

func (l *Loop) shutDown() {
	ctx, cause := context.WithoutCancel(l.life), context.Cause(l.life)
	l.scenarios.close()
	l.driver.preparing.abandon()
	l.deployment.ensuring.abandon()
	folderGone := errors.Is(cause, errFolderGone)
	if !folderGone && !errors.Is(cause, errDown) {
		l.deployment.handOver(ctx, l.driver.state)
	}
	l.deployment.disconnect()
	if folderGone {
		stopOrphanedServers(ctx, l.options, l.checkout.cluster)
	}
	l.checkout.builder.Close()
	l.publisher.update(func(s *api.Status) {
		s.Running, s.Preparing, s.Round = false, false, nil
		for i := range s.Operators {
			s.Operators[i].State, s.Operators[i].Debug = cluster.StatusWithoutLoop(l.options.Root).Operator.State, api.Debug{}
		}
	})
	l.publisher.feed.close()
	l.socket.close()
}
