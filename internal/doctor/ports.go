package doctor

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/loop"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// port is one that devloop listens on.
type port struct {
	address string
	// purpose says what it is for, and key how to choose another.
	purpose, key string
	// needed is false where whoever has it may well be devloop.
	needed bool
	// ours is set where the project's loop has it.
	ours bool
	err  error
}

func findPorts(project *config.Project, status loop.Status) []port {
	const debugKey = "operator.debug.port"
	debugger := project.Operator.Debug.Address()
	ports := []port{
		{address: debugger, purpose: "the debugger", key: debugKey, needed: project.Root != "", ours: status.Debug.Address == debugger},
		// The loop does not know of a `devloop test --debug`.
		{address: scenario.DebugAddress(project), purpose: "debugging a scenario", key: debugKey},
	}
	for i, forward := range project.Forward {
		ports = append(ports, port{
			address: fmt.Sprint("127.0.0.1:", forward.Local), purpose: "a forward", key: fmt.Sprintf("forward[%d].local", i), needed: true, ours: status.Running,
		})
	}
	for i, p := range ports {
		// To try one that the loop is about to open would be to take it away.
		if p.ours {
			continue
		}
		var listener net.Listener
		if listener, ports[i].err = net.Listen("tcp", p.address); ports[i].err == nil {
			_ = listener.Close()
		}
	}
	return ports
}

func (p port) check() Check {
	const t topic = "port"
	subject := p.address + ", for " + p.purpose + ","
	another := "choose another with " + p.key + " in " + config.LocalFileName
	switch {
	case p.ours:
		return t.okf("%s is left to this project's running loop", subject)
	case errors.Is(p.err, syscall.EADDRINUSE):
		return t.found(failedIf(p.needed), subject+" is taken", "stop the program that has it (`lsof -i @"+p.address+"` names it), or "+another)
	case p.err != nil:
		return t.found(failedIf(p.needed), subject+" cannot be opened: "+p.err.Error(), another)
	}
	return t.okf("%s is free", subject)
}
