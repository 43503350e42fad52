package build

import (
	"bytes"
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/mod/module"
)

// threshold defines a long build: one that has passed both the time and the number of packages. The number spares
// an ordinary edit on a slow machine the cost of the dry run that finds the total.
type threshold struct {
	elapsed  time.Duration
	packages int
}

var longBuild = threshold{elapsed: 2 * time.Second, packages: 15}

// plannedPackage matches the heading that `go build -n` gives each package it would compile.
var plannedPackage = regexp.MustCompile(`(?m)^#\n# (\S+)\n#$`)

// progress is a writer for the output of `go build -v`. It counts package names, and collects the other lines.
type progress struct {
	start     time.Time
	threshold threshold
	report    func(done, total int)
	// findTotal starts `go build -n`, at most once. stop cancels that command and waits for it.
	findTotal, stop func()

	mu       sync.Mutex
	partial  []byte
	messages strings.Builder
	done     int
	// known holds the packages that have been compiled, or that the dry run lists.
	known   map[string]bool
	planned bool
}

// newProgress returns a writer on which the caller must call finish. plan runs `go build -n`.
func newProgress(ctx context.Context, t threshold, report func(done, total int), plan func(context.Context) ([]byte, error)) *progress {
	p := &progress{start: time.Now(), threshold: t, report: report, known: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	p.stop = func() { cancel(); running.Wait() }
	p.findTotal = sync.OnceFunc(func() {
		running.Go(func() {
			if script, err := plan(ctx); err == nil {
				p.addPlan(script)
			}
		})
	})
	return p
}

func (p *progress) addPlan(script []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, match := range plannedPackage.FindAllSubmatch(script, -1) {
		p.known[string(match[1])] = true
	}
	p.planned = true
	p.report(p.done, len(p.known))
}

func (p *progress) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.partial = append(p.partial, data...)
	for {
		line, rest, complete := bytes.Cut(p.partial, []byte("\n"))
		if !complete {
			return len(data), nil
		}
		p.partial = rest
		p.addLine(string(line))
	}
}

func (p *progress) addLine(line string) {
	if strings.HasPrefix(line, "go: downloading ") {
		return
	}
	if module.CheckImportPath(line) != nil {
		p.messages.WriteString(line + "\n")
		return
	}
	p.done++
	p.known[line] = true
	if p.report == nil || p.done < p.threshold.packages || time.Since(p.start) < p.threshold.elapsed {
		return
	}
	p.findTotal()
	total := 0
	if p.planned {
		total = len(p.known)
	}
	p.report(p.done, total)
}

// finish ends the reports, and returns the go command's messages.
func (p *progress) finish() string {
	p.stop()
	return strings.TrimSpace(p.messages.String() + string(p.partial))
}
