package test

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The benchmarks are for `make bench`. Each takes its own samples, in turns with those of what it
// is compared to, and fails if the ratio of the medians misses its target.

var (
	benchRounds = flag.Int("rounds", 5, "the number of samples that a benchmark takes of each side")
	benchCalm   = flag.Duration("calm", 15*time.Second, "the longest that a benchmark waits for idle processors before a sample")
)

// eachRound counts the rounds that were asked for.
func eachRound(b *testing.B) int {
	if *benchRounds < 1 {
		b.Fatalf("-rounds is %d; a median needs 1 or more", *benchRounds)
	}
	return *benchRounds
}

type samples []time.Duration

func (s *samples) time(work func()) {
	began := time.Now()
	work()
	*s = append(*s, time.Since(began))
}

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) over(base samples) float64 { return s.median().Seconds() / base.median().Seconds() }

func (s samples) String() string {
	return fmt.Sprintf("%.3fs (%.3f to %.3f, n=%d)", s.median().Seconds(), slices.Min(s).Seconds(), slices.Max(s).Seconds(), len(s))
}

var missed = map[*testing.B]bool{}

// failLast delays the failure for a missed target until the clean-ups that are registered later have run. They
// print their logs after a failure, which would bury the figures.
func failLast(b *testing.B) {
	if _, known := missed[b]; known {
		return
	}
	missed[b] = false
	b.Cleanup(func() {
		if missed[b] {
			b.Error("a target was missed")
		}
	})
}

// judge prints a figure with its target, and fails the benchmark unless that is met.
func judge(b *testing.B, figure, target string, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
		failLast(b)
		missed[b] = true
	}
	fmt.Printf("%s; target %s: %s\n", figure, target, verdict)
}

// compare judges a ratio that may be at most target.
func compare(b *testing.B, what string, measured samples, with string, base samples, target float64) {
	ratio := measured.over(base)
	judge(b, fmt.Sprintf("%s: %s = %.3f x %s %s", what, measured, ratio, with, base), fmt.Sprint("at most ", target), ratio <= target)
}

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

// awaitQuietMachine waits for background work to end, so that it slows down no sample.
func awaitQuietMachine(b *testing.B) {
	if *benchCalm == 0 {
		return
	}
	// Flush now, or one sample's binaries would be written to the disk during the next.
	syscall.Sync()
	if runtime.GOOS != "linux" {
		// There is no /proc to ask.
		<-time.After(min(*benchCalm, 4*time.Second))
		return
	}
	// An idle cluster takes less than half a core, and any work that is left takes a whole one.
	const look = 400 * time.Millisecond
	deadline := time.Now().Add(*benchCalm)
	for quiet := 0; quiet < 2; {
		if time.Now().After(deadline) {
			fmt.Printf("the machine is still busy after %v, which disturbs the next sample\n", *benchCalm)
			return
		}
		before := busyTime(b)
		<-time.After(look)
		quiet++
		if busyTime(b)-before >= look/2 {
			quiet = 0
		}
	}
}

// busyTime is how long all processors together have worked since the machine started.
func busyTime(b *testing.B) time.Duration {
	stat, err := os.ReadFile("/proc/stat")
	must(b, err)
	const user, nice, system, irq, softirq = 1, 2, 3, 6, 7
	return time.Duration(sumOfFields(b, string(stat), user, nice, system, irq, softirq)) * tick
}

func sumOfFields(b *testing.B, text string, indexes ...int) (sum int) {
	fields := strings.Fields(text)
	for _, i := range indexes {
		n, err := strconv.Atoi(fields[i])
		must(b, err)
		sum += n
	}
	return sum
}
