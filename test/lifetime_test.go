package test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestLoopLifetime runs commands beside each other. The subtests share a cluster, and each starts
// with no loop.
func TestLoopLifetime(t *testing.T) {
	t.Parallel()
	shared := newRecoveryProject(t)
	shared.withoutEngine()
	run := func(name string, test func(t *testing.T, p *project)) {
		t.Run(name, func(t *testing.T) {
			p := shared.in(t)
			defer p.devloop("down", "--keep-cluster")
			defer p.unblockCommand()
			test(t, p)
		})
	}
	startTest := func(p *project) (test *job, loopPID int) {
		p.blockCommand("true scenario", func() { test = p.background("test", "waits") })
		return test, p.status().PID
	}
	wantLoop := func(p *project, pid int) {
		p.t.Helper()
		if s := p.status(); s.PID != pid || s.Running != (pid != 0) {
			p.t.Fatalf("the loop is %d, running: %t; want %d", s.PID, s.Running, pid)
		}
	}

	run("up --detach keeps the loop that a test started", func(_ *testing.T, p *project) {
		test, pid := startTest(p)
		p.devloop("up", "--detach")
		p.unblockCommand()
		test.ends(0)
		wantLoop(p, pid)
	})

	run("the loop ends with the last command that uses it", func(t *testing.T, p *project) {
		test, pid := startTest(p)
		up := p.background("up", "--plain")
		up.await("Attached", 1)
		p.devloop("test", "passes")
		p.unblockCommand()
		test.ends(0)
		wantLoop(p, pid)
		up.interrupt()
		contains(t, up.ends(130), "is kept")
		wantLoop(p, 0)
	})

	run("a test outlasts the command that started its loop", func(t *testing.T, p *project) {
		up := p.background("up", "--plain")
		up.await("#1 ", 1)
		test, _ := startTest(p)
		up.interrupt()
		contains(t, up.ends(130), "keeps running")
		p.unblockCommand()
		test.ends(0)
		wantLoop(p, 0)
	})

	run("several ups at once share one loop", func(t *testing.T, p *project) {
		for _, up := range []*job{p.background("up", "--detach"), p.background("up", "--detach"), p.background("up", "--detach")} {
			contains(t, up.ends(0), fmt.Sprintf("pid %d.", p.status().PID))
		}
	})

	run("up and test wait for down", func(t *testing.T, p *project) {
		p.devloop("up", "--detach")
		before := p.status().PID
		// A suspended API server keeps down at work.
		server, err := strconv.Atoi(p.read(".devloop/embedded/kube-apiserver.pid"))
		must(t, err)
		must(t, syscall.Kill(server, syscall.SIGSTOP))
		defer func() { _ = syscall.Kill(server, syscall.SIGCONT) }()
		down := p.background("down", "--keep-cluster")
		awaitGone(t, before)
		waiting := []*job{p.background("up", "--detach"), p.background("test", "passes")}
		for _, j := range waiting {
			j.await("Waiting for `devloop down`", 1)
		}
		must(t, syscall.Kill(server, syscall.SIGCONT))
		<-down.ended
		for _, j := range waiting {
			j.ends(0)
		}
		p.wantOneOperator("first")
	})

	run("a suspended loop", func(t *testing.T, p *project) {
		p.devloop("up", "--detach")
		pid := p.status().PID
		p.awaitLog("saying")
		following := p.background("logs", "--follow")
		following.await("saying", 1)
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
		var refused []*job
		for _, line := range []string{"status", "logs", "reload", "mode host", "clean", "up --detach", "up --plain", "test passes"} {
			refused = append(refused, p.background(strings.Fields(line)...))
		}
		remedy := fmt.Sprint("kill -CONT ", pid)
		for _, j := range refused {
			contains(t, j.ends(1), "suspended", remedy)
		}
		following.await(remedy, 1)
		p.devloop("down", "--keep-cluster")
		awaitGone(t, pid)
	})

	run("a forward passes on a half-close", func(t *testing.T, p *project) {
		local, undo := p.forwardToEcho()
		defer undo()
		p.devloop("up", "--detach")
		p.wantReplyAfterHalfClose(local, "ping")
	})
}

func TestDownAfterTheCheckoutIsDeleted(t *testing.T) {
	t.Parallel()
	p := newRecoveryProject(t)
	p.withoutEngine()
	p.devloop("up", "--detach")
	pid := p.status().PID
	// With no loop to notice the deletion, only down can end the cluster.
	must(t, p.loop().Quit(t.Context()))
	awaitGone(t, pid)
	servers := p.running("embedded/")
	if len(servers) == 0 {
		t.Fatal("the cluster is not running")
	}
	testenv.RemoveBusy(t, p.dir)

	outside := &project{t: t, dir: t.TempDir(), env: p.env}
	contains(t, outside.fails(2, "down", "-C", p.dir+"-misspelt"), "cannot use the folder")
	contains(t, outside.devloop("down", "-C", p.path("check")), "Deleted the cluster")
	outside.awaitAllGone(servers)
	if _, err := os.Stat(p.dir); err == nil {
		t.Error("down has made the checkout's folder again")
	}
}

// forwardToEcho makes the steady operator send back what it is sent, and forwards a local port to that.
func (p *project) forwardToEcho(moreForwards ...string) (local int, undo func()) {
	local = freePort(p.t)
	forwards := append(moreForwards, fmt.Sprintf("{port: %d, local: %d}", local+1, local))
	undoArgs := p.edit("deploy/operator.yaml", `args: \[`, fmt.Sprintf(`args: ["--echo=127.0.0.1:%d", `, local+1))
	undoForwards := p.edit(config.FileName, `scenarios:`, "forward: ["+strings.Join(forwards, ", ")+"]\nscenarios:")
	return local, func() {
		undoArgs()
		undoForwards()
	}
}

// wantReplyAfterHalfClose sends "ping" to a server that answers only once it has read to the end.
func (p *project) wantReplyAfterHalfClose(port int, want string) {
	p.t.Helper()
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	must(p.t, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, "ping")
	must(p.t, err)
	must(p.t, conn.CloseWrite())
	if reply, err := io.ReadAll(conn); err != nil || strings.TrimSpace(string(reply)) != want {
		p.t.Errorf("port %d replied %q, %v; want %q", port, reply, err, want)
	}
}
