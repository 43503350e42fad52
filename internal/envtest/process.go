package envtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/evidence"
	"github.com/devloop-k8s/devloop/internal/tap"
	"github.com/devloop-k8s/devloop/internal/testrun"
)

// quietWithoutMetrics is the time with no traffic after which a process that serves no controller's metrics counts as settled.
const quietWithoutMetrics = time.Second

// process is one test process, with the API servers that it has started. It is a testrun.Sandbox.
type process struct {
	owner    *Server
	programs programs
	// metricsSocket is nil until the process has said where it serves controller-runtime's metrics.
	metricsSocket atomic.Pointer[string]
	// started counts the API servers.
	started atomic.Int32

	mu      sync.Mutex
	servers []*apiServer
	// armed holds the faults in force, each with the functions that disarm it at the API servers.
	armed map[*tap.Faults][]func()
	// released is set once no evidence is needed, so that the API servers that have stopped can be forgotten.
	released bool
}

func (p *process) Bind(id string) (kubeconfig string, env []string) {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	p.owner.processes[id] = p
	return p.owner.kubeconfig(), p.owner.variables(id, p.programs)
}

func (p *process) Started() bool { return p.started.Load() > 0 }

func (p *process) Several() bool { return p.started.Load() > 1 }

func (p *process) all() []*apiServer {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.servers = slices.DeleteFunc(p.servers, func(s *apiServer) bool { return p.released && s.life.Err() != nil })
	return slices.Clone(p.servers)
}

func (p *process) Release() {
	p.mu.Lock()
	p.released = true
	p.mu.Unlock()
	p.all()
}

// handle acts on the report of one of the process's stand-ins.
func (p *process) handle(r report) (c command, err error) {
	if r.Stage == starting {
		c = command{Path: p.programs.paths[r.Program], Args: r.Args}
		// envtest also runs each program with --help, to see which flags it has.
		if r.Program == kubeAPIServer && flagValue(r.Args, "secure-port") != "" {
			c.Args, err = p.startServer(r)
		}
		return c, err
	}
	for _, s := range p.all() {
		// An orphaned etcd waits here too, since the API server cannot be read without it.
		if s.standIn.PID == r.PID || r.Stage == orphaned && s.standIn.Parent == r.Parent {
			s.saveLastState()
		}
		if s.standIn.PID == r.PID && r.Stage == stopped {
			s.close()
		}
	}
	return c, nil
}

// startServer starts the tap for an API server, and returns the arguments with which that must run.
func (p *process) startServer(r report) (args []string, err error) {
	s := newAPIServer(r, p.owner.secrets)
	args, err = s.open(p.owner.dir, p.programs.supervisor, p.readMetrics)
	if err != nil {
		s.close()
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for faults := range p.armed {
		if err := p.armAt(s, faults); err != nil {
			s.close()
			return nil, err
		}
	}
	s.name = fmt.Sprint("API server ", p.started.Add(1))
	p.servers = append(p.servers, s)
	return args, nil
}

// armAt arms faults at one API server, unless that has stopped. The caller holds p.mu.
func (p *process) armAt(s *apiServer, faults *tap.Faults) error {
	disarm, err := s.taps.Arm(s.life, *faults)
	if err == nil {
		p.armed[faults] = append(p.armed[faults], disarm)
	} else if s.life.Err() == nil {
		return err
	}
	return nil
}

// Arm also covers the API servers that start later.
func (p *process) Arm(_ context.Context, faults tap.Faults) (disarm func(), err error) {
	disarm = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, undo := range p.armed[&faults] {
			undo()
		}
		delete(p.armed, &faults)
	}
	p.mu.Lock()
	p.armed[&faults] = nil
	for _, s := range p.servers {
		err = cmp.Or(err, p.armAt(s, &faults))
	}
	p.mu.Unlock()
	if err != nil {
		disarm()
		return nil, err
	}
	return disarm, nil
}

// Writes never fails, since the writes to an API server outlast its tap.
func (p *process) Writes(ctx context.Context, since time.Time) (all []tap.Write, _ error) {
	for _, s := range p.all() {
		writes, _ := s.taps.Writes(ctx, since)
		for _, w := range writes {
			w.Operator = s.name
			all = append(all, w)
		}
	}
	slices.SortStableFunc(all, func(a, b tap.Write) int { return a.Time.Compare(b.Time) })
	return all, nil
}

func (p *process) Snapshot(ctx context.Context, since time.Time) *evidence.Snapshot {
	var states []state
	for _, s := range p.all() {
		states = append(states, s.state(ctx))
	}
	if !p.Started() {
		states = []state{{at: time.Now(), gaps: []string{"the objects: " + testrun.ErrUntapped.Error()}}}
	}
	return snapshotSince(states, since)
}

func (p *process) Settle(ctx context.Context, settling tap.Settling, metricsSocket string) error {
	if metricsSocket != "" {
		p.metricsSocket.Store(&metricsSocket)
	}
	running := slices.DeleteFunc(p.all(), func(s *apiServer) bool { return s.life.Err() != nil })
	if !p.Started() {
		return testrun.ErrUntapped
	} else if len(running) == 0 {
		return errors.New("the test's API server has stopped; settle before the environment's Stop")
	}
	for _, s := range running {
		err := s.taps.Settle(ctx, settling)
		if errors.Is(err, tap.ErrNoMetrics) {
			settling.Quiet = quietWithoutMetrics
			err = s.taps.Settle(ctx, settling)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *process) readMetrics(ctx context.Context) ([]byte, error) {
	socket := p.metricsSocket.Load()
	if socket == nil {
		return nil, tap.ErrNoMetrics
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://test/metrics", nil)
	if err != nil {
		return nil, err
	}
	resp, err := api.Transport(*socket).RoundTrip(req)
	if errors.Is(err, api.ErrNotRunning) {
		return nil, fmt.Errorf("the test does not listen at %s", *socket)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	return io.ReadAll(resp.Body)
}
