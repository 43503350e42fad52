package test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

var idleWindow = flag.Duration("idle", 20*time.Second, "how long BenchmarkSave watches the idle loops after its samples; 0 leaves that out")

// judgeIdleLoops measures what the loops of the ways take while nothing happens. It watches all of them at once.
func judgeIdleLoops(b *testing.B, ways []*way) {
	type watched struct {
		*contender
		way    string
		status api.Status
		// patched counts the loop's patched saves, in all its ways.
		patched int
		before  footprint
	}
	var loops []*watched
	for _, w := range ways {
		if i := slices.IndexFunc(loops, func(l *watched) bool { return l.contender == w.loop }); i >= 0 {
			loops[i].patched += w.reloads.patched
		} else if w.loop != nil {
			loops = append(loops, &watched{contender: w.loop, way: w.name, status: w.loop.awaitPrepared(), patched: w.reloads.patched})
		}
	}
	// Only Linux has /proc.
	if len(loops) == 0 || *idleWindow == 0 || runtime.GOOS != "linux" {
		fmt.Println("an idle loop: not measured")
		return
	}
	awaitQuietMachine(b)
	for _, l := range loops {
		l.before = l.footprint(l.status.PID, l.status.Operator.PID)
	}
	<-time.After(*idleWindow)
	for _, l := range loops {
		after := l.footprint(l.status.PID, l.status.Operator.PID)
		share := 100 * (after.cpu - l.before.cpu).Seconds() / after.at.Sub(l.before.at).Seconds()
		megabytes := float64(max(l.before.resident, after.resident)) / 1e6
		what := fmt.Sprintf("the idle loop of %s (processes: %d)", l.way, after.processes)
		judge(b, strings.TrimSpace(fmt.Sprintf("%s: %d saves were patched %s", what, l.patched, l.status.NotPatched)), "some, and an index for the next",
			l.patched > 0 && l.status.NotPatched == "")
		judge(b, fmt.Sprintf("%s: %.2f%% of a core over %v", what, share, *idleWindow), "under 1%", share < 1)
		judge(b, fmt.Sprintf("%s: %.0f MB resident", what, megabytes), "under 300 MB", megabytes < 300)
	}
}

type footprint struct {
	at        time.Time
	processes int
	// cpu includes that of the children that have ended.
	cpu time.Duration
	// resident is in bytes.
	resident int
}

// footprint sums over the loop and its helpers on this machine, which is all its family but the operator.
func (e *contender) footprint(loop, operator int) (sum footprint) {
	family := e.family(loop)
	delete(family, operator)
	sum.at = time.Now()
	for pid := range family {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		must(e.b, err)
		// The fields are counted from the end of the program's name, which may hold spaces.
		fields := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
		const utime, stime, cutime, cstime, rss = 11, 12, 13, 14, 21
		sum.processes++
		sum.cpu += time.Duration(sumOfFields(e.b, fields, utime, stime, cutime, cstime)) * tick
		sum.resident += sumOfFields(e.b, fields, rss) * os.Getpagesize()
	}
	if sum.processes == 0 {
		e.b.Fatal("the loop has ended")
	}
	return sum
}

// BenchmarkCommands measures the commands that should answer at once, beside a running loop.
func BenchmarkCommands(b *testing.B) {
	rounds, e, build := eachRound(b), newContender(b), plainBuild(b)
	e.up()
	var builds, statuses, helps samples
	for range rounds {
		awaitQuietMachine(b)
		builds = append(builds, build())
		for range 5 {
			statuses.time(func() { contains(b, e.devloop("status"), arena.name, "running") })
			helps.time(func() { contains(b, e.devloop("--help"), "Usage") })
		}
	}
	compare(b, "status", statuses, "go build", builds, 0.05)
	compare(b, "--help", helps, "go build", builds, 0.05)
}
