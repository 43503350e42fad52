package debug

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"net"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/peer"
)

// writeTimeout is how long an editor may leave its messages unread before it is dropped.
const writeTimeout = 10 * time.Second

// wish is what an editor wants of a new process. The greatest wish of all editors counts.
type wish int

const (
	indifferent wish = iota
	toStay
	toRun
)

// protocol is the part of an editor that knows DAP or JSON-RPC.
type protocol interface {
	// reader returns a function that reads the next message, and frame makes a message ready to be written.
	reader(*bufio.Reader) func() ([]byte, error)
	frame(message []byte) []byte
	// request handles a message from the editor, and reply one from Delve.
	request(message []byte)
	reply(message []byte)
	// restore tells a new Delve what the editor has told the earlier ones, without letting the program run.
	restore() wish
	// flush sends the requests that have waited for a process.
	flush()
	// say shows a text in the editor's console.
	say(text string)
	// lastRequest ends the editor's use of Delve. That is complete when Delve hangs up, or when isLastReply.
	lastRequest() []byte
	isLastReply(message []byte) bool
	// farewell tells the editor that the session is over.
	farewell()
}

// editor is one editor's connection. It is relayed to one Delve after the other. Only its own goroutine uses its fields
// and its protocol; others go through do.
type editor struct {
	session *Session
	conn    net.Conn
	name    string
	protocol
	work    chan func()
	console chan string
	// gone is closed when the editor takes no more work.
	gone chan struct{}
	// hasResumed is set once the editor has let the program run, which ends Debuggee.Wait.
	hasResumed atomic.Bool

	// process is the one that delve and replies belong to. replies is nil while there is none.
	process *process
	delve   net.Conn
	replies <-chan []byte
	unlink  context.CancelFunc
	// held is set while requests wait although there is a process.
	held bool
	// left is set once the editor has asked to leave, and terminated if the program is to end too.
	left, terminated bool
	// spellings holds the start of an editor's paths by that of the real ones, as JSON.
	spellings map[string]string
}

// serveEditor serves one connection until it ends. One that sends nothing, such as a port check, is not an editor.
func serveEditor(s *Session, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })
	requests := bufio.NewReader(conn)
	first, err := requests.Peek(1)
	if err != nil {
		return
	}
	// Check the user here, because Delve's own check sees only this process.
	if err := peer.CheckUser(conn); err != nil {
		s.owner.Notice("refused a connection to the debugger: " + err.Error())
		return
	}
	e := &editor{session: s, conn: conn, work: make(chan func()), console: make(chan string, 16), gone: make(chan struct{}),
		unlink: func() {}, spellings: map[string]string{}}
	e.name, e.protocol = ClientRPC, &rpcEditor{e: e}
	if first[0] == 'C' { // Content-Length
		e.name, e.protocol = ClientDAP, &dapEditor{e: e}
	}
	if p := s.join(e); p != nil {
		e.link(p)
		e.proceed()
	}
	e.serve(e.readAll(ctx, requests))
	close(e.gone)
	s.leave(e, !e.terminated)
	e.farewell()
	if e.terminated && s.owner.terminate != nil {
		s.owner.terminate()
	} else if e.terminated {
		e.restart(func(error) {})
	}
}

func (e *editor) serve(requests <-chan []byte) {
	for !e.left {
		select {
		case message, ok := <-requests:
			if !ok {
				return
			}
			e.request(message)
		case message, ok := <-e.replies:
			e.receive(message, ok)
		case work := <-e.work:
			work()
		case text := <-e.console:
			e.say(text)
		}
	}
}

// readAll delivers messages until the connection or ctx ends.
func (e *editor) readAll(ctx context.Context, from *bufio.Reader) <-chan []byte {
	messages, next := make(chan []byte), e.reader(from)
	e.session.tasks.Go(func() {
		defer close(messages)
		for {
			message, err := next()
			if err != nil {
				return
			}
			select {
			case messages <- message:
			case <-ctx.Done():
				return
			}
		}
	})
	return messages
}

