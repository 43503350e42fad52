// Package agent runs inside a user's test process, and tells devloop when a test begins, fails and ends.
// Package testhook copies its source into the user's module with a build overlay. It therefore imports only the
// standard library, and uses no language feature that an old go line forbids, such as `any` or generics.
package agent

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
)

// runner is the connection to the testhook.Server in `devloop test`. It is nil if there is none, and then the agent
// does nothing.
var runner *link

// link is the agent's end of the socket, and the state that devloop asks about.
type link struct {
	setup Setup
	// replies is closed when devloop has gone.
	replies chan Reply
	// calling lets one call at a time wait for a reply, and sending guards encoder.
	calling, sending sync.Mutex
	encoder          *json.Encoder

	// mu guards the rest, and is held while look runs.
	mu    sync.Mutex
	test  string
	phase int
	// look returns the current test's failure, if any. With thorough it also looks for a panic, which stops the world.
	look func(thorough bool) *Failure
}

// Connect connects to devloop, if the environment names its socket, and reports whether the agent is active.
func Connect() bool {
	path := os.Getenv(Variable)
	if path == "" {
		return false
	}
	// A child process, such as a test that executes itself, must not connect.
	_ = os.Unsetenv(Variable)
	conn, err := net.Dial("unix", path)
	if err != nil {
		// Carrying on would run specs that were not chosen.
		fmt.Fprintln(os.Stderr, "the test cannot reach devloop:", err)
		os.Exit(1)
	}
	l := &link{replies: make(chan Reply, 1), encoder: json.NewEncoder(conn)}
	go l.receive(conn)
	setup := l.call(Message{PID: os.Getpid()}).Setup
	if setup == nil {
		_ = conn.Close()
		return false
	}
	setenv(setup.Env)
	l.setup, runner, os.Args = *setup, l, append(os.Args, setup.Args...)
	return true
}

func setenv(variables map[string]string) {
	for name, value := range variables {
		_ = os.Setenv(name, value)
	}
}

func (l *link) receive(conn net.Conn) {
	defer close(l.replies)
	for decoder := json.NewDecoder(conn); ; {
		var reply Reply
		if decoder.Decode(&reply) != nil {
			return
		} else if reply.Asks {
			l.send(Message{Answers: true, Failure: l.failure(reply.Deleting)})
		} else {
			l.replies <- reply
		}
	}
}

// send ignores errors, because receive notices when devloop has gone.
func (l *link) send(m Message) {
	l.mu.Lock()
	m.Test, m.Phase = l.test, l.phase
	if m.Failure != nil && m.Failure.Test != l.test {
		m.Failure = nil // That test has ended since.
	}
	l.mu.Unlock()
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.encoder.Encode(m)
}

// call sends a message and waits for its reply, which is the zero value once devloop has gone.
func (l *link) call(m Message) Reply {
	l.calling.Lock()
	defer l.calling.Unlock()
	l.send(m)
	return <-l.replies
}

// Write sends output of the current test.
func (l *link) Write(text []byte) (int, error) {
	if len(text) > 0 {
		l.send(Message{Output: text})
	}
	return len(text), nil
}

func (l *link) failure(thorough bool) *Failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.look == nil {
		return nil
	}
	failure := l.look(thorough)
	if failure != nil {
		failure.Test = l.test
	}
	return failure
}

// enter makes a test, or with "" the time outside any test, the current one.
func (l *link) enter(test string, look func(thorough bool) *Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.test, l.look = test, look
	l.phase++
}

func (l *link) begin(test string, look func(thorough bool) *Failure) Answer {
	l.enter(test, look)
	answer := l.call(Message{Begins: true}).Answer
	setenv(answer.Env)
	return answer
}

// tellFailure tells devloop if the current test has failed, and reports whether it has.
func (l *link) tellFailure(thorough bool) bool {
	failure := l.failure(thorough)
	if failure != nil {
		l.call(Message{Failed: true, Failure: failure})
	}
	return failure != nil
}
