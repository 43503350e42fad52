package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// defaultGrace is short because an operator has to survive being killed anyway, and a
	// webhook server would otherwise spend a second on the API server's idle connection.
	defaultGrace = 150 * time.Millisecond
	minBackoff   = time.Second
	maxBackoff   = 30 * time.Second
	// maxLine is where a line of output is cut in the journal.
	maxLine = 64 << 10
)

// runner keeps at most one operator process alive.
type runner struct {
	journal *journal
	tap     *tap
	echo    io.Writer
	// env is added to the operator's environment.
	env []string
	// store and argv are set in a pod only.
	store *store
	argv  []string

	mu      sync.Mutex
	spec    wire.Spec
	status  wire.Status
	current *process
	// epoch changes with every decision, which voids the timers of earlier ones.
	epoch   int
	backoff time.Duration
	relays  int
	// eager records a start that came while a relay was still closing.
	eager  bool
	closed bool
}

type process struct {
	pid   int
	grace time.Duration
	// gone closes once the process group has ended and its output is in the journal.
	gone chan struct{}
}

// start replaces whatever runs. While a relay is open it takes effect when that closes.
func (r *runner) start(spec wire.Spec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
	r.spec, r.backoff, r.eager = spec, 0, true
	r.launch()
}

// stop ends the operator. A pod runs next after resume, in case the loop dies before it asks.
func (r *runner) stop(next wire.Spec, resume time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
	r.spec = next
	if r.store != nil {
		r.launchAfter(resume)
	}
}

// kill is stop with no warning, and with the same operator to follow.
func (r *runner) kill(resume time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		_ = syscall.Kill(-r.current.pid, syscall.SIGKILL)
	}
	r.halt()
	r.tap.faults.abandon()
	r.launchAfter(resume)
}

// hold keeps the operator stopped until wire.RelayGrace after release.
func (r *runner) hold() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
	r.relays++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.relays--
		r.epoch++
		if r.eager {
			r.launch()
		} else {
			r.launchAfter(wire.RelayGrace)
		}
	}
}

func (r *runner) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
	r.closed = true
}

func (r *runner) snapshot() wire.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Seq = r.journal.latest()
	return status
}

func (r *runner) halt() {
	r.epoch++
	r.eager = false
	if p := r.current; p != nil {
		r.current = nil
		_ = syscall.Kill(-p.pid, syscall.SIGTERM)
		select {
		case <-p.gone:
		case <-time.After(p.grace):
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
			<-p.gone
		}
	}
	r.publish(wire.Status{State: wire.Stopped, Run: r.status.Run})
}

func (r *runner) launchAfter(delay time.Duration) {
	epoch := r.epoch
	time.AfterFunc(delay, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.epoch == epoch {
			r.launch()
		}
	})
}

func (r *runner) launch() {
	if r.closed || r.relays > 0 || r.current != nil {
		return
	}
	cmd, ok := r.command()
	if !ok {
		_, _ = fmt.Fprintln(r.echo, "devloop: waiting for the current build, which this pod does not have; `devloop up` delivers it")
		r.publish(wire.Status{State: wire.Waiting, Build: r.spec.Build, Run: r.status.Run})
		return
	}
	status := wire.Status{State: wire.Running, Build: r.spec.Build, Run: r.status.Run + 1}
	r.tap.seen.reset()
	output, err := spawn(cmd)
	if err != nil {
		r.exited(status, err.Error(), 0)
		return
	}
	status.PID = cmd.Process.Pid
	p := &process{pid: status.PID, grace: max(r.spec.Grace, defaultGrace), gone: make(chan struct{})}
	r.current = p
	r.publish(status)
	go r.attend(p, cmd, output, status)
}

func (r *runner) command() (*exec.Cmd, bool) {
	if r.store != nil {
		path, ok := r.store.find(r.spec.Build)
		// The container's own first argument is kept: it names the operator's field manager.
		return &exec.Cmd{Path: path, Args: r.argv, Env: append(os.Environ(), r.env...)}, ok
	}
	if len(r.spec.Command) == 0 {
		return nil, false
	}
	cmd := exec.Command(r.spec.Command[0], r.spec.Command[1:]...)
	cmd.Env, cmd.Dir = slices.Concat(r.spec.Env, r.env), r.spec.Dir
	return cmd, true
}

func spawn(cmd *exec.Cmd) (output *os.File, err error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = input.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = input, input, processAttributes()
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return output, nil
}

// attend follows a process to its end, and restarts it unless it was halted.
func (r *runner) attend(p *process, cmd *exec.Cmd, output *os.File, status wire.Status) {
	began := time.Now()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		r.record(output, status.Run)
	}()
	_ = cmd.Wait()
	_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	// A descendant that left the group may hold the pipe open for ever.
	_ = output.SetReadDeadline(time.Now().Add(time.Second))
	<-drained
	_ = output.Close()
	reapOrphans()
	close(p.gone)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == p {
		r.current = nil
		r.exited(status, cmd.ProcessState.String(), time.Since(began))
	}
}

// reapOrphans does the duty of process 1. It is safe only while there is no operator to wait for.
func reapOrphans() {
	for os.Getpid() == 1 {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			return
		}
	}
}

func (r *runner) exited(status wire.Status, how string, ran time.Duration) {
	if ran > maxBackoff {
		r.backoff = 0
	}
	r.backoff = min(max(2*r.backoff, minBackoff), maxBackoff)
	status.State, status.Exit, status.PID = wire.Exited, how, 0
	r.publish(status)
	_, _ = fmt.Fprintf(r.echo, "devloop: the operator ended (%s); starting it again in %s\n", how, r.backoff)
	r.launchAfter(r.backoff)
}

func (r *runner) record(output io.Reader, run int) {
	lines := bufio.NewReaderSize(io.TeeReader(output, r.echo), maxLine)
	for {
		part, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := string(part)
		if more {
			line += " [cut]"
		}
		for more && err == nil {
			_, more, err = lines.ReadLine()
		}
		r.journal.add(wire.Event{Run: run, Line: line})
	}
}

func (r *runner) publish(status wire.Status) {
	if status != r.status {
		r.status = status
		r.journal.add(wire.Event{Run: status.Run, Status: &status})
	}
}
