package loop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/testrun"
)

// pass lets that much of the bubble's time go by, which takes no real time.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// inWorld runs a test against a driver whose first round has ended.
func inWorld(t *testing.T, name string, test func(t *testing.T, w *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := startWorld(t)
			pass(3 * time.Second)
			test(t, w)
		})
	})
}

func (w *world) wantBuild(t *testing.T, build string, stale bool) {
	t.Helper()
	if status := w.publisher.current(); w.build() != build || status.Operator.Stale != stale || status.Round != nil {
		t.Fatalf("the build %q runs, with the status %+v; want %q, stale: %t", w.build(), status, build, stale)
	}
}

func (w *world) hold(t *testing.T, h testrun.Hold) (release func()) {
	t.Helper()
	release, err := w.queue.Hold(t.Context(), h)
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func TestDriver(t *testing.T) {
	inWorld(t, "a newer save supersedes the round under way", func(t *testing.T, w *world) {
		w.save("1")
		pass(time.Second / 2)
		w.save("2")
		pass(2 * time.Second)
		w.wantBuild(t, "2", false)
		if w.starts != 2 {
			t.Errorf("the operator was started %d times; the first save should never have run", w.starts)
		}
	})
	inWorld(t, "a request sees a save of which the watcher has not told yet", func(t *testing.T, w *world) {
		w.locked(func() { w.disk = "1" })
		if status, err := w.queue.ask(t.Context(), &request{}); err != nil || status.Operator.Build != "1" {
			t.Errorf("the answer is %+v, %v", status.Operator, err)
		}
	})
	inWorld(t, "so does a test run", func(t *testing.T, w *world) {
		w.locked(func() { w.disk = "1" })
		defer w.hold(t, testrun.Hold{Run: true})()
		w.wantBuild(t, "1", false)
	})
	inWorld(t, "a compile error leaves the last build running, and the next save recovers", func(t *testing.T, w *world) {
		w.save("broken")
		pass(time.Minute)
		w.wantBuild(t, "0", true)
		w.save("1")
		pass(2 * time.Second)
		w.wantBuild(t, "1", false)
	})
	inWorld(t, "a failure of the cluster is tried again", func(t *testing.T, w *world) {
		w.locked(func() { w.failures = 2 })
		w.save("1")
		pass(retryInterval)
		w.wantBuild(t, "0", true)
		pass(2 * retryInterval)
		w.wantBuild(t, "1", false)
	})
	inWorld(t, "a cluster that does not answer the check delays no save", func(t *testing.T, w *world) {
		w.locked(func() { w.clusterHangs = true })
		pass(2 * checkInterval)
		w.save("1")
		pass(2 * time.Second)
		w.wantBuild(t, "1", false)
	})
	inWorld(t, "a build that waits for the debugger does not start under a scenario", func(t *testing.T, w *world) {
		w.setDebugging(true)
		w.save("1")
		pass(time.Minute)
		release := w.hold(t, testrun.Hold{ByHand: true, Alone: true})
		if _, err := w.queue.ask(t.Context(), &request{restart: true}); err != nil {
			t.Fatal(err)
		}
		w.publisher.Lost()
		pass(time.Minute)
		w.wantBuild(t, "0", true)
		if stale := (&scenarios{scenarioOptions: scenarioOptions{publisher: w.publisher}}).State().Stale; stale != waitsForDebugger.Message {
			t.Errorf("the scenario is told that the build is stale for the reason %q", stale)
		}
		release()
		pass(2 * time.Second)
		w.wantBuild(t, "1", false)
	})
	inWorld(t, "an editor hears why a save does not run, and its restart takes one that waits", func(t *testing.T, w *world) {
		w.setDebugging(true)
		w.save("broken")
		pass(time.Minute)
		broken := w.publisher.current().Problem.Error()
		w.save("1")
		pass(time.Minute)
		w.wantBuild(t, "0", true)
		if err := w.queue.RestartForEditor(t.Context(), config.FirstOperator); err != nil {
			t.Fatal(err)
		}
		w.wantBuild(t, "1", false)
		if len(w.said) != 2 || w.said[0] != broken || w.said[1] != waitsForDebugger.Message {
			t.Errorf("the editor was told %q", w.said)
		}
	})
	inWorld(t, "scenarios wait for a crashed operator, but not for ever", func(t *testing.T, w *world) {
		crash := runner.Health{State: api.Crashed, Err: &runner.OperatorError{Reason: "it crashed"}}
		w.publisher.Health(config.FirstOperator, crash)
		if stale := (&scenarios{scenarioOptions: scenarioOptions{publisher: w.publisher}}).State().Stale; stale != "" {
			t.Errorf("the newest build counts as stale: %s", stale)
		}
		time.AfterFunc(time.Second, func() { w.setDebugging(false) })
		w.hold(t, testrun.Hold{})()

		w.publisher.Health(config.FirstOperator, crash)
		began := time.Now()
		for range 2 {
			if _, err := w.queue.Hold(t.Context(), testrun.Hold{}); err == nil || time.Since(began) != recoveryTimeout {
				t.Errorf("after %s the answer is %v; want a refusal after %s", time.Since(began), err, recoveryTimeout)
			}
		}
	})
}

func TestPatches(t *testing.T) {
	patching := func(name string, test func(t *testing.T, w *world)) {
		inWorld(t, name, func(t *testing.T, w *world) {
			pass(time.Minute)
			w.save("1")
			pass(2 * time.Second)
			if !w.patched() || !w.publisher.current().Operator.Patched {
				t.Fatal("the first save after a pause was not patched")
			}
			test(t, w)
		})
	}
	wantStock := func(t *testing.T, w *world, build string, starts int) {
		t.Helper()
		w.wantBuild(t, build, false)
		if s := w.publisher.current(); w.patched() || w.starts != starts || s.Problem != nil {
			t.Errorf("after %d starts the status is %+v; want the stock binary after %d", w.starts, s, starts)
		}
	}
	patching("the image follows once saves pause, and restarts nothing", func(t *testing.T, w *world) {
		for n := range 5 {
			pass(3 * time.Second)
			w.save(fmt.Sprint("burst ", n))
			pass(2 * time.Second)
		}
		if w.image != "0" || !w.publisher.current().Preparing {
			t.Errorf("between saves the nodes got the image %q", w.image)
		}
		pass(time.Minute)
		if w.image != "burst 4" || !w.patched() || w.starts != 7 || w.publisher.current().Preparing {
			t.Errorf("after a pause the image is %q, after %d starts, with the status %+v", w.image, w.starts, w.publisher.current())
		}
	})
	patching("a save pre-empts that work, which resumes even if the save is broken", func(t *testing.T, w *world) {
		pass(prepareDelay + time.Second/2)
		w.save("broken")
		pass(time.Second)
		s := w.publisher.current()
		w.locked(func() {
			if s.Problem == nil || w.image != "0" {
				t.Errorf("the image is %q, with the status %+v", w.image, s)
			}
		})
		pass(time.Minute)
		if w.image != "1" {
			t.Errorf("the image is %q", w.image)
		}
	})
	patching("a hold waits for the stock binary", func(t *testing.T, w *world) {
		defer w.hold(t, testrun.Hold{ByHand: true})()
		wantStock(t, w, "1", 3)
		if last := w.publisher.current().Last; !last.ByScenario() {
			t.Errorf("the round for %s would have the scenarios run again", last.Cause)
		}
	})
	patching("a save under `test --watch` starts the operator once", func(t *testing.T, w *world) {
		id, _ := w.users.join(false, false)
		w.save("2")
		pass(time.Minute)
		w.hold(t, testrun.Hold{Run: true})()
		wantStock(t, w, "2", 3)
		w.users.leave(id, false)
		w.save("3")
		pass(time.Minute)
		if !w.patched() {
			t.Error("a save after the test had left was not patched")
		}
	})
	patching("a patch that dies as it starts is replaced within its round", func(t *testing.T, w *world) {
		w.locked(func() { w.disk, w.badPatch = "2", "2" })
		if status, err := w.queue.ask(t.Context(), &request{}); err != nil || status.Operator.Patched || status.Last.Outcome != api.RoundSucceeded {
			t.Errorf("the answer is %+v, %v", status, err)
		}
		wantStock(t, w, "2", 4)
	})
	patching("one that dies later is replaced although the source is broken", func(t *testing.T, w *world) {
		w.save("broken")
		pass(time.Minute)
		w.killPatch()
		pass(2 * time.Second)
		w.wantBuild(t, "1", true)
		if w.patched() {
			t.Error("the patch still runs")
		}
	})
	patching("a new pod gets the stock binary", func(t *testing.T, w *world) {
		w.publisher.Lost()
		pass(2 * time.Second)
		wantStock(t, w, "1", 3)
	})
}

func TestNothingIsPreparedForAProjectThatHasGone(t *testing.T) {
	for root, want := range map[string]string{".": "1", "deleted": ""} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{t: t, publisher: newPublisher(api.Status{})}
			w.running = w.releaseOf("1")
			d := &driver{root: root, source: w, target: w, publisher: w.publisher}
			if err := d.prepare(t.Context(), state{wanted: wanted{release: w.running}}); err != nil || w.image != want {
				t.Errorf("for the folder %q the nodes got the image %q, with the error %v", root, w.image, err)
			}
		})
	}
}

