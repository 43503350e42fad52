package doctor

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
)

type macFacts struct {
	// debugserver is its path, or empty.
	debugserver                 string
	developerMode, appleSilicon bool
}

// findMac runs programs rather than calling the system, so that it can be tested anywhere.
func (m machine) findMac(ctx context.Context) macFacts {
	// These are the places in which Delve looks.
	const inFramework = "LLDB.framework/Versions/A/Resources/debugserver"
	places := []string{"debugserver", "/Library/Developer/CommandLineTools/Library/PrivateFrameworks/" + inFramework}
	if chosen := child.Getenv(m.env, "DELVE_DEBUGSERVER_PATH"); chosen != "" {
		places = []string{chosen}
	} else if xcode := m.ask(ctx, m.find("xcode-select"), "--print-path"); xcode != "" {
		places = append(places, filepath.Join(xcode, "..", "SharedFrameworks", inFramework))
	}
	return macFacts{
		debugserver:   m.find(places...),
		developerMode: strings.Contains(m.ask(ctx, m.find("DevToolsSecurity", "/usr/sbin/DevToolsSecurity"), "-status"), "enabled"),
		appleSilicon:  m.ask(ctx, m.find("sysctl", "/usr/sbin/sysctl"), "-n", "hw.optional.arm64") == "1",
	}
}

func (f facts) checkDebugserver() Check {
	const t topic = "debugserver"
	if f.mac.debugserver == "" {
		return t.found(f.debugFault(), "it is missing, and Delve needs it", "run `xcode-select --install`, or correct DELVE_DEBUGSERVER_PATH if you have set it")
	}
	return t.okf("%s", f.mac.debugserver)
}

func (f facts) checkDeveloperMode() Check {
	const t topic = "developer mode"
	if !f.mac.developerMode {
		return t.found(Warning, "it is off, so macOS asks for a password when the debugger starts", "run `sudo DevToolsSecurity -enable`")
	}
	return t.okf("it is on")
}

func (f facts) checkRosetta() Check {
	const t topic = "rosetta"
	switch {
	case f.mac.appleSilicon && f.arch == "amd64":
		return t.found(f.debugFault(), "devloop is built for amd64 and runs under Rosetta, where Delve does not work", "install devloop's darwin-arm64 archive, or `go install` it with a Go for arm64")
	case f.mac.appleSilicon && f.golang.arch == "amd64":
		return t.found(Warning, "Go is built for amd64 and runs under Rosetta, which slows every build", "install Go for darwin-arm64 from https://go.dev/dl")
	}
	return t.okf("devloop and Go run natively")
}
