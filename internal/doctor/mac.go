package doctor

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
)

type macFacts struct {
	// debugserver is the path of LLDB's debugserver, or "" if it is missing.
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
	if f.mac.debugserver == "" {
		return problem(f.debugStatus(), "it is missing, and Delve needs it",
			"run `xcode-select --install`, or correct DELVE_DEBUGSERVER_PATH if you have set it")
	}
	return okf("%s", f.mac.debugserver)
}

func (f facts) checkDeveloperMode() Check {
	if !f.mac.developerMode {
		return problem(Warning, "it is off, so macOS asks for a password when the debugger starts", "run `sudo DevToolsSecurity -enable`")
	}
	return okf("it is on")
}

func (f facts) checkRosetta() Check {
	switch {
	case f.mac.appleSilicon && f.arch == "amd64":
		return problem(f.debugStatus(), "devloop is built for amd64 and runs under Rosetta, where Delve does not work",
			"install devloop's darwin-arm64 archive, or `go install` it with a Go for arm64")
	case f.mac.appleSilicon && f.golang.arch == "amd64":
		return problem(Warning, "Go is built for amd64 and runs under Rosetta, which slows every build",
			"install Go for darwin-arm64 from https://go.dev/dl")
	}
	return okf("devloop and Go run natively")
}