// sequence plays random users and scenarios against a driver, and checks the loop's rules as it goes.
type sequence struct {
	t      *testing.T
	w      *world
	random *rand.Rand
	actors sync.WaitGroup

	// history lists every content that the file has had. It is guarded by the world's lock, as are the counts.
	history                 []string
	scenarios, aloneHolders int
}

func (s *sequence) save(content string) {
	s.w.locked(func() { s.history = append(s.history, content) })
	s.w.save(content)
}

// sinceNow returns a function that reports whether the file has had a content at any time since this call.
func (s *sequence) sinceNow() func(content string) bool {
	var from int
	s.w.locked(func() { from = len(s.history) - 1 })
	return func(content string) (had bool) {
		s.w.locked(func() { had = slices.Contains(s.history[from:], content) })
		return had
	}
}

// command asks as `up`, `reload` or `mode` would. Success must mean that the code on disk runs.
func (s *sequence) command(ctx context.Context, r api.Request) {
	wasOnDisk := s.sinceNow()
	s.actors.Go(func() {
		status, err := s.w.queue.ask(ctx, &request{Request: r})
		if ctx.Err() != nil {
			s.t.Errorf("the request %+v got no answer", r)
		} else if err == nil && status.Problem == nil && !status.Held && !wasOnDisk(status.Operator.Build) {
			s.t.Errorf("the request %+v succeeded with the older build %q", r, status.Operator.Build)
		}
	})
}

