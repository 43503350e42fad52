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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

const (
	// defaultGrace is short because an operator has to survive being killed anyway. With longer, its webhook server would
	// spend a second waiting for the API server's idle connection to close.
	defaultGrace = 150 * time.Millisecond
	minBackoff   = time.Second
	maxBackoff   = 30 * time.Second
	// maxLine is where a line of output is cut in the journal.
	maxLine = 64 << 10
)

var started = time.Now()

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
	// epoch grows with every start, stop and closed relay. A timer from an earlier epoch does nothing.
	epoch   int
	backoff time.Duration
	relays  int
	// startPending is set if a start was requested while a relay was still open.
	startPending bool
	closed       bool
	// followers counts the open streams of events. unfollowed ends a run under Delve that has none.
	followers  int
	unfollowed *time.Timer
}

type process struct {
	pid   int
	grace time.Duration
	guard *guard
	// debugged is set if the process is a pod's Delve.
	debugged bool
	// coverFolder is the runner's at the start.
	coverFolder string
	// gone closes once the process group has ended and its output is in the journal.
	gone chan struct{}
	// dead is set as soon as the process has ended, and reported closes once the status says so.
	dead     atomic.Bool
	reported chan struct{}
}

// start replaces the running operator. While a relay is open, the new one starts when the relay closes.
func (r *runner) start(spec wire.Spec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terminate(0)
	r.spec, r.backoff, r.startPending = spec, 0, true
	r.expireDelve()
	r.launch()
}

// stop ends the operator. In a pod, stop.Next starts after resume, in case the loop dies before it sends a start.
func (r *runner) stop(stop wire.Stop, resume time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terminate(stop.Grace)
	r.spec = stop.Next
	if r.store != nil {
		r.launchAfter(resume)
	}
}

// kill ends the operator with SIGKILL, and starts the same one again after resume.
func (r *runner) kill(resume time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil {
		r.current.saveCounters()
		r.current.signal(syscall.SIGKILL)
	}
	r.terminate(0)
	r.tap.faults.failIntercepted()
	r.launchAfter(resume)
}

// stopForRelay keeps the operator stopped until wire.RelayGrace after release.
func (r *runner) stopForRelay() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terminate(0)
	r.relays++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.relays--
		r.epoch++
		if r.startPending {
			r.launch()
		} else {
			r.launchAfter(wire.RelayGrace)
		}
	}
}

func (r *runner) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terminate(0)
	r.closed = true
	// The operator's last events may hold a data race, or its coverage.
	r.journal.awaitSent(5 * time.Second)
}

// snapshot returns the status. If the process has just died, it waits for the status that says so.
func (r *runner) snapshot() wire.Status {
	r.mu.Lock()
	p := r.current
	r.mu.Unlock()
	if p != nil && p.dead.Load() {
		<-p.reported
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Seq, status.Supervisor = r.journal.latest(), started.UnixNano()
	return status
}

// terminate ends the operator, and gives it at least grace to shut down.
func (r *runner) terminate(grace time.Duration) {
	r.epoch++
	r.startPending = false
	if p := r.current; p != nil {
		r.current = nil
		p.saveCounters()
		p.signal(syscall.SIGTERM)
		select {
		case <-p.gone:
		case <-time.After(max(grace, p.grace)):
			p.saveCounters()
			p.signal(syscall.SIGKILL)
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
	status := wire.Status{State: wire.Running, Build: r.spec.Build, Origin: r.spec.Origin, Delve: r.spec.Delve, Run: r.status.Run + 1}
	r.tap.tracker.reset()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	debugged := r.store != nil && r.spec.Delve.Sum != ""
	if debugged {
		if err := r.store.underDelve(cmd, r.spec.Delve); err != nil {
			r.exited(status, err.Error(), 0)
			return
		}
	}
	// A container that was killed may have left the folder.
	_ = os.RemoveAll(r.coverFolder())
	output, guard, err := spawn(cmd, r.store == nil)
	if err != nil {
		r.exited(status, err.Error(), 0)
		return
	}
	status.PID = cmd.Process.Pid
	r.tap.meter.pid.Store(int64(status.PID))
	grace := max(r.spec.Grace, defaultGrace)
	p := &process{pid: status.PID, grace: grace, guard: guard, debugged: debugged, gone: make(chan struct{}), reported: make(chan struct{})}
	p.coverFolder, r.current = r.coverFolder(), p
	r.publish(status)
	go r.supervise(p, cmd, output, status)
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

// spawn starts cmd, which must lead a process group. A pod needs no guard, since its container ends with the supervisor.
func spawn(cmd *exec.Cmd, guarded bool) (output *os.File, g *guard, err error) {
	if guarded {
		g, err = startGuard()
		if err != nil {
			return nil, nil, err
		}
	}
	output, input, err := os.Pipe()
	if err != nil {
		g.stop()
		return nil, nil, err
	}
	defer func() { _ = input.Close() }()
	cmd.Stdout, cmd.Stderr = input, input
	mountns.Prepare(cmd)
	if err := cmd.Start(); err != nil {
		g.stop()
		return nil, nil, errors.Join(err, output.Close())
	}
	g.watch(cmd.Process.Pid)
	return output, g, nil
}

// supervise records a process's output until it exits, and restarts it unless it was stopped on purpose.
func (r *runner) supervise(p *process, cmd *exec.Cmd, output *os.File, status wire.Status) {
	began := time.Now()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		r.record(output, status.Run)
	}()
	_ = cmd.Wait()
	p.dead.Store(true)
	defer close(p.reported)
	p.signal(syscall.SIGKILL)
	p.guard.stop()
	// A descendant that left the group may hold the pipe open for ever.
	_ = output.SetReadDeadline(time.Now().Add(time.Second))
	<-drained
	_ = output.Close()
	reapOrphans()
	if files := takeCoverage(p.coverFolder); len(files) > 0 {
		r.journal.add(wire.Event{Run: status.Run, Coverage: files})
	}
	close(p.gone)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == p {
		r.current = nil
		r.exited(status, cmd.ProcessState.String(), time.Since(began))
	}
}

// reapOrphans reaps zombies if the supervisor is PID 1. Call it only while no operator runs, or it could take the
// operator's exit status.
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
	lines := bufio.NewReaderSize(io.TeeReader(output, io.MultiWriter(&r.tap.meter, r.echo)), maxLine)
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

// guardScript reads the ID of a process group, and kills that group when its input ends.
const guardScript = `read -r group || exit 0; read -r _; kill -KILL "-$group"`

// guard is a shell that kills the operator's process group if the supervisor is killed. Linux's
// death signal would miss the operator's children, and macOS has none. A nil guard does nothing.
type guard struct {
	shell *exec.Cmd
	input io.WriteCloser
}

func startGuard() (*guard, error) {
	shell := exec.Command("/bin/sh", "-c", guardScript, "devloop-guard")
	// A separate process group protects the guard from signals to the supervisor's group.
	shell.Dir, shell.SysProcAttr = "/", &syscall.SysProcAttr{Setpgid: true}
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{shell: shell, input: input}, shell.Start()
}

func (g *guard) watch(group int) {
	if g != nil {
		_, _ = fmt.Fprintln(g.input, group)
	}
}

// stop kills the guard before closing its input, so that it never kills a later process group with the same ID.
func (g *guard) stop() {
	if g != nil {
		_ = g.shell.Process.Kill()
		_ = g.shell.Wait()
	}
}
