package test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestRecovery has the faults that need no pods.
func TestRecovery(t *testing.T) {
	t.Parallel()
	p := newRecoveryProject(t)
	p.withoutEngine()
	must(t, os.Mkdir(p.path(config.StateDirName), 0o777))
	must(t, os.Chmod(p.path(config.StateDirName), 0o777))
	p.withOpenUmask(0, "up", "--detach")
	intact := p.keepNamespace()
	recovers := func(p *project, word string, flags ...string) {
		p.t.Helper()
		p.devloop(append([]string{"up", "--detach"}, flags...)...)
		p.wantOneOperator(word)
		intact(p)
	}

	p.step("files and ports are private", privateOnHost)

	inDebugMode := p.step("a port that is taken", func(t *testing.T, p *project) {
		port := p.moveDebugPorts()
		p.devloop("reload")
		listener, err := net.Listen("tcp", config.Debug{Port: port}.Address())
		must(t, err)
		defer func() { _ = listener.Close() }()
		contains(t, p.fails(1, "mode", "debug"), "port is taken", "operator.debug.port")
		if s := p.status(); s.Operator.State != api.Running || s.Mode != config.ModeHost || s.WantedMode != config.ModeDebug {
			t.Fatalf("the status is %+v; want the operator running on the host", s)
		}
		p.devloop("mode", "host")
		if p.status().WantedMode != "" {
			t.Fatal("the switch cannot be taken back")
		}
		p.fails(1, "mode", "debug")
		must(t, listener.Close())
		p.awaitStatus("debug mode", func(s api.Status) bool { return s.Mode == config.ModeDebug && s.Round == nil })
	})

	p.after(inDebugMode).step("killed while paused in Delve", func(_ *testing.T, p *project) {
		editor := debugtest.RPC(p.t, p.status().Debug.Address)
		editor.Break(p.path("main.go"), p.lineOf("main.go", "ticks++"))
		editor.Continue()
		editor.WaitStopped()
		p.awaitStatus("the pause", func(s api.Status) bool { return s.Operator.State == api.Paused })
		p.crashLoop("--listen=unix:", "host/bin/steady")
		recovers(p, "first", "--mode", "debug")
	})

	p.step("killed while generating", func(t *testing.T, p *project) {
		p.blockCommand("cp word.txt*", func() { p.write("word.txt", "new") })
		p.crashLoop("hold cp word.txt")
		recovers(p, "first")
		if p.read("generated.txt") != "new" {
			t.Error("the generator was not run again")
		}
	})

	p.step("killed while building", func(t *testing.T, p *project) {
		p.blockCommand("*/link -o *", func() { p.say("linked") })
		p.crashLoop("go build", "/link -o")
		recovers(p, "linked")
		if left, _ := filepath.Glob(p.path(".devloop/building/*")); len(left) > 0 {
			t.Errorf("the killed build left %v", left)
		}
	})

	p.step("killed mid-scenario", func(t *testing.T, p *project) {
		const word = "tested"
		p.roundOf(func() { p.say(word) })
		for _, victim := range []string{"the loop", "devloop test"} {
			before := p.namespaces()
			var run *job
			p.blockCommand("true scenario", func() { run = p.background("test", "waits") })
			if len(p.namespaces()) != len(before)+1 {
				t.Fatalf("the scenario has no namespace among %v", p.namespaces())
			}
			if family := p.family(run.cmd.Process.Pid); victim == "the loop" {
				contains(t, family.String(), "hold true scenario")
				p.crash(p.status().PID)
				contains(t, run.ends(1), "the loop")
				p.awaitAllGone(family)
			} else {
				p.awaitAllGone(p.crash(run.cmd.Process.Pid, "hold true scenario"))
			}
			p.unblockCommand()
			recovers(p, word)
			if victim == "devloop test" {
				p.scenarios(0, "passes")
			}
			testenv.Eventually(t, "the scenario's namespace to go", func() error {
				if now := p.namespaces(); !slices.Equal(now, before) {
					return fmt.Errorf("after the death of %s there are %v", victim, now)
				}
				return nil
			})
		}
	})

	p.step("Ctrl-C during a round", func(t *testing.T, p *project) {
		p.crashLoop()
		var up *job
		link := p.blockCommand("*/link -o *", func() {
			p.say("interrupted")
			up = p.background("up", "--plain")
		})
		up.interrupt()
		contains(t, up.ends(130), "#1 interrupted")
		awaitGone(t, link)
		p.unblockCommand()
		recovers(p, "interrupted")
	})

	p.step("two projects side by side", func(t *testing.T, p *project) {
		other := newRecoveryProject(t)
		other.withoutEngine()
		other.say("other")
		other.devloop("up", "--detach")
		p.roundOf(func() { p.say("beside") })
		other.wantOneOperator("other")
		if kept := other.status().Kept; len(kept) > 0 {
			t.Errorf("the other project keeps %v", kept)
		}

		// The other project is not needed any more, so it can lose its whole .devloop folder, cluster data
		// included.
		before := other.running("embedded/")
		must(t, os.Rename(other.path(config.StateDirName), filepath.Join(t.TempDir(), "cleaned")))
		other.devloop("reload")
		other.wantOneOperator("other")
		other.awaitAllGone(before)
		other.scenarios(1, "fails")

		other.devloop("down")
		p.wantOneOperator("beside")
		intact(p)
	})

	p.step("damaged state", func(_ *testing.T, p *project) {
		p.scenarios(0, "passes")
		for _, damage := range damages {
			p.crashLoop()
			p.damageState(damage)
			recovers(p, p.word())
			p.scenarios(0, "passes")
			p.devloop("timings")
		}
	})

	p.step("a kubeconfig that is damaged under the loop", func(t *testing.T, p *project) {
		whole := p.read(".devloop/kubeconfig")
		p.roundOf(func() { p.write(".devloop/kubeconfig", whole[:len(whole)/2]) })
		p.wantOneOperator(p.word())
		intact(p)
	})
}

var damages = []func(content []byte) []byte{
	func(content []byte) []byte { return content[:len(content)/2] },
	func([]byte) []byte { return []byte("\x00\xff{{ not: [what was here\n") },
	func([]byte) []byte { return nil },
}

// damageState damages every file in the state folder, but for those that cannot be made again:
// the embedded cluster's objects, and evidence.
func (p *project) damageState(damage func([]byte) []byte) {
	p.t.Helper()
	var names []string
	must(p.t, filepath.WalkDir(p.path(config.StateDirName), func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, p.path(config.StateDirName)+"/")
		if name == "embedded/data" || name == "evidence" {
			return filepath.SkipDir
		} else if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		names = append(names, name)
		if err != nil {
			return err
		}
		return os.WriteFile(path, damage(content), 0o600)
	}))
	contains(p.t, strings.Join(names, " "), "cluster.json", "kubeconfig", "generated.json", "failures.json", "timings.jsonl", "bin/", "last/")
}