// scenario holds the operator for some seconds. One that is alone may restart it, and switch versions.
func (s *sequence) scenario(ctx context.Context, h testrun.Hold, seconds int, asks *request) {
	wasOnDisk := s.sinceNow()
	s.actors.Go(func() {
		release, err := s.w.queue.Hold(ctx, h)
		if ctx.Err() != nil {
			s.t.Errorf("the hold %+v got no answer", h)
		}
		if err != nil {
			return
		}
		defer release()
		defer s.enter(h)()
		build := s.w.build()
		if s.w.patched() {
			s.t.Errorf("the hold %+v was granted on a patched binary", h)
		}
		if (h.Run || h.ByHand) && !wasOnDisk(build) && s.w.publisher.current().Problem == nil {
			s.t.Errorf("the hold %+v was granted on the older build %q", h, build)
		}
		if h.Alone && asks != nil {
			_, _ = s.w.queue.ask(ctx, asks)
		}
		for range seconds {
			<-time.After(time.Second)
			if s.w.patched() {
				s.t.Errorf("a patched binary runs during the hold %+v", h)
			}
			// Beside a run, its scenarios may switch versions.
			if now := s.w.build(); now != build && (now != "old" || !h.Run && (asks == nil || asks.version == nil)) && build != "old" {
				s.t.Errorf("the build changed from %q to %q during the hold %+v", build, now, h)
			}
		}
	})
}

