package test

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

var soakSaves = flag.Int("soak", 0, "the number of saves in TestSoak")

// leg is a number of saves after `up` with some flags.
type leg struct {
	flags string
	saves int
}

// A soak's lap takes the operator through every way of reloading, and ends where it began.
var (
	kindLap     = []leg{{"--reload image", 2}, {"--mode host", 3}, {"--mode debug", 1}, {"--mode pod --reload swap", 14}}
	embeddedLap = []leg{{"--mode debug", 2}, {"--mode host", 18}}
)

// gauge is something that must not grow with the saves.
type gauge struct {
	name string
	// slack is the growth that is allowed: less than one leak in each lap would add, or the size of a bounded
	// buffer.
	slack  int
	read   func() int
	values []int
}

// TestSoak compares the last laps with the second and third. It leaves out the first, which fills the caches.
func TestSoak(t *testing.T) {
	if *soakSaves == 0 || runtime.GOOS != "linux" {
		t.Skip("`make soak` runs it, on Linux")
	}
	p := newRecoveryProject(t)
	p.edit(config.FileName, "shortcuts: false", "shortcuts: true")
	// The project's `go` wraps the compiler and the linker in another program, which rules out patches.
	p.edit(config.FileName, "hold, ", "")
	temporary := t.TempDir()
	p.env = append(p.env, "PATH="+os.Getenv("PATH"), "TMPDIR="+temporary)
	p.devloop("up", "--detach")
	p.awaitPrepared()
	lap, pods := kindLap, p.status().Cluster.Provider == config.ProviderKind
	if !pods {
		t.Log("no container engine answers, so pods and images are left out")
		lap = embeddedLap
	}
	pid, gauges := p.status().PID, p.gauges(temporary, pods)

	for saves := 0; saves < *soakSaves; {
		patches, notPatched := 0, []string{}
		for _, leg := range lap {
			p.devloop(strings.Fields("up --detach " + leg.flags)...)
			for range leg.saves {
				saves++
				if round := p.roundOf(func() { p.say(fmt.Sprint("save ", saves)) }); round.Outcome != api.RoundSucceeded {
					t.Fatalf("save %d %s", saves, round.Outcome)
				} else if round.Operator.Patched {
					patches++
				} else {
					notPatched = append(notPatched, fmt.Sprintf("save %d, with %s: %s", saves, leg.flags, p.status().NotPatched))
				}
				// Some stock links and images are overtaken by the next save, and the others get into the node.
				if saves%5 == 0 {
					p.awaitPrepared()
				}
			}
		}
		p.wantOneOperator(fmt.Sprint("save ", saves))
		// Only the saves in debug mode and with images have reason to use the stock linker.
		if patches < 3*len(notPatched) {
			t.Fatalf("only %d saves of this lap were patched, and not:\n%s", patches, strings.Join(notPatched, "\n"))
		}
		line := fmt.Sprintf("after %d saves (%d of this lap patched):", saves, patches)
		for _, g := range gauges {
			// Take the minimum of several readings, to ignore short-lived peaks.
			g.values = append(g.values, min(g.read(), g.read(), g.read()))
			line += fmt.Sprintf(" %s %d,", g.name, g.values[len(g.values)-1])
		}
		t.Log(line)
	}

	if now := p.status().PID; now != pid {
		t.Fatalf("the loop %d became %d", pid, now)
	} else if len(gauges[0].values) < 5 {
		t.Fatal("a soak needs 100 saves or more")
	}
	for _, g := range gauges {
		early, late := slices.Max(g.values[1:3]), slices.Min(g.values[len(g.values)-2:])
		t.Logf("%-28s %v", g.name, g.values)
		if late > early+g.slack {
			t.Errorf("%s grew from %d to %d", g.name, early, late)
		}
	}
}

func (p *project) gauges(temporary string, pods bool) []*gauge {
	pid := p.status().PID
	usage := func() api.Usage {
		usage, err := p.loop().Usage(p.t.Context())
		must(p.t, err)
		return usage
	}
	number := func(r result) int {
		n, err := strconv.Atoi(strings.Fields(r.stdout + " none")[0])
		if err != nil || r.code != 0 {
			p.t.Fatalf("no number: %s", r)
		}
		return n
	}
	onHost := func(script string) func() int { return func() int { return number(p.exec("sh", "-c", script)) } }
	onNode := func(script string) func() int { return func() int { return number(p.onNode("sh", "-c", script)) } }
	const supervisor, resident = "/proc/$(pgrep -f ^/devloop/supervisor)", "sed -n 's/^RssAnon://p' %s/status"
	self := fmt.Sprint("/proc/", pid)
	gauges := []*gauge{
		{name: "goroutines", slack: 3, read: func() int { return usage().Goroutines }},
		// The history of rounds may grow to 1 MiB.
		{name: "heap KiB", slack: 1 << 10, read: func() int { return int(usage().HeapBytes >> 10) }},
		{name: "resident KiB", slack: 8 << 10, read: onHost(fmt.Sprintf(resident, self))},
		{name: "descriptors", slack: 2, read: onHost("ls " + self + "/fd | wc -l")},
		{name: "processes", read: func() int { return len(p.family(pid)) }},
		{name: ".devloop KiB", slack: 64, read: func() int { return p.sizeOf(p.path(config.StateDirName)) >> 10 }},
		{name: "temporary files", read: onHost("find " + temporary + " -mindepth 1 | wc -l")},
	}
	if !pods {
		return gauges
	}
	return append(gauges, []*gauge{
		{name: "supervisor's descriptors", slack: 2, read: onNode("ls " + supervisor + "/fd | wc -l")},
		{name: "supervisor's resident KiB", slack: 4 << 10, read: onNode(fmt.Sprintf(resident, supervisor))},
		{name: "emptyDir KiB", slack: 64, read: onNode("du -sk " + supervisor + "/root/devloop-builds")},
		{name: "image names", slack: 4, read: onNode("ctr -n k8s.io images list --quiet | wc -l")},
		{name: "containerd's blobs", slack: 4, read: onNode("ctr -n k8s.io content list --quiet | wc -l")},
		// du complains of snapshots that are removed while it counts.
		{name: "containerd's KiB", slack: 8 << 10, read: onNode("du -skx /var/lib/containerd || true")},
	}...)
}

// sizeOf leaves out the history of timings, which is meant to grow, up to a limit of its own.
func (p *project) sizeOf(dir string) (bytes int) {
	must(p.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if info, statErr := os.Lstat(path); statErr == nil && entry.Name() != "timings.jsonl" {
			bytes += int(info.Size())
		}
		return err
	}))
	return bytes
}
