// Package debugtest has small debugger clients for tests, which act as editors do.
package debugtest

import (
	"net"
	"testing"
	"time"
)

// stepTimeout bounds each step, so that a hang fails its test rather than the whole run.
const stepTimeout = 2 * time.Minute

// Client is an attached editor. A method that fails ends the test, so call them from its goroutine.
// The usual order is Break, Continue, WaitStopped, Local, and then Continue or Detach.
type Client interface {
	// Break sets a breakpoint, whether the program is paused or running. file is absolute.
	Break(file string, line int)
	// Continue lets the program run, and returns at once. The program is halted from the attach
	// until the first Continue.
	Continue()
	// Next steps over one line. Follow it with WaitStopped.
	Next()
	// WaitStopped waits until the program stops.
	WaitStopped() Stop
	// Local evaluates a variable or expression where the program stopped. A string has no quotes.
	Local(name string) string
	// Detach tells the debugger that the editor is leaving, and leaves the program running.
	Detach()
	// Drop closes the connection without detaching, as an editor that crashes does.
	Drop()
	// Terminate ends the session, and the program with it.
	Terminate()
}

// Stop is where a program has stopped.
type Stop struct {
	File     string
	Line     int
	Function string
	// Crashed is true at a panic or a fatal error.
	Crashed bool
}

func dial(t testing.TB, address string) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, stepTimeout)
	check(t, "connect to the debugger", err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func check(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
