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
	chosenWays  = flag.String("ways", "", "the ways that BenchmarkSave compares, such as swap,tilt,field, each with its go build; all by default")
	leaseRounds = flag.Int("lease-rounds", 2, "the number of samples of a way that waits out a leader's lease")
	editRounds  = flag.Int("edit-rounds", 3, "the number of samples of the ways burst, first, line, import, field and large")
)

// setUp returns what takes one sample of a way, and then waits for what the way still has to do.
type setUp func(b *testing.B, w *way) (sample func() time.Duration)

// way is one means of getting an edit to run.
type way struct {
	name, title string
	// build names the way that only builds the same edit.
	build string
	// needs are programs that must be on PATH.
	needs []string
	// leased marks a way that waits out a lease, which is slow and varies little.
	leased bool
	// most is the most samples to take.
	most  int
	setUp setUp

	sample func() time.Duration
	took   samples
	// absence says why this way has no samples.
	absence string
	reloads reloads
	// loop is set if the way's saves should be patched, and its loop keeps running after them.
	loop *contender
	// toDebug is the first switch to debug mode.
	toDebug samples
}

func allWays(rounds int) []*way {
	c, ko, tilt := &commonContenders{}, []string{"ko", "kubectl", "docker"}, []string{"tilt", "kind", "docker"}
	edits, imports := *editRounds, min(*editRounds, len(newImports))
	return []*way{
		{name: "build", title: "go build, and nothing else", build: "build", most: rounds, setUp: c.byBuild(changeConstant)},
		{name: "swap", title: "devloop, swap", build: "build", most: rounds, setUp: c.bySwap(changeConstant)},
		{name: "host", title: "devloop, host mode", build: "build", most: rounds, setUp: byHost},
		{name: "debug", title: "devloop, debug mode", build: "build", most: rounds, setUp: byDebugger},
		{name: "break", title: "to a breakpoint, on the host", build: "build", most: rounds, setUp: byBreakpoint()},
		{name: "break-pod", title: "to a breakpoint, in the pod", build: "build", most: rounds, setUp: byBreakpoint("--pod")},
		{name: "image", title: "devloop, image", build: "build", most: rounds, setUp: byImage},
		{name: "tilt", title: "Tilt's live update, no leader election", build: "build", most: rounds, needs: tilt, setUp: byTilt},
		{name: "tilt-leader", title: "Tilt's live update, leader election", build: "build", most: *leaseRounds, needs: tilt, setUp: byTilt, leased: true},
		{name: "ko", title: "ko and set image, no leader election", build: "build", most: rounds, needs: ko, setUp: byKo},
		{name: "ko-leader", title: "ko and set image, leader election", build: "build", most: *leaseRounds, needs: ko, setUp: byKo, leased: true},
		{name: "burst", title: "swap, saves 3 seconds apart", build: "build", most: edits, setUp: c.byBurst},
		{name: "first", title: "swap, the first save after up", build: "build", most: edits, setUp: byFirstSave},
		// The go command compiles a changed package's importers in any case, so a line costs it no more than a constant.
		{name: "line", title: "swap, a new line", build: "build", most: edits, setUp: c.bySwap(addLine)},
		{name: "build-import", title: "go build, a new import", build: "build-import", most: imports, setUp: c.byBuild(addImport)},
		{name: "import", title: "swap, a new import", build: "build-import", most: imports, setUp: c.bySwap(addImport)},
		{name: "build-field", title: "make manifests generate and go build", build: "build-field", most: edits, setUp: c.byMakeAndBuild},
		{name: "field", title: "swap, a new field, with its CRD", build: "build-field", most: edits, setUp: c.byNewField},
		{name: "build-large", title: "go build, 100 times the code", build: "build-large", most: edits, setUp: c.byLargeBuild},
		{name: "large", title: "swap, 100 times the code", build: "build-large", most: edits, setUp: c.byLargeSwap},
	}
}

// saveTargets bound the ratios of the ways' medians.
var saveTargets = []struct {
	way, base       string
	atMost, atLeast float64
}{
	{way: "swap", base: "build", atMost: 0.33},
	{way: "host", base: "build", atMost: 0.33},
	{way: "break", base: "build", atMost: 1},
	{way: "break-pod", base: "build", atMost: 1.3},
	{way: "tilt", base: "swap", atLeast: 3.3},
	{way: "tilt-leader", base: "swap", atLeast: 5},
	{way: "image", base: "ko", atMost: 0.7},
	{way: "burst", base: "swap", atMost: 1.3},
	{way: "first", base: "build", atMost: 0.5},
	{way: "import", base: "build-import", atMost: 0.5},
	{way: "field", base: "build-field", atMost: 0.7},
	{way: "large", base: "build-large", atMost: 0.5},
}

