// The server is a headless Delve for an operator's pod. It starts a program, stopped before its first instruction.
//
//	server SOCKET CHECK_GO_VERSION PROGRAM [ARG...]
//
// Unlike dlv, it needs no configuration folder. It leaves address randomisation on, since the default seccomp profile
// refuses the call that turns it off. The program's output and exit code are the server's.
package main

import (
	"fmt"
	"math"
	"net"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/go-delve/delve/service"
	"github.com/go-delve/delve/service/debugger"
	"github.com/go-delve/delve/service/rpc2"
	"github.com/go-delve/delve/service/rpccommon"
)

func main() {
	stderr := os.Stderr
	code, err := serve(os.Args[1], os.Args[2] == "true", os.Args[3:])
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "Delve:", err)
	}
	os.Exit(code)
}

func serve(socket string, checkGo bool, program []string) (code int, err error) {
	// The container's GOMEMLIMIT is meant for the program. Below Delve's needs, it would keep the collector running.
	debug.SetMemoryLimit(math.MaxInt64)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return 1, err
	}
	server := rpccommon.NewServer(&service.Config{
		Listener: listener, ProcessArgs: program, AcceptMulti: true, APIVersion: 2, DisconnectChan: make(chan struct{}),
		Debugger: debugger.Config{Backend: "default", ExecuteKind: debugger.ExecutingExistingFile, CheckGoVersion: checkGo},
	})
	if err := server.Run(); err != nil {
		return 1, err
	}
	// The program has its streams by now. Delve's remarks on a stop that no client awaits are not for the operator's log.
	os.Stderr = nil
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return 1, err
	}
	return awaitExit(rpc2.NewClientFromConn(conn))
}

// awaitExit returns the program's exit code. Delve itself would outlive the program.
func awaitExit(delve *rpc2.RPCClient) (int, error) {
	for pid := delve.ProcessPid(); syscall.Kill(pid, 0) == nil; {
		time.Sleep(10 * time.Millisecond)
	}
	// This waits for the command under which the program ended. Delve tells the code only in the text of an error.
	_, ended := delve.GetState()
	var pid, code int
	if _, err := fmt.Sscanf(fmt.Sprint(ended), "Process %d has exited with status %d", &pid, &code); err != nil {
		return 1, ended
	} else if code < 0 {
		// That is a signal, which a shell would report in this way.
		code = 128 - code
	}
	return code, nil
}
