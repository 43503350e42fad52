package testrun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/namespace"
	"github.com/devloop-k8s/devloop/internal/tap"
)

var (
	errNoCluster = errors.New("an envtest suite runs its own API server and manager, so this needs a test that runs against `devloop up`")
	errNoSweep   = errors.New("an envtest suite cannot be swept: its manager runs inside the test's process, where devloop cannot restart it or tell its writes from the test's; " +
		"use --stress, or sweep an e2e scenario")
)

// ErrUntapped means that no traffic of a Sandbox's process has passed through the tap.
var ErrUntapped = errors.New("the test started no API server through devloop; it must start an envtest.Environment that has " +
	"no UseExistingCluster, no DownloadBinaryAssets and no Path for its API server")

// tapped is the traffic that a scenario is judged by: that of the loop's operators, or of a Sandbox. Its methods are
// as those of tap.Set.
type tapped interface {
	Arm(ctx context.Context, f tap.Faults) (disarm func(), err error)
	Writes(ctx context.Context, since time.Time) ([]tap.Write, error)
	Several() bool
}

// Sandbox is the API servers that one test process starts for itself. It takes the place of the scenario's
// namespace and of the loop's operator, for the scenarios within that one too.
type Sandbox interface {
	tapped
	// Bind gives the sandbox to the scenario with the ID, and returns what its process needs.
	Bind(id string) (kubeconfig string, env []string)
	// Started reports whether the process has ever started an API server.
	Started() bool
	// Settle is tap.Set's Settle. metricsSocket is from the api.SettleRequest.
	Settle(ctx context.Context, settling tap.Settling, metricsSocket string) error
	// Snapshot reads what the process has written, including what it has deleted since a time.
	Snapshot(ctx context.Context, since time.Time) *evidence.Snapshot
	// Release says that no further Snapshot is needed. The process may still be running.
	Release()
}

// SandboxOptions configure a Server that has no loop and no cluster.
type SandboxOptions struct {
	// Open returns the Sandbox for a process.
	Open func(context.Context, api.Begin) (Sandbox, error)
	// Secrets knows those of every Sandbox.
	Secrets *evidence.Secrets
	// StateDir is the project's .devloop folder.
	StateDir string
	Revision func(context.Context) git.Revision
}

// NewSandboxServer returns a Server whose scenarios run in sandboxes. The caller must call Close.
func NewSandboxServer(o SandboxOptions) *Server {
	s := newServer(Options{Loop: noLoop{}, Cluster: &namespace.Cluster{StateDir: o.StateDir}, Revision: o.Revision}, o.Secrets)
	s.openSandbox = o.Open
	return s
}

func (s *Server) sandboxed() bool { return s.openSandbox != nil }

// sandboxFor returns the Sandbox of a scenario that is about to begin, or nil if the scenario runs in the cluster.
func (s *Server) sandboxFor(ctx context.Context, outer *scenario, request api.Begin) (Sandbox, error) {
	switch {
	case !s.sandboxed():
		return nil, nil
	case outer != nil:
		return outer.sandbox, nil
	}
	return s.openSandbox(ctx, request)
}

// saveSandbox saves the evidence of a scenario that has a Sandbox. The manager's log is part of the test's
// output. The caller holds sc.mu.
func (sc *scenario) saveSandbox(ctx context.Context, output string) (dir string, err error) {
	s := sc.server
	failure := evidence.Failure{
		Summary: evidence.Summary{Record: sc.record, Provider: sc.state.Provider, Mode: sc.state.Mode, Revision: sc.run.revision()},
		Output:  output, Snapshot: sc.sandbox.Snapshot(ctx, sc.began), Writes: timeline(ctx, sc.sandbox, nil, sc.began),
	}
	// With no cluster to ask, assume that every namespace that was kept is still there.
	saved, _ := evidence.List(s.Cluster.StateDir)
	kept := slices.DeleteFunc(saved, func(r api.Record) bool { return !r.Kept })
	defer evidence.Prune(s.Cluster.StateDir, kept, func(run string) bool { return run == sc.run.id })
	return evidence.Save(s.Cluster.StateDir, failure, s.secrets.Redactor(ctx, sc.usage.ofProcess()))
}

// noLoop is the Loop of sandboxes. It grants every hold at once, since their processes cannot disturb each other.
type noLoop struct{}

func (noLoop) Hold(context.Context, Hold) (func(), error)   { return func() {}, nil }
func (noLoop) Restart(context.Context, string) error        { return errNoCluster }
func (noLoop) Switch(context.Context, string) error         { return errNoCluster }
func (noLoop) Finish(context.Context) (api.Counters, error) { return api.Counters{}, errNoCluster }
func (noLoop) State() State                                 { return State{Provider: "envtest", Mode: "test"} }
func (noLoop) Log(time.Time) []OperatorLog                  { return nil }
func (noLoop) Crashes(context.Context) ([]Crash, error)     { return nil, nil }
func (noLoop) Notice(string)                                {}
func (noLoop) SetKept([]api.Record)                         {}
func (noLoop) SetRuns([]api.RunStatus)                      {}
