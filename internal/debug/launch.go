// Package debug runs a program under Delve for editors to attach to, and writes the editors'
// settings. It is the only package that imports Delve.
//
// Command gives a command line that stands in for the program. It becomes four processes:
//
//	front    passes on the program's output and exit code
//	└ guard  leads a new session, and kills all of it when the front dies
//	  └ Delve, built in or the user's own, on a private socket
//	    └ the program
//
// A Session listens for editors and relays them to Delve. It outlives each process, and sets the editors' breakpoints
// again in the next one. For a program that runs only once, the front has the Session.
package debug

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

// The first argument of each kind of child process.
const (
	frontArg = "__debug"
	guardArg = "__debug-guard"
	delveArg = "__debug-delve"
)

// Launch describes a program to run under Delve.
type Launch struct {
	// Self is devloop's executable. Its main must call RunChild first.
	Self string
	// Dlv is the user's own dlv. Empty means the one built in.
	Dlv string
	// Socket is made to lead to Delve, for the Session in deploy/runner, which continues the program. Address, Wait and
	// StateFile are for a Command without one.
	Socket string
	// Address is where editors attach, as 127.0.0.1:port. With port 0, State tells the port.
	Address string
	Program string
	Args    []string
	// Wait pauses the program before its first instruction, until an editor continues it.
	Wait bool
	// SkipGoVersionCheck accepts a program from a Go release that Delve does not know.
	SkipGoVersionCheck bool
	// StateFile is kept current for ReadState. It may be empty.
	StateFile string
	// View is the file system that Delve and the program see, or nil for the machine's. The front stays outside it,
	// because a user namespace does not tell one other user from the next.
	View *mountns.View
}

// Command returns the command line to run in place of the program, with the program's environment and folder. Its output
// and exit code are the program's, except that it exits with 1 if an editor terminates the program or Delve fails. If the
// command gets SIGTERM or dies, the program is killed at once. The program's arguments come last, so more may be appended.
func Command(l Launch) []string {
	args := l.Args
	l.Args = nil
	settings, _ := json.Marshal(l) // Strings and booleans always encode.
	return append([]string{l.Self, frontArg, string(settings)}, args...)
}

// RunChild must be called first by main, and by the TestMain of tests that run a Command. If this process is the front,
// the guard or Delve, RunChild runs it and returns the exit code and true. args may start with the program's name or leave
// it out.
func RunChild(args []string, stdout, stderr io.Writer) (code int, handled bool) {
	i := slices.IndexFunc(args, func(arg string) bool { return arg == frontArg || arg == guardArg || arg == delveArg })
	if i < 0 || i > 1 || i == len(args)-1 {
		return 0, false
	}
	var err error
	switch role, args := args[i], args[i+1:]; role {
	case frontArg:
		var l Launch
		err = json.Unmarshal([]byte(args[0]), &l)
		if err == nil {
			l.Args = args[1:]
			code, err = runFront(l, stdout, stderr)
		}
	case guardArg:
		err = runGuard(args, stdout, stderr)
	case delveArg:
		err = runDelve(args)
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, err)
		return 1, true
	}
	return code, true
}

// CheckPort returns an error if the debugger cannot listen at address.
func CheckPort(address string) error {
	listener, err := listen(address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func listen(address string) (net.Listener, error) {
	if _, err := parseAddress(address); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	const next = "choose another with operator.debug.port in .devloop.local.yaml"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("the debugger's port is taken (%s): stop the program that has it, or %s", address, next)
	case err != nil:
		return nil, fmt.Errorf("open the debugger's port: %w; %s", err, next)
	}
	return listener, nil
}

// parseAddress accepts only loopback, since whoever reaches Delve can run any code.
func parseAddress(address string) (netip.AddrPort, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil || !parsed.Addr().Is4() || !parsed.Addr().IsLoopback() {
		return parsed, fmt.Errorf("the debugger's address %q is not of the form 127.0.0.1:port: check operator.debug.port", address)
	}
	return parsed, nil
}
