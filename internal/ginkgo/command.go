package ginkgo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/testhook"
	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

// Setup returns what a process of a run must be told. Add the process's own Env and Args.
func (s Suite) Setup() agent.Setup { return agent.Setup{Suite: s.Test} }

// Args returns the arguments of the test binary, which runs in the package's folder. The user's own may follow,
// but for -test.run. Ginkgo refuses -test.parallel and -test.count.
func (s Suite) Args() []string {
	// The binary's timeout is off, because it would count time in a debugger.
	return []string{"-test.paniconexit0", "-test.timeout=0", "-test.run=^" + s.Test + "$"}
}

// ParallelCommand builds Ginkgo's own command from the user's module, with the environment and flags of the go
// command that compiled binary. It returns the command line that runs binary in several processes, to which
// arguments for all of them can be added. Its files go in dir, which must last for the run. Both paths are absolute.
//
// The command prints every report again, so its output matters only if Run.Conclude finds a problem.
func (s Suite) ParallelCommand(ctx context.Context, binary string, processes int, dir string, env, flags []string) ([]string, error) {
	program := filepath.Join(dir, "ginkgo")
	build := slices.Concat([]string{"build", "-o", program}, flags, []string{testhook.GinkgoPath + "/ginkgo"})
	if output, err := child.Go(ctx, s.dir, env, build...).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build Ginkgo's command, which runs specs in parallel: %w\n%s"+
			"run `go get %s/ginkgo` with your version of Ginkgo, or leave out --parallel", err, output, testhook.GinkgoPath)
	}
	// Ginkgo runs a compiled suite in the folder of the binary, but the suite expects that of its package.
	script := filepath.Join(dir, filepath.Base(s.dir)+".test")
	text := fmt.Sprintf("#!/bin/sh\ncd %s && exec %s \"$@\"\n", shellescape.Quote(s.dir), shellescape.Quote(binary))
	if err := os.WriteFile(script, []byte(text), 0o700); err != nil {
		return nil, err
	}
	return append([]string{program, "run", "--no-color", fmt.Sprint("--procs=", processes), script, "--"}, s.Args()...), nil
}
