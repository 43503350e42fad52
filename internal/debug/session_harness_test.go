package debug

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-dap"
)

// project plays the loop's part: it builds a program, and runs each build under one Session.
type project struct {
	t       *testing.T
	dir     string
	file    string
	session *Session
	wait    bool

	mu sync.Mutex
	// newest is the last build.
	newest  testBuild
	front   *exec.Cmd
	notices chan string
}

type testBuild struct {
	program string
	sources Sources
}

func newProject(t *testing.T, text string) *project {
	t.Helper()
	// The path of a socket must be short.
	dir, err := os.MkdirTemp("", "p")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	dir, err = filepath.EvalSymlinks(dir)
	check(t, err)
	p := &project{t: t, dir: dir, file: filepath.Join(dir, "main.go"), notices: make(chan string, 100)}
	check(t, os.WriteFile(p.file, []byte(text), 0o600))
	p.session, err = Listen("127.0.0.1:0", Owner{
		Restart:   func(context.Context) error { p.take(true); return nil },
		Continued: func(context.Context) { p.take(false) },
		Notice:    func(text string) { p.notices <- text },
	})
	check(t, err)
	t.Cleanup(func() {
		p.session.Close()
		p.stop()
	})
	p.build()
	return p
}

func (p *project) edit(from, to string) {
	p.t.Helper()
	text := read(p.t, p.file)
	if !strings.Contains(text, from) {
		p.t.Fatalf("the source lacks %q", from)
	}
	check(p.t, os.WriteFile(p.file, []byte(strings.Replace(text, from, to, 1)), 0o600))
}

// rename changes the value of the variable name, and moves all code down by three lines.
func (p *project) rename(from, to string) {
	p.t.Helper()
	p.edit(`"`+from+`"`, `"`+to+`"`)
	p.edit("package main\n", "package main\n\n// A new comment,\n// of two lines.\n")
}

func (p *project) line(comment string) int {
	p.t.Helper()
	return lineOf(p.t, p.file, comment)
}

func (p *project) build() {
	p.t.Helper()
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(read(p.t, p.file))))
	built := testBuild{program: filepath.Join(p.dir, sum[:8]), sources: Sources{p.file: sum}}
	build := exec.Command("go", "build", "-trimpath=false", "-gcflags=-N -l", "-ldflags=-compressdwarf=false", "-o", built.program, p.file)
	if out, err := build.CombinedOutput(); err != nil {
		p.t.Fatalf("%v: %s", err, out)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.newest = built
}

// take runs the newest build, unless the session refuses. It does not wait for Delve.
func (p *project) take(force bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.session.Yield(force) {
		return false
	}
	p.stop()
	p.launch()
	p.session.Follow(Debuggee{Dial: DialSocket(filepath.Join(p.dir, "socket")), Wait: p.wait, Sources: p.newest.sources})
	return true
}

func (p *project) launch() {
	self, _ := os.Executable()
	argv := Command(Launch{Self: self, Program: p.newest.program, Socket: filepath.Join(p.dir, "socket")})
	p.front = exec.Command(argv[0], argv[1:]...)
	p.front.Dir = p.dir
	if err := p.front.Start(); err != nil {
		p.t.Error(err)
	}
}

func (p *project) stop() {
	if p.front != nil {
		_ = p.front.Process.Signal(syscall.SIGTERM)
		_ = p.front.Wait()
	}
}

// crash ends the process as the supervisor sees it end, and starts the same build again without a word to the session.
// Without an order for the program, it kills the front.
func (p *project) crash(order string) {
	p.t.Helper()
	if order == "" {
		check(p.t, p.front.Process.Kill())
	} else {
		p.tell(order)
	}
	_ = p.front.Wait()
	p.launch()
}

func (p *project) tell(order string) {
	p.t.Helper()
	check(p.t, os.WriteFile(filepath.Join(p.dir, order), nil, 0o600))
}

// wantAnswer proves that the target gets past the lines "start", "work" and "pong".
func (p *project) wantAnswer() {
	p.t.Helper()
	_ = os.Remove(filepath.Join(p.dir, "pong"))
	p.tell("ping")
	p.eventually("the program to answer", func() bool { return os.Remove(filepath.Join(p.dir, "pong")) == nil })
}

func (p *project) eventually(what string, done func() bool) {
	p.t.Helper()
	for tick, timeout := time.Tick(5*time.Millisecond), time.After(time.Minute); !done(); {
		select {
		case <-tick:
		case <-timeout:
			state, _ := p.session.State()
			p.t.Fatalf("still waiting for %s; the state is %+v", what, state)
		}
	}
}

func (p *project) state(what string, wanted func(State) bool) (state State) {
	p.t.Helper()
	p.eventually(what, func() (ok bool) {
		state, ok = p.session.State()
		return ok && wanted(state)
	})
	return state
}

func (p *project) running() State {
	p.t.Helper()
	return p.state("the program to run", func(s State) bool { return !s.HoldsSaves && !s.Paused && !s.Waiting })
}

// rawDAP sends DAP as it is written, and keeps every event. Its methods fail the test at the program's end.
type rawDAP struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
	seq     int
	// unread holds the messages that nothing has asked for yet.
	unread []dapMessage
}

func dialDAP(t *testing.T, address string) *rawDAP {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &rawDAP{t: t, conn: conn, replies: bufio.NewReader(conn)}
}