// enter checks what a scenario finds when its hold is granted, and returns what ends its part.
func (s *sequence) enter(h testrun.Hold) (leave func()) {
	if h.Run {
		return func() {}
	}
	count := func(n int) {
		s.scenarios += n
		if h.Alone {
			s.aloneHolders += n
		}
	}
	s.w.locked(func() {
		count(1)
		if s.aloneHolders > 0 && s.scenarios > 1 {
			s.t.Errorf("%d scenarios run beside one that must be alone", s.scenarios-1)
		}
		if r := s.w.running; r.Operators[0].Binary.Sum == "old" || (len(r.Profile.Args) > 0) != (h.Profile != "") {
			s.t.Errorf("the hold %+v was granted on the build %q with the profile %v", h, r.Operators[0].Binary.Sum, r.Profile.Args)
		}
	})
	return func() { s.w.locked(func() { count(-1) }) }
}

func (s *sequence) act(ctx context.Context, n int) {
	r := s.random
	switch r.IntN(15) {
	case 0, 1:
		s.save(fmt.Sprint(n))
	case 2:
		s.save([]string{"broken", "0"}[r.IntN(2)])
	case 3:
		s.command(ctx, api.Request{Force: r.IntN(2) == 0})
	case 4:
		s.command(ctx, api.Request{Mode: []config.Mode{config.ModePod, config.ModeHost}[r.IntN(2)]})
	case 5:
		s.scenario(ctx, testrun.Hold{Run: true}, r.IntN(6), nil)
	case 6, 7:
		s.scenario(ctx, testrun.Hold{ByHand: r.IntN(2) == 0, Profile: []string{"", "", "fast"}[r.IntN(3)]}, r.IntN(4), nil)
	case 8:
		s.scenario(ctx, testrun.Hold{Alone: true}, r.IntN(4), []*request{nil, {restart: true}, {version: new("old")}}[r.IntN(3)])
	case 9:
		s.w.publisher.Lost()
	case 10:
		s.w.setDebugging(r.IntN(2) == 0)
	case 11:
		s.w.locked(func() { s.w.failures = r.IntN(2) })
	case 12:
		s.w.killPatch()
	case 13:
		s.w.locked(func() { s.w.badPatch = fmt.Sprint(n) })
		s.save(fmt.Sprint(n))
	case 14:
		pass(prepareDelay + time.Duration(r.IntN(5))*time.Second)
	}
}

func TestRulesHoldInRandomSequences(t *testing.T) {
	for seed := range uint64(300) {
		inWorld(t, fmt.Sprint("seed ", seed), func(t *testing.T, w *world) {
			s := &sequence{t: t, w: w, random: rand.New(rand.NewPCG(seed, 0)), history: []string{"0"}}
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			for n := 1; n <= 40; n++ {
				s.act(ctx, n)
				// The odd millisecond keeps an action from coinciding with the end of a step.
				pass(time.Duration(s.random.IntN(6))*400*time.Millisecond + time.Millisecond)
			}
			s.actors.Wait()
			s.save("last")
			w.setDebugging(false)
			pass(time.Minute)
			w.wantBuild(t, "last", false)
			if w.image != "last" || w.patchDied || w.publisher.current().Preparing {
				t.Errorf("the nodes have the image %q, and a patch that died runs: %t", w.image, w.patchDied)
			}
			if requests, holds := w.queue.pending(); len(requests)+len(holds) > 0 || len(w.running.Profile.Args) > 0 {
				t.Errorf("%d requests and %d holds are left, with the profile %v", len(requests), len(holds), w.running.Profile.Args)
			}
		})
	}
}
