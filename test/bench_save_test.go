package test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
)

var (
	chosenWays  = flag.String("ways", "", "the ways that BenchmarkSave compares, such as build,swap,host; all by default")
	leaseRounds = flag.Int("lease-rounds", 2, "the number of samples of a way that waits out a leader's lease")
)

// way is one means of getting an edit to run.
type way struct {
	name, title string
	// needs are programs that must be on PATH.
	needs []string
	// leased marks a way that waits out a lease, which is slow and varies little.
	leased bool
	// setUp returns what takes one sample, and then waits for what the way still has to do.
	setUp func(b *testing.B, w *way) (sample func() time.Duration)

	sample func() time.Duration
	took   samples
	// absence says why this way has no samples.
	absence string
	stages  stageTimes
	// toDebug is the first switch to debug mode.
	toDebug samples
}

func allWays() []*way {
	ko, tilt := []string{"ko", "kubectl", "docker"}, []string{"tilt", "kind", "docker"}
	return []*way{
		{name: "build", title: "go build, and nothing else", setUp: func(b *testing.B, _ *way) func() time.Duration { return plainBuild(b) }},
		{name: "swap", title: "devloop, swap", setUp: byDevloop("--reload", "swap")},
		{name: "host", title: "devloop, host mode", setUp: byDevloop("--mode", "host")},
		{name: "debug", title: "devloop, debug mode", setUp: byDebugger},
		{name: "image", title: "devloop, image", setUp: byDevloop("--reload", "image")},
		{name: "tilt", title: "Tilt's live update, no leader election", needs: tilt, setUp: byTilt},
		{name: "tilt-leader", title: "Tilt's live update, leader election", needs: tilt, setUp: byTilt, leased: true},
		{name: "ko", title: "ko and set image, no leader election", needs: ko, setUp: byKo},
		{name: "ko-leader", title: "ko and set image, leader election", needs: ko, setUp: byKo, leased: true},
	}
}

// BenchmarkSave measures from writing a controller file to the new code's first write arriving
// at the API server, on a project fresh from kubebuilder.
func BenchmarkSave(b *testing.B) {
	ways, rounds := allWays(), eachRound(b)
	playing := choose(b, ways)
	openArena(b)
	fmt.Println()
	for _, w := range playing {
		began := time.Now()
		w.sample = w.setUp(b, w)
		fmt.Printf("%s is set up, after %.0fs\n", w.name, time.Since(began).Seconds())
	}
	for round := range rounds {
		// The order rotates, so that no way is always the first or the last. A way with fewer samples spreads
		// them over the rounds.
		first := round % len(playing)
		for _, w := range slices.Concat(playing[first:], playing[:first]) {
			if w.leased && len(w.took)*rounds > round**leaseRounds {
				continue
			}
			awaitQuietMachine(b)
			w.took = append(w.took, w.sample())
			fmt.Printf("round %d, %s: %.2fs\n", round+1, w.name, w.took[len(w.took)-1].Seconds())
		}
	}
	reportSaves(b, ways)
}

// choose returns the ways that are wanted and installed, and notes why each other is not.
func choose(b *testing.B, ways []*way) (playing []*way) {
	var known []string
	wanted := strings.FieldsFunc(*chosenWays, func(r rune) bool { return r == ',' || r == ' ' })
	for _, w := range ways {
		known = append(known, w.name)
		lacks := slices.IndexFunc(w.needs, func(program string) bool { _, err := exec.LookPath(program); return err != nil })
		switch {
		case len(wanted) > 0 && !slices.Contains(wanted, w.name), w.leased && *leaseRounds < 1:
			w.absence = "left out"
		case lacks >= 0:
			w.absence = fmt.Sprintf("missing (no %s on PATH)", w.needs[lacks])
		default:
			playing = append(playing, w)
		}
	}
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			b.Fatalf("-ways has %q; choose among %s", name, strings.Join(known, ","))
		}
	}
	if len(playing) == 0 {
		reportSaves(b, ways)
		b.SkipNow()
	}
	return playing
}

func byDevloop(flags ...string) func(*testing.B, *way) func() time.Duration {
	return func(b *testing.B, w *way) func() time.Duration {
		e := newContender(b)
		e.up(flags...)
		return e.loopSampler(&w.stages)
	}
}

func byDebugger(b *testing.B, w *way) func() time.Duration {
	e := newContender(b)
	e.up()
	awaitQuietMachine(b)
	w.toDebug.time(func() { e.devloop("mode", "debug") })
	return e.loopSampler(&w.stages)
}