// BenchmarkSave measures from writing a controller file to the new code's first write arriving
// at the API server, on a project fresh from kubebuilder. It then measures the idle loops.
func BenchmarkSave(b *testing.B) {
	rounds := eachRound(b)
	ways := allWays(rounds)
	playing := choose(b, ways)
	openArena(b)
	fmt.Println()
	for _, w := range playing {
		began := time.Now()
		w.sample = w.setUp(b, w)
		fmt.Printf("%s is set up, after %.0fs\n", w.name, time.Since(began).Seconds())
	}
	// If one way fails, the samples until then are still reported.
	defer reportSaves(b, ways)
	for round := range rounds {
		// The order rotates, so that no way is always the first or the last. A way with fewer samples spreads
		// them over the rounds.
		first := round % len(playing)
		for _, w := range slices.Concat(playing[first:], playing[:first]) {
			if len(w.took)*rounds > round*w.most {
				continue
			}
			awaitQuietMachine(b)
			took := w.sample()
			w.took = append(w.took, took)
			fmt.Printf("round %d, %s: %.2fs\n", round+1, w.name, took.Seconds())
		}
	}
	judgeIdleLoops(b, playing)
}

// choose returns the ways that are wanted and installed, and notes why each other is not.
func choose(b *testing.B, ways []*way) (playing []*way) {
	var known []string
	wanted := strings.FieldsFunc(*chosenWays, func(r rune) bool { return r == ',' || r == ' ' })
	for _, w := range ways {
		known = append(known, w.name)
		if slices.Contains(wanted, w.name) {
			wanted = append(wanted, w.build)
		}
	}
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			b.Fatalf("-ways has %q; choose among %s", name, strings.Join(known, ","))
		}
	}
	for _, w := range ways {
		lacks := slices.IndexFunc(w.needs, func(program string) bool { _, err := exec.LookPath(program); return err != nil })
		switch {
		case len(wanted) > 0 && !slices.Contains(wanted, w.name), w.most < 1:
			w.absence = "left out"
		case lacks >= 0 && len(wanted) > 0:
			b.Fatalf("the way %s needs %s on PATH; install that, or leave the way out of -ways", w.name, w.needs[lacks])
		case lacks >= 0:
			w.absence = fmt.Sprintf("missing (no %s on PATH)", w.needs[lacks])
		default:
			playing = append(playing, w)
		}
	}
	if len(playing) == 0 {
		reportSaves(b, ways)
		b.SkipNow()
	}
	return playing
}

// reloads sums up the loop's rounds for the saves of one way.
type reloads struct {
	stages         stageTimes
	count, patched int
}

// add takes the round that has just ended in p's loop. It prints why that was not patched, if the loop says so.
func (r *reloads) add(p *project, saved time.Time, round api.Round) {
	r.count++
	if round.Operator.Patched {
		r.patched++
	} else if why := p.status().NotPatched; why != "" {
		fmt.Println("not patched:", why)
	}
	r.stages.add("(notice)", saved, saved, round.Began.Sub(saved))
	for _, stage := range round.Stages {
		r.stages.add(stage.Name, saved, stage.Began, seconds(stage.Seconds))
	}
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }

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

	heading := "\n" + stagesHeading + "\n"
	for _, w := range ways {
		if r := w.reloads; r.count > 0 {
			fmt.Printf("%s  %-9s  %s; %d of %d patched\n", heading, w.name, r.stages, r.patched, r.count)
			heading = ""
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	rows := "\nway\tfrom a save to the first write\tmedian\trange\tsamples\tx go build of that edit\n"
	for _, w := range ways {
		rows += w.name + "\t" + w.title + "\t"
		if len(w.took) == 0 {
			rows += "-\t-\t0\t" + w.absence + "\n"
			continue
		}
		ratio := "-"
		if builds := named[w.build].took; len(builds) > 0 {
			ratio = fmt.Sprintf("%.2f", w.took.over(builds))
		}
		rows += fmt.Sprintf("%.2fs\t%.2f to %.2f\t%d\t%s\n", w.took.median().Seconds(), slices.Min(w.took).Seconds(),
			slices.Max(w.took).Seconds(), len(w.took), ratio)
	}
	_, err := fmt.Fprintln(table, rows)
	must(b, err)
	must(b, table.Flush())

	for _, target := range saveTargets {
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
	if first, builds := named["debug"].toDebug, named["build"].took; len(first) > 0 && len(builds) > 0 {
		compare(b, "first switch to debug", first, "go build", builds, 3)
	}
}
