package loop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	// maxPasses ends the chase after a generator that changes its own inputs on every run.
	maxPasses = 4
	// outputLimit is how much of the end of a failed command's output is shown.
	outputLimit = 16 << 10
)

// generated is generated.json, which spares a new loop the generators that have nothing to do.
type generated struct {
	Version int `json:"version"`
	// Inputs holds, for each generator, a digest of what its last successful run started from.
	Inputs map[string]string `json:"inputs"`
}

func (m *maker) generatedPath() string { return filepath.Join(m.stateDir, "generated.json") }

func (m *maker) loadGenerated() {
	if data, err := os.ReadFile(m.generatedPath()); err != nil || json.Unmarshal(data, &m.generated) != nil || m.generated.Inputs == nil {
		m.forgetGenerated()
	}
}

func (m *maker) forgetGenerated() { m.generated = generated{Version: 1, Inputs: map[string]string{}} }

func (m *maker) noteGenerated(generator, inputs string) error {
	m.generated.Inputs[generator] = inputs
	data, err := json.Marshal(m.generated)
	if err != nil {
		return err
	}
	return disk.WritePrivate(m.generatedPath(), data)
}

// generate runs the generators whose inputs changed, and reports whether any did. Generated
// files are not among those inputs, so that a generator does not set itself off.
func (m *maker) generate(ctx context.Context, pass int) (ran bool, err error) {
	for _, g := range m.project.Generate {
		name := fmt.Sprintf("%q on %q", g.Run, g.Watch)
		inputs := m.inputs.track("generator "+name, watch.Globs(m.project.Dir, g.Watch...)).Handwritten().Digest()
		if g.Markers {
			inputs = fmt.Sprintf("%x", sha256.Sum256([]byte(inputs+m.programs[m.project.Operator.Main].code.Markers())))
		}
		if m.generated.Inputs[name] == inputs {
			continue
		}
		if pass == maxPasses {
			m.board.Notice(fmt.Sprintf("the inputs of `%s` keep changing; if it writes them itself, narrow its `watch` in .devloop.yaml", strings.Join(g.Run, " ")))
			continue
		}
		// Forgotten first: a run that fails may leave output that fits no input.
		if err := m.noteGenerated(name, ""); err != nil {
			return false, in(stageGenerate, err)
		}
		if err := m.run(ctx, stageGenerate, g.Run); err != nil {
			return false, err
		}
		if err := m.noteGenerated(name, inputs); err != nil {
			return false, in(stageGenerate, err)
		}
		ran = true
	}
	return ran, nil
}

// prepare runs the `prepare` commands, once, when the cluster is there for them to use.
func (m *maker) prepare(ctx context.Context) error {
	if m.prepared || len(m.project.Prepare) == 0 {
		return nil
	}
	if err := m.awaitCluster(ctx); err != nil {
		return err
	}
	for _, command := range m.project.Prepare {
		if err := m.run(m.life, "prepare", command); err != nil {
			return err
		}
	}
	m.prepared = true
	return nil
}

// commandOutput keeps the end of a command's output, and tells of its latest line.
type commandOutput struct {
	end  []byte
	line func(string)
}

func (o *commandOutput) Write(p []byte) (int, error) {
	o.end = append(o.end, p...)
	o.end = o.end[max(0, len(o.end)-outputLimit):]
	if text := bytes.TrimSpace(o.end); len(text) > 0 {
		o.line(fmt.Sprintf("%.200s", text[bytes.LastIndexByte(text, '\n')+1:]))
	}
	return len(p), nil
}

// run runs one of the user's commands. Its output is shown as progress, and whole if it fails.
func (m *maker) run(ctx context.Context, stage string, command []string) error {
	defer m.board.Stage(stage)()
	line := strings.Join(command, " ")
	m.board.step(stage, line)
	cmd := child.Group(ctx, m.project.Dir, m.env, command[0], command[1:]...)
	// The user's own command gets the chance to clean up.
	cmd.WaitDelay = 2 * time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	output := &commandOutput{line: func(latest string) { m.board.advance(stage, latest, 0, 0) }}
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return &Problem{Stage: stage, Message: fmt.Sprintf("`%s` failed: %v", line, err), Output: strings.TrimSpace(string(output.end))}
}