func (e *editor) receive(message []byte, ok bool) {
	if !ok {
		e.replies = nil
		// Without this connection the editor would hear no more of the process, so the session connects anew.
		e.process.cancel()
	} else if e.process.ctx.Err() == nil {
		e.reply(message)
	}
}

// await handles Delve's messages until done returns true. It returns false if the process has gone first.
func (e *editor) await(done func() bool) bool {
	for !done() && e.replies != nil {
		message, ok := <-e.replies
		e.receive(message, ok)
	}
	return done()
}

// do runs work on the editor's goroutine, unless the editor has gone.
func (e *editor) do(work func()) {
	done := make(chan struct{})
	select {
	case e.work <- func() { defer close(done); work() }:
		<-done
	case <-e.gone:
	}
}

// link connects the editor to a process. Its requests wait until proceed.
func (e *editor) link(p *process) wish {
	e.unlink()
	var ctx context.Context
	ctx, e.unlink = context.WithCancel(p.ctx)
	e.process, e.replies, e.held = p, nil, true
	conn, err := p.delve.open(ctx)
	if err != nil {
		p.cancel()
		return indifferent
	}
	e.delve, e.replies = conn, e.readAll(ctx, bufio.NewReader(conn))
	return e.restore()
}

func (e *editor) proceed() {
	e.held = false
	e.flush()
}

// ready reports whether requests can be sent to Delve.
func (e *editor) ready() bool { return e.replies != nil && !e.held && e.process.ctx.Err() == nil }

// hangUp returns once Delve has dealt with the editor's requests, and will not resume the program for it again.
func (e *editor) hangUp() {
	defer e.unlink()
	if e.replies == nil {
		return
	}
	defer time.AfterFunc(time.Second, e.unlink).Stop()
	e.toDelve(e.lastRequest())
	for message := range e.replies {
		if e.isLastReply(message) {
			return
		}
	}
}

// resume records that the editor is about to continue the program or take a step. It returns false if the request has to
// wait for the next flush, because a newer build is to run in place of this one.
func (e *editor) resume(m motion) bool {
	e.hasResumed.Store(true)
	p := e.process
	if m != running || !p.handOver() {
		return p.move(m)
	}
	e.held = true
	e.session.tasks.Go(func() {
		e.session.owner.Continued(p.ctx)
		e.do(func() {
			if e.process == p {
				e.proceed()
			}
		})
	})
	return false
}

// hidesEnd reports whether the process has ended, and the editor must not hear of that because another will follow.
func (e *editor) hidesEnd() bool { return e.session.owner.terminate == nil && e.process.hasEnded() }

// restart asks the owner for a new process, and calls failed on the editor's goroutine if there is none.
func (e *editor) restart(failed func(error)) {
	e.session.tasks.Go(func() {
		if err := e.session.owner.Restart(e.session.life); err != nil {
			e.do(func() { failed(err) })
		}
	})
}

// placeOf wraps the function placeOf. From then on, the editor is shown paths in the spelling that it has used here.
func (e *editor) placeOf(file string, line int) place {
	p := placeOf(file, line)
	if p.file != file {
		opened, resolved := linkedFolder(file, p.file)
		e.spellings[string(bytes.TrimSuffix(encode(resolved+"/"), []byte(`"`)))] = string(bytes.TrimSuffix(encode(opened+"/"), []byte(`"`)))
	}
	return p
}

func (e *editor) toEditor(message []byte) {
	for resolved, opened := range e.spellings {
		for _, key := range []string{`"path":`, `"file":`} {
			message = bytes.ReplaceAll(message, []byte(key+resolved), []byte(key+opened))
		}
	}
	_ = e.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := e.conn.Write(e.frame(message)); err != nil {
		_ = e.conn.Close()
	}
}

// toDelve ignores an error, since replies then ends too.
func (e *editor) toDelve(message []byte) { _, _ = e.delve.Write(e.frame(message)) }

// encode is for values that always encode.
func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
