package debug

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"
	"github.com/google/go-dap"
	"golang.org/x/sys/unix"

	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
)

func (p *project) wantStop(editor debugtest.Client, file, comment string) {
	p.t.Helper()
	if stop := editor.WaitStopped(); stop.File != file || stop.Line != p.line(comment) {
		p.t.Fatalf("stopped at %+v, want %s:%d, which is marked %q", stop, file, p.line(comment), comment)
	}
}

func TestSessionOutlivesProcesses(t *testing.T) {
	forEachEditor(t, func(t *testing.T, _ string, attach func(testing.TB, string) debugtest.Client) {
		p := newProject(t, read(t, source))
		link := filepath.Join(t.TempDir(), "opened")
		check(t, os.Symlink(p.dir, link))
		file := filepath.Join(link, "main.go")
		p.take(false)
		p.running()
		p.wantAnswer()
		editor := attach(t, p.session.Address())
		editor.Break(file, p.line("start"))
		editor.Continue()
		p.running()

		// A save while the program runs is taken at once, and the breakpoint follows its line.
		p.rename("wid", "gad")
		p.build()
		if !p.take(false) {
			t.Fatal("a save had to wait for a running program")
		}
		p.wantStop(editor, file, "start")
		// This makes the DAP client repeat the line from before the move.
		editor.Break(file, p.line("pong"))
		editor.Continue()
		p.tell("ping")
		p.wantStop(editor, file, "pong")

		// One during a pause waits through a step. A breakpoint in the newer file is not put on the old build's line.
		old := p.line("pong")
		p.rename("gad", "bud")
		p.build()
		for range 2 {
			if p.take(false) {
				t.Fatal("a save was taken during a pause")
			}
			editor.Next()
			if stop := editor.WaitStopped(); stop.Line <= old || editor.Local("name") != "gadget" {
				t.Fatalf("the step ended at %+v", stop)
			}
		}
		editor.Continue()
		p.wantStop(editor, file, "start")
		editor.Continue()
		p.tell("ping")
		p.wantStop(editor, file, "pong")
		if name := editor.Local("name"); name != "budget" {
			t.Errorf("name is %q after the continue", name)
		}

		for _, order := range []string{"exit", ""} {
			editor.Continue()
			p.running()
			p.crash(order)
			p.wantStop(editor, file, "start")
		}

		// A restart during a pause, as by a scenario, does not lose the next stop.
		before := p.state("the pause", func(s State) bool { return s.Paused })
		p.take(true)
		p.state("the next pause", func(s State) bool { return s.Paused && s.PID != before.PID })
		if before.Clients[0] == ClientRPC {
			editor.Continue()
		}
		p.wantStop(editor, file, "start")

		editor.Detach()
		p.take(false)
		p.wantAnswer()
	})
}

func TestWaitHoldsAcrossSavesUntilAnEditorContinues(t *testing.T) {
	forEachEditor(t, func(t *testing.T, _ string, attach func(testing.TB, string) debugtest.Client) {
		p := newProject(t, read(t, source))
		p.wait = true
		p.take(false)
		first := p.state("the wait", func(s State) bool { return s.Waiting })
		editor := attach(t, first.Address)
		editor.Break(p.file, p.line("start"))
		if !p.take(false) {
			t.Fatal("a save had to wait for a program that has not started")
		}
		p.state("the next wait", func(s State) bool { return s.Waiting && s.PID != first.PID })
		for range 2 {
			editor.Continue()
			p.wantStop(editor, p.file, "start")
			p.take(false)
		}
	})
}

