package debug

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

// runGuard takes the private folder, the state file and Delve's command line. It runs Delve until
// Delve ends or standard input closes, which is how it learns that the front was killed.
//
// Delve puts the program in its own process group, and leaves it running when Delve dies. So the guard
// kills by session, which also works before the program's pid is known.
func runGuard(args []string, stdout, stderr io.Writer) error {
	if len(args) < 3 {
		return errors.New("want the arguments: FOLDER STATE-FILE COMMAND")
	}
	dir, stateFile := privateDir(args[0]), args[1]
	delve := exec.Command(args[2], args[3:]...)
	delve.Stdout, delve.Stderr = stdout, stderr
	mountns.Prepare(delve)
	if err := delve.Start(); err != nil {
		return err
	}
	defer killSession(os.Getpid())

	ended, orphaned := make(chan error, 1), make(chan struct{})
	go func() { ended <- delve.Wait() }()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(orphaned)
	}()
	select {
	case err := <-ended:
		return err
	case <-orphaned:
		// Check the pid: the state file may already belong to the next Command.
		if state, ok := ReadState(stateFile); ok && inSession(state.PID, os.Getpid()) {
			_ = os.Remove(stateFile)
		}
		dir.remove()
		return nil
	}
}

// killSession kills every other process in the session that leader began, and waits for up to a
// second until they have gone and their ports are free.
func killSession(leader int) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		members := slices.DeleteFunc(allProcesses(), func(pid int) bool {
			return pid == os.Getpid() || !inSession(pid, leader) || isZombie(pid)
		})
		if len(members) == 0 {
			return
		}
		// Kill the newest process first, so that Delve's death does not resume a paused program.
		slices.Sort(members)
		for _, pid := range slices.Backward(members) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

func inSession(pid, leader int) bool {
	session, err := unix.Getsid(pid)
	return pid > 0 && err == nil && session == leader
}