func (e *contender) loopSampler(stages *stageTimes) func() time.Duration {
	e.awaitPrepared()
	return func() time.Duration {
		saved, written := e.saveInLoop(stages)
		return written.Sub(saved)
	}
}

// saveInLoop is save where a loop delivers the edit. It returns once the loop has done all that follows.
func (e *contender) saveInLoop(stages *stageTimes) (saved, written time.Time) {
	round := e.roundOf(func() { saved, written = e.save(nil) })
	if round.Outcome != api.RoundSucceeded {
		e.b.Fatalf("the round for %s %s", round.Cause, round.Outcome)
	} else if !slices.Contains(round.Files, widgetController) {
		fmt.Printf("a round for %q disturbed this sample\n", round.Cause)
	}
	e.onlyPod()
	// This begins only after a pause, and would fall into the next sample.
	e.awaitPrepared()
	stages.add("(notice)", saved, saved, round.Began.Sub(saved))
	for _, stage := range round.Stages {
		stages.add(stage.Name, saved, stage.Began, time.Duration(stage.Seconds*float64(time.Second)))
	}
	return saved, written
}

// stageTimes holds the stages of rounds, in the order in which they were first seen.
type stageTimes []stageTime

type stageTime struct {
	name string
	// began counts from the save, since stages may overlap or leave gaps.
	began, took samples
}

func (all *stageTimes) add(name string, saved, began time.Time, took time.Duration) {
	i := slices.IndexFunc(*all, func(s stageTime) bool { return s.name == name })
	if i < 0 {
		i, *all = len(*all), append(*all, stageTime{name: name})
	}
	stage := &(*all)[i]
	stage.began, stage.took = append(stage.began, began.Sub(saved)), append(stage.took, took)
}

const stagesHeading = "The medians of devloop's stages, in seconds, as duration@start after the save:"

func (all stageTimes) String() string {
	var parts []string
	for _, s := range all {
		parts = append(parts, fmt.Sprintf("%s %.3f@%.3f", s.name, s.took.median().Seconds(), s.began.median().Seconds()))
	}
	return strings.Join(parts, ", ")
}

func reportSaves(b *testing.B, ways []*way) {
	named := map[string]*way{}
	for _, w := range ways {
		named[w.name] = w
	}
	builds := named["build"].took

	heading := "\n" + stagesHeading + "\n"
	for _, w := range ways {
		if len(w.stages) > 0 {
			fmt.Printf("%s  %-5s  %s\n", heading, w.name, w.stages)
			heading = ""
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	rows := "\nway\tfrom a save to the first write\tmedian\trange\tsamples\tx go build\n"
	for _, w := range ways {
		rows += w.name + "\t" + w.title + "\t"
		if w.absence != "" {
			rows += "-\t-\t0\t" + w.absence + "\n"
			continue
		}
		ratio := "-"
		if len(builds) > 0 {
			ratio = fmt.Sprintf("%.2f", w.took.over(builds))
		}
		rows += fmt.Sprintf("%.2fs\t%.2f to %.2f\t%d\t%s\n", w.took.median().Seconds(), slices.Min(w.took).Seconds(),
			slices.Max(w.took).Seconds(), len(w.took), ratio)
	}
	_, err := fmt.Fprintln(table, rows)
	must(b, err)
	must(b, table.Flush())

	for _, target := range []struct {
		way, base       string
		atMost, atLeast float64
	}{
		{way: "swap", base: "build", atMost: 0.8},
		{way: "host", base: "build", atMost: 0.8},
		{way: "tilt", base: "swap", atLeast: 1.4},
		{way: "tilt-leader", base: "swap", atLeast: 5},
		{way: "image", base: "ko", atMost: 0.7},
	} {
		measured, base := named[target.way].took, named[target.base].took
		if len(measured) == 0 || len(base) == 0 {
			fmt.Printf("%s against %s: not measured\n", target.way, target.base)
			continue
		}
		ratio := measured.over(base)
		figure := fmt.Sprintf("%s = %.3f x %s", target.way, ratio, target.base)
		if target.atLeast > 0 {
			judge(b, figure, fmt.Sprint("at least ", target.atLeast), ratio >= target.atLeast)
		} else {
			judge(b, figure, fmt.Sprint("at most ", target.atMost), ratio <= target.atMost)
		}
	}
	if first := named["debug"].toDebug; len(first) > 0 && len(builds) > 0 {
		compare(b, "first switch to debug", first, "go build", builds, 3)
	}
}
