package testhook

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// longestSocketPath is the limit on macOS, which is lower than on Linux.
const longestSocketPath = 103

// Handler receives what one process reports. Any function may be nil. The process waits for each but Output, and
// those are called one at a time. They must not call Process.Failed.
type Handler struct {
	// Choose returns an ID for each spec of a Ginkgo suite, or "" for one that must not run.
	Choose func(agent.Tree) []string
	// Begin is called before a top-level Go test or a spec runs, with its name or ID. A process that runs several
	// top-level tests in parallel reports only some of them.
	Begin func(test string) agent.Answer
	// Failed is called once for a test that has failed, and at most once outside tests between two of them. It is
	// called before Ended, and before Process.Failed returns the failure. That is also before the test's AfterEach,
	// DeferCleanup and t.Cleanup, but for those of a subtest. A failure with Panicking may be followed by another.
	Failed func(agent.Failure)
	// Ended is called after a test's clean-up. Under Ginkgo it is also called for a chosen spec that never began,
	// for the suite's own nodes, and for the suite.
	Ended func(agent.Report)
	// Output receives what a spec writes to GinkgoWriter, and its steps, in pieces that need not be lines.
	// test is "" outside a spec. Output may run at the same time as the other functions, and must not block.
	Output func(test string, text []byte)
}

// Server is devloop's end of the socket, for one run of a test binary.
type Server struct {
	listener *net.UnixListener
	// closed ends when Close is called.
	closed  context.Context
	close   context.CancelFunc
	serving sync.WaitGroup
}

// Listen makes a socket for a number of processes, which is 1 unless Ginkgo runs in parallel. While that many are
// connected, it turns others away: they can only be children that a test has started. It calls connected for each
// process, possibly for several at once. A process that is not Hooked, or ends early, never connects.
func Listen(processes int, connected func(*Process) (agent.Setup, Handler)) (*Server, error) {
	const pattern, name = "devloop-hook-", "socket"
	parent := os.TempDir()
	if !filepath.IsAbs(parent) || len(filepath.Join(parent, fmt.Sprint(pattern, uint32(math.MaxUint32)), name)) > longestSocketPath {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, pattern)
	if err != nil {
		return nil, fmt.Errorf("make a socket for the tests: %w", err)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, name)})
	if err != nil {
		_ = os.Remove(dir)
		return nil, fmt.Errorf("make a socket for the tests: %w", err)
	}
	s, slots := &Server{listener: listener}, make(chan struct{}, processes)
	s.closed, s.close = context.WithCancel(context.Background())
	s.serving.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			select {
			case slots <- struct{}{}:
				s.serving.Go(func() {
					defer func() { <-slots }()
					s.serve(conn, connected)
				})
			default:
				_ = conn.Close()
			}
		}
	})
	return s, nil
}

// Env returns the entry to add to the environment of the test binary, or of the program that starts it.
func (s *Server) Env() string { return agent.Variable + "=" + s.listener.Addr().String() }

// Close removes the socket, and returns when no Handler is running any more. A process that is still alive carries
// on by itself.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.close()
	s.serving.Wait()
	_ = os.Remove(filepath.Dir(s.listener.Addr().String()))
}

func (s *Server) serve(conn *net.UnixConn, connected func(*Process) (agent.Setup, Handler)) {
	p := &Process{encoder: json.NewEncoder(conn), answers: make(chan agent.Message, 1), done: make(chan struct{})}
	defer context.AfterFunc(s.closed, func() { _ = conn.Close() })()
	var calls sync.WaitGroup
	for decoder := json.NewDecoder(conn); ; {
		var m agent.Message
		if decoder.Decode(&m) != nil {
			break
		}
		switch {
		case m.PID != 0:
			var setup agent.Setup
			p.PID = m.PID
			setup, p.handler = connected(p)
			p.send(agent.Reply{Setup: &setup})
		case m.Answers:
			p.answers <- m
		case m.Output == nil:
			// Questions must be answered while a handler works.
			calls.Go(func() { p.send(p.handle(m)) })
		case p.handler.Output != nil:
			p.handler.Output(m.Test, m.Output)
		}
	}
	_ = conn.Close()
	calls.Wait()
	p.handling.Lock()
	defer p.handling.Unlock()
	p.told = math.MaxInt
	close(p.done)
}

// Process is a test process that has connected. It is safe for concurrent use.
type Process struct {
	PID int

	handler Handler
	done    chan struct{}
	// asking lets one question at a time wait for answers, and sending guards encoder.
	asking, sending sync.Mutex
	answers         chan agent.Message
	encoder         *json.Encoder
	// handling is held while a handler other than Output runs. told is the rank of the last failure that one got.
	handling sync.Mutex
	told     int
}

func (p *Process) send(reply agent.Reply) {
	p.sending.Lock()
	defer p.sending.Unlock()
	_ = p.encoder.Encode(reply) // serve notices when the process has gone.
}

func (p *Process) handle(m agent.Message) (reply agent.Reply) {
	p.handling.Lock()
	defer p.handling.Unlock()
	// A failure's rank puts it after those of earlier tests, and a certain failure after a panic in the same test.
	rank := 2*m.Phase + 1
	if m.Failure != nil && m.Failure.Panicking {
		rank--
	}
	switch h := p.handler; {
	case m.Failure != nil && rank > p.told && h.Failed != nil:
		p.told = rank
		h.Failed(*m.Failure)
	case m.Tree != nil && h.Choose != nil:
		reply.IDs = h.Choose(*m.Tree)
	case m.Begins && h.Begin != nil:
		reply.Answer = h.Begin(m.Test)
	case m.Report != nil && h.Ended != nil:
		// An answer about the test that has ended may still be on its way.
		p.told = max(p.told, 2*m.Phase-1)
		h.Ended(*m.Report)
	}
	return reply
}

// Failed returns the failure of the process's current test, or nil if there is none or the process has gone. It is
// right even while the test's deferred calls run. Set deleting to also look for a panic in flight, which takes
// longer. Outside tests, only a failure of a Ginkgo suite's own node counts. The only error is that of ctx.
func (p *Process) Failed(ctx context.Context, deleting bool) (*agent.Failure, error) {
	result := make(chan *agent.Failure, 1)
	go func() {
		var answer agent.Message
		p.asking.Lock()
		p.send(agent.Reply{Asks: true, Deleting: deleting})
		select {
		case answer = <-p.answers:
		case <-p.done:
		}
		p.asking.Unlock()
		if answer.Failure != nil {
			p.handle(answer)
		}
		result <- answer.Failure
	}()
	select {
	case failure := <-result:
		return failure, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Done is closed when the process has gone, and its Handler will not be called again.
func (p *Process) Done() <-chan struct{} { return p.done }

// Interrupt sends SIGINT to the process alone. Ginkgo then ends the current spec with a report of where it hung,
// runs the clean-up, and skips the remaining specs. A second interrupt skips the clean-up.
func (p *Process) Interrupt() {
	select {
	case <-p.done: // The system may have reused the ID.
	default:
		_ = syscall.Kill(p.PID, syscall.SIGINT)
	}
}
