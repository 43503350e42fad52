// Package testrun tracks the running e2e tests (scenarios), and the crashes and delays (faults) that they ask for.
//
// Its Server runs in the loop, the process behind `devloop up`. Tests and `devloop test` reach it with
// the messages of package api. It gives each scenario a namespace, learns which others the test uses, and records
// its outcome. It keeps the namespaces of a failure and saves their objects and logs, and removes the other namespaces
// that it gave. Faults are armed here, so that they do not depend on the test's process.
//
// For envtest suites, a Server runs in `devloop test` instead, and gives each test process a Sandbox in place of a namespace.
//
// Each part has its own lock. They are taken in this order: scenario, Server.keeping, cleaner, registry, faults, group, usage.
package testrun

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/tap"
)

// Loop is what a Server needs of the loop. The errors of Hold, Restart and Switch may be an *api.Problem.
type Loop interface {
	Hold(ctx context.Context, h Hold) (release func(), err error)
	// Restart restarts the named operator, or all of them if the name is empty.
	Restart(ctx context.Context, operator string) error
	Switch(ctx context.Context, version string) error
	// Finish replaces the processes of an instrumented operator, and returns the coverage of all that have run.
	Finish(ctx context.Context) (api.Counters, error)
	State() State
	// Log returns the lines that each operator has logged since a time.
	Log(since time.Time) []OperatorLog
	// Crashes returns the operators' recent crashes, up to the moment of the call.
	Crashes(ctx context.Context) ([]Crash, error)
	Notice(text string)
	// SetKept receives the kept namespaces, newest first, whenever they may have changed.
	SetKept(kept []api.Record)
	// SetRuns receives the progress of the open runs whenever it has changed, but at most ten times a second.
	SetRuns(runs []api.RunStatus)
}

// OperatorLog is part of one operator's output.
type OperatorLog struct {
	Operator string
	Lines    []string
}

// Hold is a claim on the operator. While any is granted, the operator's build and manifests
// do not change: reloads and changes of mode wait.
type Hold struct {
	// Run marks the hold of a whole test run, which is granted once the operator matches the code on
	// disk. The fields after Variant are for the holds of single scenarios.
	Run bool
	// Variant is the build that a run wants. If it is instrumented, the run gets new processes, which serve no other test.
	Variant config.Variant
	// Alone excludes every other scenario.
	Alone bool
	// Profile names an entry of `profiles` in .devloop.yaml, or is empty. The hold is granted once the operator has those settings.
	Profile string
	// ByHand marks a scenario that `devloop test` did not start. Like a run, it waits for the operator to match the code on disk.
	ByHand bool
}

// State describes what the loop is running.
type State struct {
	// Build is the start of the binary's SHA-256, Provider the kind of cluster, and Mode pod, host or debug.
	Build, Provider, Mode string
	// Variant is what a test run has asked of that build.
	Variant config.Variant
	// Release returns a digest of the binaries, settings and objects that run.
	Release func() string
	// Pods is whether the cluster can run pods.
	Pods bool
	// MaxKept is keep.max in .devloop.yaml, the limit on kept namespaces.
	MaxKept int
	// Failpoints maps each of the operator's failpoints to its type.
	Failpoints map[string]string
	// Images maps each variable under `images` in .devloop.yaml to the name of the image that was built.
	Images      map[string]string
	CertManager api.CertManager
	// Namespaces are those of the operator and its Secrets.
	Namespaces []string
	// Stale says why the operator is older than the code that the loop last read, if it is.
	Stale string
}

// Options configure a Server.
type Options struct {
	Loop    Loop
	Cluster *namespace.Cluster
	// Tap follows the proxies between the operators and the API server.
	Tap *tap.Set
	// Shared is whether other people use the cluster too.
	Shared bool
	// Revision returns the git revision of the source under test.
	Revision func(context.Context) git.Revision
	// FinalizerTimeout defaults to namespace.DefaultFinalizerTimeout.
	FinalizerTimeout time.Duration
}

// Server serves the scenario protocol. It owns the watches of Secrets and of the kept namespaces,
// and the cleaner's goroutine. Close stops them all.
type Server struct {
	Options
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	changes  *signal
	secrets  *evidence.Secrets
	registry *registry
	cleaner  *cleaner
	// keeping allows one listing of the kept namespaces at a time, so that an older result never replaces a newer one.
	keeping sync.Mutex
	// openSandbox is set by NewSandboxServer.
	openSandbox func(context.Context, api.Begin) (Sandbox, error)
}

// NewServer starts a server. The caller must call Close.
func NewServer(o Options) *Server {
	s := newServer(o, evidence.WatchSecrets(o.Cluster, o.Shared))
	s.workers.Go(func() { s.cleaner.run(s.life) })
	s.workers.Go(s.watchKept)
	s.workers.Go(s.publishRuns)
	return s
}

func newServer(o Options, secrets *evidence.Secrets) *Server {
	s := &Server{Options: o, secrets: secrets}
	s.life, s.stop = context.WithCancel(context.Background())
	s.changes = newSignal(s.life)
	s.registry = newRegistry(s.changes, func() git.Revision { return o.Revision(s.life) })
	remover := &namespace.Remover{Cluster: o.Cluster, FinalizerTimeout: cmp.Or(o.FinalizerTimeout, namespace.DefaultFinalizerTimeout)}
	s.cleaner = &cleaner{remover: remover, registry: s.registry, changes: s.changes, notice: s.notice, queue: map[string]namespace.Removal{}}
	return s
}

// Close ends the streams and the background work. The next server's Reap finishes any removals.
func (s *Server) Close() {
	s.stop()
	s.workers.Wait()
	s.secrets.Close()
}

// SetPaused records whether the debugger has paused the operator.
func (s *Server) SetPaused(paused bool) { s.registry.setPaused(paused) }

// TellRuns passes a notice to every open run.
func (s *Server) TellRuns(text string) { s.registry.tellRuns(text) }

// Reap removes, in the background, the namespaces that are neither kept nor in use.
func (s *Server) Reap() { s.registry.requestReap() }

// RedactKnown hides the values of the Secrets seen so far. It never contacts the cluster and never
// logs, so a logger may call it from any goroutine.
func (s *Server) RedactKnown(text string) string { return s.secrets.Known(evidence.Scope{}).Text(text) }

// notice shows a text to the loop's user and to every open run.
func (s *Server) notice(text string) {
	s.Loop.Notice(text)
	s.TellRuns(text)
}
