package release

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// workspace is what the parts of a Builder share.
type workspace struct {
	Options
	// life ends with the loop. The user's commands follow it, so that a save leaves none half done.
	life    context.Context
	project *config.Project
	inputs  *inputs
}

// outputLimit is how much of the end of a failed command's output is shown.
const outputLimit = 16 << 10

// run runs one of the user's commands as a stage, and shows its latest line as progress. It returns nil on success.
func (ws *workspace) run(ctx context.Context, stage string, command, env []string) *api.Problem {
	defer ws.Report.Stage(stage)()
	line := strings.Join(command, " ")
	ws.Report.Step(stage, line)
	cmd := child.Group(ctx, ws.project.Dir, env, command[0], command[1:]...)
	// SIGTERM lets the command clean up.
	cmd.WaitDelay = 2 * time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	output := &commandOutput{onLine: func(latest string) { ws.Report.Progress(stage, latest, 0, 0) }}
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return &api.Problem{Stage: stage, Message: fmt.Sprintf("`%s` failed: %v", line, err), Output: strings.TrimSpace(string(output.end))}
}

// commandOutput keeps the end of a command's output, and reports its latest line.
type commandOutput struct {
	end    []byte
	onLine func(string)
}

func (o *commandOutput) Write(p []byte) (int, error) {
	o.end = append(o.end, p...)
	o.end = o.end[max(0, len(o.end)-outputLimit):]
	if text := bytes.TrimSpace(o.end); len(text) > 0 {
		o.onLine(fmt.Sprintf("%.200s", text[bytes.LastIndexByte(text, '\n')+1:]))
	}
	return len(p), nil
}

// notFound matches the end of make's output when a recipe's program does not exist, in any language,
// and the error of os/exec when make itself does not. A make that runs under another adds lines of its own.
var notFound = regexp.MustCompile(`\*\*\* \[.*\] \S+ 127(\ng?make(\[\d+\])?: .*)*\z|` + regexp.QuoteMeta(exec.ErrNotFound.Error()))

// lacksTool reports whether a command failed because a program is not installed.
func lacksTool(failure *api.Problem) bool {
	return notFound.MatchString(failure.Message) || notFound.MatchString(failure.Output)
}

// inputs are the named sets of files that results depend on, each with what was last seen of it.
// It is safe for concurrent use.
type inputs struct {
	scanner *watch.Scanner
	watcher *watch.Watcher

	mu   sync.Mutex
	sets map[string]input
}

type input struct {
	set  watch.Set
	seen watch.Snapshot
}

func newInputs(notice func(string)) *inputs {
	return &inputs{scanner: watch.NewScanner(searchedWords()...), watcher: watch.NewWatcher(notice), sets: map[string]input{}}
}

// track watches set under that name, and returns its content. No later change to it is missed.
func (i *inputs) track(name string, set watch.Set) watch.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sets[name] = input{set: set}
	var all []watch.Set
	for _, input := range i.sets {
		all = append(all, input.set)
	}
	i.watcher.Watch(watch.Union(all...))
	return i.scan(name)
}

// tracks reports whether set is the input of that name.
func (i *inputs) tracks(name string, set watch.Set) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.sets[name].set.Equal(set)
}

// look returns the present content of an input, and takes it as seen.
func (i *inputs) look(name string) watch.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.scan(name)
}

func (i *inputs) scan(name string) watch.Snapshot {
	input := i.sets[name]
	input.seen = i.scanner.Scan(input.set)
	i.sets[name] = input
	return input.seen
}

// reset forgets every input but one.
func (i *inputs) reset(keep string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sets = map[string]input{keep: i.sets[keep]}
}

// changed returns the files whose content is not what was last seen. With accept, it takes their present content as seen.
func (i *inputs) changed(accept bool) []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	var files []string
	for name, input := range i.sets {
		now := i.scanner.Scan(input.set)
		files = append(files, now.Changed(input.seen)...)
		if accept {
			input.seen = now
			i.sets[name] = input
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}
