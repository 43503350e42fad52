package scenario

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
)

const (
	// longestLine is where a line of output is cut in two.
	longestLine = 64 << 10
	// stopGrace is the time that a process has to clean up after a signal.
	stopGrace = 5 * time.Second
)

// process is a child in a process group of its own, none of which outlives it.
type process struct {
	pid int
	// lines carries its output and errors as one stream, and must be read until it is closed.
	// state is set by then.
	lines chan string
	state *os.ProcessState

	exited chan struct{}
}

func startProcess(argv []string, dir string, env []string) (*process, error) {
	program, err := child.LookPath(env, argv[0])
	if err != nil {
		err = fmt.Errorf("%s is not on PATH; install it, or give its path", argv[0])
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := child.Guarded(&exec.Cmd{Path: program, Args: argv, Dir: dir, Env: env, Stdout: writer, Stderr: writer, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}})
	err = cmd.Start()
	if _ = writer.Close(); err != nil {
		_ = reader.Close()
		return nil, err
	}
	p := &process{pid: cmd.Process.Pid, lines: make(chan string, 1024), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		// A daemon that has left the group may hold the pipe open for good.
		_ = reader.SetReadDeadline(time.Now().Add(stopGrace))
		p.state = cmd.ProcessState
		close(p.exited)
	}()
	go func() {
		defer close(p.lines)
		for in := bufio.NewReaderSize(reader, longestLine); ; {
			line, _, err := in.ReadLine()
			if err != nil {
				break
			}
			p.lines <- string(line)
		}
		<-p.exited
		_ = reader.Close()
	}()
	return p, nil
}

// stop signals the group, and kills it if the process is still there after a while.
func (p *process) stop(signal syscall.Signal) {
	go func() {
		for _, signal := range []syscall.Signal{signal, syscall.SIGKILL} {
			select {
			case <-p.exited:
				return
			default:
				_ = syscall.Kill(-p.pid, signal)
			}
			select {
			case <-p.exited:
			case <-time.After(stopGrace):
			}
		}
	}()
}