func TestVSCode(t *testing.T) {
	t.Parallel()
	p := newProject(t, read(t, source))
	p.wait = true
	p.take(false)
	c := attachAsVSCode(t, p.session.Address())
	const lines = `{"line":%d,"logMessage":"started with {len(os.Args)}"},{"line":%d,"condition":"round %% 2 == 1","hitCondition":"== 3"},{"line":%d}`
	set := func() []dap.Breakpoint {
		return c.setBreakpoints(p.file, lines, p.line("start"), p.line("work"), p.line("fatal"))
	}
	first := set()
	c.ask("configurationDone", "{}")
	c.ask("threads", "{}")
	wantWork := func(name string) {
		t.Helper()
		c.event("output", "started with 1")
		stop, at, value := c.stop("name")
		round := decode[dap.EvaluateResponseBody](t, c.ask("evaluate", `{"expression":"round","frameId":%d}`, at.Id)).Result
		if at.Line != p.line("work") || value != name || round != "5" || !slices.Equal(stop.HitBreakpointIds, []int{first[1].Id}) {
			t.Fatalf("got %+v at line %d, with %s in round %s", stop, at.Line, value, round)
		}
	}
	wantWork(`"widget"`)

	// At a save VS Code sends the breakpoints again, on the lines to which the edit has moved them.
	p.rename("wid", "gad")
	for i, bp := range set() {
		if bp.Verified || bp.Id != first[i].Id || !strings.Contains(bp.Message, "pending") {
			t.Errorf("got %+v in a newer file, after %+v", bp, first[i])
		}
	}
	p.build()
	p.session.Say("the new build waits")
	c.event("output", "the new build waits")
	c.ask("restart", `{"arguments":%s}`, vscodeConfiguration)
	c.event("continued", "")
	c.event("breakpoint", fmt.Sprintf(`"id":%d,"verified":true`, first[1].Id))
	wantWork(`"gadget"`)
	c.unread = nil

	// An edit from outside the editor removes a breakpoint's line. Between two processes, requests are answered.
	c.ask("continue", `{"threadId":1}`)
	p.running()
	p.edit("\tif told(\"fatal\") {\n\t\tnew(sync.Mutex).Unlock() // fatal\n\t}\n", "")
	p.edit("\t\"sync\"\n", "")
	p.build()
	if !p.session.Yield(false) {
		t.Fatal("a save had to wait for a running program")
	}
	c.ask("threads", "{}")
	function := decode[dap.SetFunctionBreakpointsResponseBody](t, c.ask("setFunctionBreakpoints", `{"breakpoints":[{"name":"main.main"}]}`)).Breakpoints[0]
	if m := c.response(c.send("stackTrace", `{"threadId":"one"}`)); *m.Success || function.Verified {
		t.Errorf("got %+v for a malformed request, and %+v with no process", m, function)
	}
	p.take(false)
	c.event("breakpoint", fmt.Sprintf(`"id":%d,"verified":false,"message":%q`, first[2].Id, errNoPlace))
	if stop, at, _ := c.stop("1"); at.Name != "main.main" || !slices.Equal(stop.HitBreakpointIds, []int{function.Id}) {
		t.Fatalf("got %+v at %+v", stop, at)
	}
	c.ask("continue", `{"threadId":1}`)
	wantWork(`"gadget"`)

	before := p.state("the pause", func(s State) bool { return s.Paused })
	c.ask("disconnect", `{"restart":false,"terminateDebuggee":false}`)
	c.event("terminated", "")
	if after := p.running(); after.PID != before.PID || len(after.Clients) > 0 {
		t.Errorf("got %+v after %+v", after, before)
	}

	c = attachAsVSCode(t, p.session.Address())
	c.ask("disconnect", `{"restart":false,"terminateDebuggee":true}`)
	p.state("a new process", func(s State) bool { return s.PID != before.PID })
}

