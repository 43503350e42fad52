// Package envtest puts the tap between an envtest suite and the API servers that it starts.
//
// Such a suite runs its own control plane and manager, so it needs no loop and no cluster. A Server runs in `devloop test`
// instead, and serves the loop's scenario protocol on a private socket. The variables in its Grant make envtest start
// devloop as a stand-in for etcd and for kube-apiserver. The stand-in runs the real program. For kube-apiserver, the
// Server moves that to another port, and has a supervisor's tap listen at the one that envtest chose.
package envtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/testrun"
	"github.com/devloop-k8s/devloop/internal/version"
)

// Options configure a Server.
type Options struct {
	Root config.Root
	// Env is the user's environment, Self is devloop's executable, and CacheDir is shared by all projects.
	Env            []string
	Self, CacheDir string
	// Progress receives a line for each slow step, such as compiling the control plane. It may be nil.
	Progress func(step string)
}

// Server serves the scenario protocol of package api for envtest suites. It differs from the loop's in these ways:
//
//   - A Grant has no Namespace, but an Env. Nothing is kept, and no scenario waits for another, beyond Run.Parallel.
//   - The first Begin may take minutes, if the control plane has to be compiled.
//   - A Trial may have only Delays. Those of a scenario that runs within another leave the suite's set-up alone.
//   - Faults, restarts and Use are refused.
type Server struct {
	options Options
	// dir is a private folder with the sockets, the stand-ins and the keys.
	dir     string
	runs    *testrun.Server
	secrets *evidence.Secrets
	http    *http.Server

	mu sync.Mutex
	// processes are keyed by the ID of their scenario.
	processes map[string]*process
}

// Start starts a server. The caller must call Close, once it has redacted its reports.
func Start(o Options) (*Server, error) {
	if err := disk.MakeIgnored(o.Root.StateDir()); err != nil {
		return nil, err
	}
	// The user's TMPDIR may be too long for the path of a socket.
	dir, err := os.MkdirTemp(filepath.Dir(api.RunDir()), "devloop-envtest-")
	if err != nil {
		return nil, err
	}
	s := &Server{options: o, dir: dir, processes: map[string]*process{}}
	var listener net.Listener
	err = errors.Join(writeStandIns(dir, o.Self, s.Socket()), os.WriteFile(s.kubeconfig(), []byte(noCluster), 0o600))
	if err == nil {
		listener, err = net.Listen("unix", s.Socket())
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s.secrets = evidence.ReportedSecrets(s.catchUp)
	s.runs = testrun.NewSandboxServer(testrun.SandboxOptions{
		Open: s.openSandbox, Secrets: s.secrets, StateDir: o.Root.StateDir(), Revision: git.Repository{Dir: o.Root.Path, Env: o.Env}.Revision,
	})
	mux := http.NewServeMux()
	s.runs.Register(mux)
	mux.HandleFunc("POST "+pathStandIn, s.serveStandIn)
	s.http = &http.Server{Handler: api.WithVersion(mux, version.String()), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

// Socket is where the server listens, for api.NewSocketClient.
func (s *Server) Socket() string { return filepath.Join(s.dir, "api.sock") }

func (s *Server) kubeconfig() string { return filepath.Join(s.dir, "kubeconfig") }

// Close stops the taps. A stand-in that is still running then kills its program.
func (s *Server) Close() {
	_ = s.http.Close()
	s.runs.Close()
	for _, p := range s.allProcesses() {
		for _, server := range p.all() {
			server.close()
		}
	}
	_ = os.RemoveAll(s.dir)
}

func (s *Server) allProcesses() []*process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.processes))
}

// catchUp returns once every write so far has been recorded, and so every Secret.
func (s *Server) catchUp(ctx context.Context) (err error) {
	for _, p := range s.allProcesses() {
		for _, server := range p.all() {
			err = errors.Join(err, server.catchUp(ctx))
		}
	}
	return err
}

func (s *Server) openSandbox(ctx context.Context, begin api.Begin) (testrun.Sandbox, error) {
	found, err := findPrograms(ctx, s.options, begin)
	if err != nil {
		return nil, err
	}
	return &process{owner: s, programs: found, armed: map[*tap.Faults][]func(){}}, nil
}

// serveStandIn answers a stand-in's report. It also tells the user of an error, since envtest discards the stand-in's output.
func (s *Server) serveStandIn(w http.ResponseWriter, req *http.Request) {
	var r report
	var answer command
	err := json.NewDecoder(req.Body).Decode(&r)
	s.mu.Lock()
	p := s.processes[r.Scenario]
	s.mu.Unlock()
	if p != nil {
		answer, err = p.handle(r)
	} else if err == nil {
		err = fmt.Errorf("%s is %q, which names no scenario; leave that variable as devloop sets it", api.EnvEnvtest, r.Scenario)
	}
	if err == nil {
		_ = json.NewEncoder(w).Encode(answer)
		return
	}
	s.runs.TellRuns(fmt.Sprintf("cannot start envtest's %s: %v", r.Program, err))
	w.WriteHeader(http.StatusConflict)
	_ = json.NewEncoder(w).Encode(api.Problem{Message: err.Error()})
}