func (c *rawDAP) send(command, format string, values ...any) int {
	c.t.Helper()
	c.seq++
	message := fmt.Appendf(nil, `{"seq":%d,"type":"request","command":%q,"arguments":%s}`, c.seq, command, fmt.Sprintf(format, values...))
	check(c.t, dap.WriteBaseMessage(c.conn, message))
	return c.seq
}

func (c *rawDAP) next(what string, wanted func(dapMessage) bool) dapMessage {
	c.t.Helper()
	for {
		if i := slices.IndexFunc(c.unread, wanted); i >= 0 {
			m := c.unread[i]
			c.unread = slices.Delete(c.unread, i, i+1)
			return m
		}
		check(c.t, c.conn.SetReadDeadline(time.Now().Add(time.Minute)))
		message, err := dap.ReadBaseMessage(c.replies)
		var m dapMessage
		if err != nil || json.Unmarshal(message, &m) != nil || m.Event == "exited" || m.Event == "terminated" && !wanted(m) {
			c.t.Fatalf("waiting for %s, got %s, %v, after %s", what, message, err, encode(c.unread))
		}
		c.unread = append(c.unread, m)
	}
}

func (c *rawDAP) response(seq int) dapMessage {
	c.t.Helper()
	return c.next("a response", func(m dapMessage) bool { return m.RequestSeq != nil && *m.RequestSeq == seq })
}

func (c *rawDAP) body(seq int) json.RawMessage {
	c.t.Helper()
	m := c.response(seq)
	if !*m.Success {
		c.t.Fatalf("%s failed: %s %s", m.Command, m.Message, m.Body)
	}
	return m.Body
}

func (c *rawDAP) ask(command, format string, values ...any) json.RawMessage {
	c.t.Helper()
	return c.body(c.send(command, format, values...))
}

// event returns the body of the next event of that name which contains the text.
func (c *rawDAP) event(name, text string) json.RawMessage {
	c.t.Helper()
	return c.next(name+" "+text, func(m dapMessage) bool { return m.Event == name && strings.Contains(string(m.Body), text) }).Body
}

// stop waits for a stop, and returns it with its place and the value of an expression there.
func (c *rawDAP) stop(expression string) (stop dap.StoppedEventBody, at dap.StackFrame, value string) {
	c.t.Helper()
	stop = decode[dap.StoppedEventBody](c.t, c.event("stopped", ""))
	c.ask("threads", "{}")
	at = decode[dap.StackTraceResponseBody](c.t, c.ask("stackTrace", `{"threadId":%d,"startFrame":0,"levels":1}`, stop.ThreadId)).StackFrames[0]
	result := c.ask("evaluate", `{"expression":%q,"frameId":%d,"context":"watch"}`, expression, at.Id)
	return stop, at, decode[dap.EvaluateResponseBody](c.t, result).Result
}

func (c *rawDAP) setBreakpoints(file, format string, values ...any) []dap.Breakpoint {
	c.t.Helper()
	body := c.ask("setBreakpoints", `{"source":{"name":"main.go","path":%q},"breakpoints":[%s]}`, file, fmt.Sprintf(format, values...))
	return decode[dap.SetBreakpointsResponseBody](c.t, body).Breakpoints
}

// attachAsVSCode sends what VS Code does up to the breakpoints. For a configuration with a port, the Go extension
// adds to the arguments, and then lets VS Code itself talk to the server.
func attachAsVSCode(t *testing.T, address string) *rawDAP {
	t.Helper()
	c := dialDAP(t, address)
	capabilities := c.ask("initialize", `{"clientID":"vscode","clientName":"Visual Studio Code","adapterID":"go","pathFormat":"path",
		"linesStartAt1":true,"columnsStartAt1":true,"supportsVariableType":true,"supportsVariablePaging":true,
		"supportsRunInTerminalRequest":true,"locale":"en","supportsProgressReporting":true,"supportsInvalidatedEvent":true,
		"supportsMemoryReferences":true,"supportsStartDebuggingRequest":true,"supportsANSIStyling":true}`)
	if !decode[dap.Capabilities](t, capabilities).SupportsRestartRequest {
		t.Error("the restart button would only attach again")
	}
	attach := c.send("attach", "%s", vscodeConfiguration)
	c.event("initialized", "")
	functions := c.send("setFunctionBreakpoints", `{"breakpoints":[]}`)
	exceptions := c.send("setExceptionBreakpoints", `{"filters":["unrecovered-panic","runtime-fatal-throw"]}`)
	data := c.send("setDataBreakpoints", `{"breakpoints":[]}`)
	instructions := c.send("setInstructionBreakpoints", `{"breakpoints":[]}`)
	for _, seq := range []int{attach, functions, exceptions, data, instructions} {
		c.body(seq)
	}
	return c
}

const vscodeConfiguration = `{"name":"devloop","type":"go","request":"attach","mode":"remote","host":"127.0.0.1","port":2345,
	"debugAdapter":"dlv-dap","showGlobalVariables":false,"showRegisters":false,"hideSystemGoroutines":false,"substitutePath":[],
	"dlvFlags":[],"__configurationTarget":6,"__sessionId":"1"}`

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	check(t, json.Unmarshal(data, &value))
	return value
}