func TestRPCBreakpointsKeepTheirIDsAndSettings(t *testing.T) {
	t.Parallel()
	p := newProject(t, read(t, source))
	p.wait = true
	p.take(false)
	conn, err := net.Dial("tcp", p.session.Address())
	check(t, err)
	defer func() { _ = conn.Close() }()
	check(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	c := rpc2.NewClientFromConn(conn)
	create := func(wanted api.Breakpoint) *api.Breakpoint {
		t.Helper()
		bp, err := c.CreateBreakpoint(&wanted)
		check(t, err)
		return bp
	}
	cleared := create(api.Breakpoint{File: p.file, Line: p.line("start")})
	disabled := create(api.Breakpoint{FunctionName: "main.told"})
	removed := create(api.Breakpoint{File: p.file, Line: p.line("fatal")})
	traced := create(api.Breakpoint{FunctionName: "main.main", Tracepoint: true})
	_, err = c.ClearBreakpoint(cleared.ID)
	check(t, err)
	_, err = c.ToggleBreakpoint(disabled.ID)
	check(t, err)

	p.rename("wid", "gad")
	p.edit("\tif told(\"fatal\") {\n\t\tnew(sync.Mutex).Unlock() // fatal\n\t}\n", "")
	p.edit("\t\"sync\"\n", "")
	pending := create(api.Breakpoint{File: p.file, Line: p.line("work"), Cond: "round % 2 == 1"})
	if len(pending.Addrs) > 0 || pending.Line != p.line("work") {
		t.Errorf("got %+v in a newer file", pending)
	}
	pending.HitCond = "== 3"
	check(t, c.AmendBreakpoint(pending))
	p.build()
	_, err = c.Restart(false)
	check(t, err)

	var hit []int
	for state := range c.Continue() {
		check(t, state.Err)
		hit = append(hit, state.CurrentThread.Breakpoint.ID)
	}
	round, err := c.EvalVariable(api.EvalScope{GoroutineID: -1}, "round", api.LoadConfig{})
	check(t, err)
	if !slices.Equal(hit, []int{traced.ID, pending.ID}) || round.Value != "5" {
		t.Errorf("hit %v up to round %s, want %d and %d", hit, round.Value, traced.ID, pending.ID)
	}
	if bp, err := c.GetBreakpoint(removed.ID); err != nil || len(bp.Addrs) > 0 {
		t.Errorf("got %+v, %v for a line that has gone", bp, err)
	}
	if notice := <-p.notices; !strings.Contains(notice, fmt.Sprintf("breakpoint %d ", removed.ID)) || len(p.notices) > 0 {
		t.Errorf("got the notice %q, and %d more", notice, len(p.notices))
	}
	if next := create(api.Breakpoint{File: p.file, Line: p.line("pong")}); next.ID <= pending.ID {
		t.Errorf("the ID %d is given out again", next.ID)
	}
}

func TestDlvConnect(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("dlv"); err != nil {
		t.Skip("dlv is not on the PATH")
	}
	p := newProject(t, read(t, source))
	p.take(false)
	p.running()
	dlv := exec.Command("dlv", "connect", "--allow-non-terminal-interactive", p.session.Address())
	dlv.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir(), "TERM=dumb")
	in, err := dlv.StdinPipe()
	check(t, err)
	out, err := dlv.StdoutPipe()
	check(t, err)
	dlv.Stderr = dlv.Stdout
	check(t, dlv.Start())
	defer time.AfterFunc(time.Minute, func() { _ = dlv.Process.Kill() }).Stop()
	defer func() { _, _ = dlv.Process.Kill(), dlv.Wait() }()
	lines, seen := bufio.NewScanner(out), ""
	say := func(command, wanted string) {
		t.Helper()
		if command != "" {
			_, err := io.WriteString(in, command+"\n")
			check(t, err)
		}
		for wanted != "" {
			more := lines.Scan()
			seen += lines.Text() + "\n"
			if !more || strings.Contains(lines.Text(), "Command failed") || strings.Contains(lines.Text(), "has exited") {
				t.Fatalf("waiting for %q after %q, got:\n%s", wanted, command, seen)
			} else if strings.Contains(lines.Text(), wanted) {
				return
			}
		}
	}
	at := func(comment string) string { return fmt.Sprintf("main.go:%d ", p.line(comment)) }
	say("break "+at("pong"), "Breakpoint 1 set")
	say("continue", "")
	p.running()
	p.rename("wid", "gad")
	p.build()
	if !p.take(false) {
		t.Fatal("a save had to wait for a running program")
	}
	p.tell("ping")
	say("", at("pong"))
	say("print name", `"gadget"`)
	say("break main.main", "Breakpoint 2 set")

	p.rename("gad", "bud")
	say("break "+at("work"), "Breakpoint 3")
	say("condition 3 round == 4", "")
	p.build()
	say("restart", "Process restarted")
	say("continue", "[Breakpoint 2] main.main()")
	say("continue", at("work"))
	say("print name", `"budget"`)
	say("print round * 1001", "4004")
	say("quit -c\ny", "")
	_, _ = io.Copy(io.Discard, out)
	check(t, dlv.Wait())
	p.state("the program to run alone", func(s State) bool { return len(s.Clients) == 0 && !s.Paused })
}

// This test is not parallel, since it counts the goroutines and descriptors of the whole process.
func TestFiftySavesLeakNothing(t *testing.T) {
	p := newProject(t, "package main\n\nfunc main() {\n\tprintln() // start\n}\n")
	p.wait = true
	p.take(false)
	p.state("the wait", func(s State) bool { return s.Waiting })
	usage := func() (goroutines, descriptors int) {
		entries, err := os.ReadDir("/dev/fd")
		check(t, err)
		return runtime.NumGoroutine(), len(entries)
	}
	var sessions []int
	for _, attach := range editors {
		editor := attach(t, p.session.Address())
		editor.Break(p.file, p.line("start"))
		var goroutines, descriptors int
		for save := range 26 {
			editor.Continue()
			p.wantStop(editor, p.file, "start")
			session, err := unix.Getsid(p.state("the pause", func(s State) bool { return s.Paused }).PID)
			check(t, err)
			sessions = append(sessions, session)
			if save == 0 {
				goroutines, descriptors = usage()
			}
			p.take(false)
		}
		p.eventually("goroutines and descriptors to go", func() bool {
			g, d := usage()
			return g <= goroutines && d <= descriptors
		})
		editor.Detach()
		p.take(true)
		p.state("the wait", func(s State) bool { return s.Waiting })
	}
	for _, pid := range allProcesses() {
		if slices.ContainsFunc(sessions, func(session int) bool { return inSession(pid, session) }) && !isZombie(pid) {
			t.Errorf("the process %d is left", pid)
		}
	}
}

func TestLineIn(t *testing.T) {
	const before = "a\nb\nc\nd\n"
	for after, want := range map[string]int{
		before: 3, "new\na\nb\nc\nd\n": 4, "a\nc\nd\n": 2, "a\r\nb\r\nif {\r\n\tc\r\n}\r\nd": 4,
		"a\nb\nedited\nd\n": 3, "a\nb\nd\n": 0, "a\nb\none\ntwo\nd\n": 0, "": 0,
	} {
		if got := (place{line: 3, text: before}).lineIn(after); got != want {
			t.Errorf("c is on line %d of %q, want %d", got, after, want)
		}
	}
}
