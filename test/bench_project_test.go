package test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var (
	projectDir  = flag.String("project", "", "the absolute path of a Go module with an operator, for BenchmarkProject")
	projectFile = flag.String("project.file", "", "the Go file that BenchmarkProject edits, relative to -project")
	projectMove = flag.Bool("project.move", true, "let each edit of BenchmarkProject move the file's declarations, as adding a line does")
)

// BenchmarkProject compares a swap with `go build` on a copy of any operator, in a cluster of its own. Each edit gives
// one file an init function that prints a new text. It has no target, since the times depend on that file's package.
func BenchmarkProject(b *testing.B) {
	if *projectDir == "" {
		b.Skip("-project names no operator")
	} else if _, err := os.Stat(filepath.Join(*projectDir, *projectFile)); err != nil || filepath.Ext(*projectFile) != ".go" {
		b.Fatalf("-project %s has no Go file %q; give an absolute folder, and a file below it as -project.file", *projectDir, *projectFile)
	}
	testenv.RequireKind(b)
	must(b, closeArena())
	count, p := eachRound(b), newProject(b)
	// The original's state folder names the original's cluster, so it must not be copied.
	entries, err := os.ReadDir(*projectDir)
	must(b, err)
	for _, entry := range entries {
		if entry.Name() != config.StateDirName {
			from, err := filepath.Abs(filepath.Join(*projectDir, entry.Name()))
			must(b, err)
			p.sh("cp", "-a", from, ".")
		}
	}
	root, err := config.FindRoot(p.dir)
	must(b, err)
	settings, err := config.Load(root, config.Overrides{})
	must(b, err)

	withInit := func(source, marker string) string {
		return fmt.Sprintf("%s\nfunc init() { println(%q) }\n", source, marker)
	}
	source := p.read(*projectFile)
	version := func(marker string) string { return withInit(source, marker) }
	if *projectMove {
		version = movingEdits(source, withInit)
	}
	p.devloop("up", "--detach", "--cluster", "kind", "--mode", "pod", "--reload", "swap")
	p.awaitPrepared()
	// This save adds the init function, and the samples only change it. Before `up` it could make the generators run.
	first := nextGreeting()
	p.saveUntilPrinted(*projectFile, version(first), first)
	p.awaitPrepared()
	build := p.overlaidBuild(settings.Operator.Main, *projectFile, version)

	var builds, toInit, toReady samples
	var all reloads
	fmt.Println()
	for i := range count {
		awaitQuietMachine(b)
		builds = append(builds, build())
		awaitQuietMachine(b)
		marker := nextGreeting()
		saved, printed, round := p.saveUntilPrinted(*projectFile, version(marker), marker)
		toInit, toReady = append(toInit, printed.Sub(saved)), append(toReady, round.Began.Add(seconds(round.Seconds)).Sub(saved))
		all.add(p, saved, round)
		fmt.Printf("round %d: go build %.2fs, init %.2fs, ready %.2fs\n", i+1, builds[i].Seconds(), toInit[i].Seconds(), toReady[i].Seconds())
		p.awaitPrepared()
	}
	fmt.Printf("\n%s\n  %s\n%d of %d saves were patched\ngo build: %s\n", stagesHeading, all.stages, all.patched, all.count, builds)
	fmt.Printf("from a save to the new code's init: %s = %.3f x go build\n", toInit, toInit.over(builds))
	fmt.Printf("from a save to a ready operator: %s = %.3f x go build\n", toReady, toReady.over(builds))
}

// saveUntilPrinted writes a file. It returns when that was, when the operator's log had marker, and the round.
func (p *project) saveUntilPrinted(file, content, marker string) (saved, printed time.Time, round api.Round) {
	ctx, cancel := context.WithTimeout(p.t.Context(), effectTimeout)
	defer cancel()
	events, err := p.loop().Events(ctx, api.Span{Follow: true})
	must(p.t, err)
	saved = time.Now()
	p.write(file, content)
	for event := range events {
		switch {
		case event.Type == api.EventLog && printed.IsZero() && strings.Contains(event.Text, marker):
			printed = time.Now()
		case event.Type != api.EventRoundEnded || event.Round.Outcome == api.RoundSuperseded:
		case event.Round.Outcome != api.RoundSucceeded:
			p.t.Fatalf("the round for %s %s", event.Round.Cause, event.Round.Outcome)
		default:
			round = *event.Round
		}
		if !printed.IsZero() && round.Outcome != "" {
			return saved, printed, round
		}
	}
	p.t.Fatalf("the operator did not print %s and become ready", marker)
	return
}
