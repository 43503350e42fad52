package scenario

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

const (
	// stopGrace is the time that a process has to clean up after a signal.
	stopGrace = 5 * time.Second
	// largestPipe is the most that a pipe holds, on any system.
	largestPipe = 1 << 20
)

// process is a child in its own process group. The group is killed when the child exits.
type process struct {
	pid int
	// exited is closed once the child has exited and all of its output has been copied. state is set by then.
	exited chan struct{}
	state  *os.ProcessState

	pipe syscall.RawConn
	// copying is held from reading the pipe to writing output, which keeps the output in order.
	copying sync.Mutex
	output  io.Writer
}

// startProcess starts a program, and copies its standard output and error to output as one stream.
func startProcess(argv []string, dir string, env []string, output io.Writer) (*process, error) {
	program, err := child.LookPath(env, argv[0])
	if err != nil {
		return nil, fmt.Errorf("%s is not on PATH; install it, or give its path", argv[0])
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	pipe, _ := reader.SyscallConn() // It fails only for a nil file.
	ownGroup := &syscall.SysProcAttr{Setpgid: true}
	cmd := child.Guarded(&exec.Cmd{Path: program, Args: argv, Dir: dir, Env: env, Stdout: writer, Stderr: writer, SysProcAttr: ownGroup})
	err = cmd.Start()
	_ = writer.Close()
	if err != nil {
		_ = reader.Close()
		return nil, err
	}
	p, copied := &process{pid: cmd.Process.Pid, exited: make(chan struct{}), pipe: pipe, output: output}, make(chan struct{})
	go func() {
		defer close(copied)
		for open := true; open; {
			err := pipe.Read(func(fd uintptr) (done bool) {
				done, open = p.copyBuffered(fd)
				return done
			})
			open = open && err == nil
		}
	}()
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		p.state = cmd.ProcessState
		// A daemon that has left the group may hold the pipe open for ever, so do not wait for EOF.
		// Whatever the child wrote and has not been copied yet is in the pipe's buffer.
		_ = reader.SetReadDeadline(time.Now())
		<-copied
		p.drain()
		_ = reader.Close()
	}()
	return p, nil
}

// drain returns once all that the process has written so far has been copied.
func (p *process) drain() { _ = p.pipe.Control(func(fd uintptr) { p.copyBuffered(fd) }) }

// copyBuffered copies what the pipe holds, without waiting for more. It reports false for done if the pipe is empty
// but open. os.Pipe makes the descriptor non-blocking.
func (p *process) copyBuffered(fd uintptr) (done, open bool) {
	p.copying.Lock()
	defer p.copying.Unlock()
	var buffer [16 << 10]byte
	for left := largestPipe; left > 0; {
		n, err := syscall.Read(int(fd), buffer[:])
		if errors.Is(err, syscall.EAGAIN) {
			return false, true
		} else if n <= 0 {
			return true, errors.Is(err, syscall.EINTR)
		}
		_, _ = p.output.Write(buffer[:n])
		left -= n
	}
	return true, true
}

// stop signals the group, and kills it if the process is still running after stopGrace.
func (p *process) stop(signal syscall.Signal) {
	p.signal(signal)
	time.AfterFunc(stopGrace, func() { p.signal(syscall.SIGKILL) })
}

// signal does nothing once the process has exited, because the system may have reused its ID.
func (p *process) signal(signal syscall.Signal) {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.pid, signal)
	}
}
