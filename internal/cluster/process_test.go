package cluster

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

func TestAReusedPIDIsLeftAlone(t *testing.T) {
	bystander := exec.Command("sleep", "600")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	checkError(t, bystander.Start(), "")
	p := process{name: etcd, pidFiles: []string{filepath.Join(t.TempDir(), "etcd.pid")}}
	writeFile(t, p.pidFiles[0], strconv.Itoa(bystander.Process.Pid))
	if p.running() {
		t.Error("the bystander is taken for etcd")
	}
	checkError(t, p.kill(t.Context()), "")
	checkError(t, bystander.Process.Signal(syscall.SIGTERM), "")
	checkError(t, bystander.Wait(), "terminated")
}
