package test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

var idleWindow = flag.Duration("idle", 20*time.Second, "how long BenchmarkIdle watches the loop in each mode")

// BenchmarkIdle measures what a loop that has just handled a save takes while nothing happens.
func BenchmarkIdle(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("it reads /proc")
	}
	e := newContender(b)
	e.up()
	for _, mode := range []string{"pod", "host"} {
		e.devloop("mode", mode)
		e.saveInLoop(new(stageTimes))
		awaitQuietMachine(b)
		status := e.status()
		before, began := e.footprint(status.PID, status.Operator.PID), time.Now()
		<-time.After(*idleWindow)
		after := e.footprint(status.PID, status.Operator.PID)
		share := 100 * (after.cpu - before.cpu).Seconds() / time.Since(began).Seconds()
		megabytes := float64(max(before.resident, after.resident)) / 1e6
		what := fmt.Sprintf("an idle loop in %s mode (processes: %d)", mode, after.processes)
		judge(b, fmt.Sprintf("%s: %.2f%% of a core over %v", what, share, *idleWindow), "under 1%", share < 1)
		judge(b, fmt.Sprintf("%s: %.0f MB resident", what, megabytes), "under 150 MB", megabytes < 150)
	}
}

type footprint struct {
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
