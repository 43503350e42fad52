package testrun

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/logline"
	"github.com/devloop-k8s/devloop/internal/sleep"
)

// crashDelay is how long to wait for a crash that a test's last write may cause.
const crashDelay = 250 * time.Millisecond

// Crash is an exit of the operator that devloop did not cause, a panic that the operator recovered, or a data race.
type Crash struct {
	// Time is when the loop noticed the crash.
	Time   time.Time
	Reason string
	// Output is the stack, or the operator's last lines.
	Output []string
	// Race is set if Output is a report of the race detector.
	Race bool
}

// panicLine returns the line that starts the crash's stack, if it has one.
func (c Crash) panicLine() string {
	if i := slices.IndexFunc(c.Output, logline.StartsCrash); i >= 0 {
		return c.Output[i]
	}
	return ""
}

// kind is the same for crashes that have one cause. Each process reports a race anew, with other addresses and goroutines.
func (c Crash) kind() string {
	kind := c.Reason + c.panicLine()
	for _, line := range c.Output {
		if c.Race && strings.HasPrefix(line, "      ") {
			kind += line
		}
	}
	return kind
}

// failpointPanic matches the panic of a failpoint's `panic` term, and captures the failpoint's name.
var failpointPanic = regexp.MustCompile(`^panic: failpoint (\w+)`)

// crashMark returns a time after every crash so far. The loop notices some crashes only when it is
// asked, and those must not count against a run or a scenario that begins now.
func crashMark(ctx context.Context, loop Loop) time.Time {
	_, _ = loop.Crashes(ctx) // If this fails, crashesSince reports the error later.
	return time.Now()
}

// crashesSince returns the crashes that no test asked for. If the loop cannot tell, that counts as a crash.
func crashesSince(ctx context.Context, loop Loop, since time.Time) []Crash {
	crashes, err := loop.Crashes(ctx)
	crashes = unexpected(crashes, since, loop.State().Failpoints)
	if err != nil {
		crashes = append(crashes, Crash{Reason: fmt.Sprintf("cannot tell whether the operator crashed: %v; see `devloop status`", err)})
	}
	return crashes
}

// unexpected returns the crashes after since, without those that one of the failpoints caused.
func unexpected(crashes []Crash, since time.Time, failpoints map[string]string) []Crash {
	return slices.DeleteFunc(slices.Clone(crashes), func(c Crash) bool {
		match := failpointPanic.FindStringSubmatch(c.panicLine())
		return !c.Time.After(since) || match != nil && failpoints[match[1]] != ""
	})
}

// describeCrashes returns a text for each kind of crash, with the output of its first occurrence.
func describeCrashes(crashes []Crash) (texts []string) {
	counts := map[string]int{}
	for _, c := range crashes {
		counts[c.kind()]++
	}
	for _, c := range crashes {
		text := c.Reason
		switch n := counts[c.kind()]; {
		case n == 0:
			continue
		case n > 1:
			text += fmt.Sprintf(", %d times", n)
		}
		delete(counts, c.kind())
		texts = append(texts, strings.Join(append([]string{text}, c.Output...), "\n"))
	}
	return texts
}

// finalizerWait is how long a run's conclusion waits for the finalizers of its scenarios' objects.
const finalizerWait = 2 * time.Second

// finish stops the processes of a run's instrumented operator, once they have finalized the scenarios' objects.
func (s *Server) finish(ctx context.Context, _ *run, _ struct{}) (api.Counters, error) {
	finalizing, cancel := context.WithTimeout(ctx, finalizerWait)
	defer cancel()
	_ = s.cleaner.awaitFinalizers(finalizing)
	return s.Loop.Finish(ctx)
}

// conclude reports the operator's crashes during a run, including those outside any scenario, and the run's notices.
func (s *Server) conclude(ctx context.Context, r *run, _ struct{}) (api.Conclusion, error) {
	scenarios, lastEnd := s.registry.filter(func(sc *scenario) bool { return sc.run == r && !sc.progress.ended.IsZero() })
	inTrial := r.trials.used()
	if err := sleep.For(ctx, max(0, crashDelay-time.Since(lastEnd))); err != nil {
		return api.Conclusion{}, err
	}
	// A crash in a finalizer counts too. A trial does not wait for that: the next trial's conclusion finds the crash.
	if !inTrial {
		finalizing, cancel := context.WithTimeout(ctx, finalizerWait)
		_ = s.cleaner.awaitFinalizers(finalizing)
		cancel()
	}

	crashes := crashesSince(ctx, s.Loop, r.crashMark)
	if r.detectsRaces {
		// A race at the operator's start came before the run had its hold.
		all, _ := s.Loop.Crashes(ctx)
		crashes = append(slices.DeleteFunc(all, func(c Crash) bool { return !c.Race || c.Time.After(r.crashMark) }), crashes...)
	}
	problems := describeCrashes(crashes)
	if len(crashes) > 0 && len(scenarios) > 0 {
		if dir := crashEvidence(scenarios, problems); dir != "" {
			problems[len(problems)-1] += "\nevidence: " + dir
		}
	}
	// Do not report a crash twice.
	notes := slices.DeleteFunc(s.registry.notesOf(r), func(note string) bool {
		return slices.ContainsFunc(crashes, func(c Crash) bool { return strings.Contains(note, c.Reason) })
	})
	return api.Conclusion{Problems: problems, Notes: notes}, nil
}

// crashEvidence returns the evidence folder of the first scenario that saw a crash. If none did, it saves
// what is left of the scenario that ended last.
func crashEvidence(scenarios []*scenario, crashes []string) string {
	for _, sc := range scenarios {
		if record, _, crashed := sc.result(); crashed {
			return record.Evidence
		}
	}
	return scenarios[len(scenarios)-1].attachCrashes(crashes)
}

func (sc *scenario) result() (record api.Record, ending api.Ending, crashed bool) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	return sc.record, sc.ending, sc.crashed
}

// attachCrashes adds crashes that happened outside any scenario to this one's evidence, and returns its folder.
func (sc *scenario) attachCrashes(crashes []string) string {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	sc.crashed = true
	sc.record.Unmet = append(sc.record.Unmet, crashes...)
	output := ""
	if sc.record.Evidence == "" {
		output = "Outside this scenario, " + strings.Join(crashes, "\n") + "\n"
	}
	if err := sc.saveEvidence(output); err != nil {
		sc.server.notice(err.Error())
	}
	return sc.record.Evidence
}
