package main

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// This file has what a pod needs to run its operator under Delve.

// debugGrace is how long an operator stays under Delve while no loop follows its events.
const debugGrace = 10 * time.Second

// delves holds Delve in a folder of the store, where no upload of an operator removes it.
func (s *store) delves() *store { return &store{dir: filepath.Join(s.dir, "delve")} }

// delveSocket is in the store, because no other container mounts that. A port would be open to the pod's sidecars.
func (s *store) delveSocket() string { return filepath.Join(s.dir, "debug", "socket") }

// underDelve makes cmd start Delve, which starts the operator.
func (s *store) underDelve(cmd *exec.Cmd, d wire.Delve) error {
	delve, ok := s.delves().find(d.Sum)
	if !ok {
		return fmt.Errorf("the pod has no Delve with the sum %s", d.Sum)
	}
	// Delve takes the program's first argument from its path, and that argument names the operator's field manager.
	dir := filepath.Dir(s.delveSocket())
	program := filepath.Join(dir, "bin", filepath.Base(cmd.Args[0]))
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(program), 0o700); err != nil {
		return err
	}
	if err := os.Symlink(cmd.Path, program); err != nil {
		return err
	}
	cmd.Path, cmd.Args = delve, append([]string{"delve", s.delveSocket(), strconv.FormatBool(d.CheckGoVersion), program}, cmd.Args[1:]...)
	// Delve gives the program a process group of its own, so only a session holds both.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return nil
}

func (s *store) dialDelve(w http.ResponseWriter, _ *http.Request) {
	if conn, err := net.Dial("unix", s.delveSocket()); succeeded(w, err) {
		upgrade(w, conn)
	}
}

// signal sends a signal to the operator and its children. An operator under Delve is killed instead, as on the host:
// one that is paused, or reaches a breakpoint while it shuts down, would use up its whole grace period. Delve is killed
// last, since its death would release a paused operator.
func (p *process) signal(signal syscall.Signal) {
	if p.debugged {
		signal = syscall.SIGKILL
		for _, pid := range othersInSession(p.pid) {
			_ = syscall.Kill(pid, signal)
		}
	}
	_ = syscall.Kill(-p.pid, signal)
}

// othersInSession returns the processes of the session that leader has started, without the leader.
func othersInSession(leader int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == leader {
			continue
		}
		// The name is in brackets, and the state, the parent, the group and the session follow it.
		stat, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "stat"))
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 3 && string(fields[3]) == strconv.Itoa(leader) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// follow counts a loop as present until the result is called.
func (r *runner) follow() (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.followers++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.followers--
		r.expireDelve()
	}
}

// expireDelve starts the operator again without Delve if no loop follows it after debugGrace. Only a loop would
// continue a paused operator.
func (r *runner) expireDelve() {
	if r.unfollowed != nil {
		r.unfollowed.Stop()
	}
	r.unfollowed = time.AfterFunc(debugGrace, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.followers == 0 && r.spec.Delve.Sum != "" {
			_, _ = fmt.Fprintln(r.echo, "devloop: the loop has gone; starting the operator without the debugger")
			r.terminate(0)
			r.spec.Delve = wire.Delve{}
			r.launch()
		}
	})
}
