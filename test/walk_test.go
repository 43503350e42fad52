package test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

var (
	walkSeed   = flag.Uint64("walk.seed", 1, "the seed of the walk's order")
	walkPasses = flag.Int("walk.passes", 1, "how often the walk takes each kind of step")
	walkLoad   = flag.Int("walk.load", 0, "how many busy processes run beside the walk")
)

// walker takes steps after each of which devloop has said that the operator is up to date.
type walker struct {
	answering
	random *rand.Rand
	// word is what the code on disk answers.
	word  string
	edits int
}

var walkSteps = map[string]func(*walker){
	"a save": func(w *walker) {
		before := w.status().Operator.Build
		w.save()
		w.awaitStatus("another build", func(s api.Status) bool { return upToDate(s) && s.Operator.Build != before })
	},
	"a save and a reload": func(w *walker) {
		w.save()
		w.devloop("reload")
	},
	"a save that is undone during its round": func(w *walker) {
		word, last := w.word, w.awaitStatus("an idle loop", upToDate).Last.Number
		w.save()
		w.awaitStatus("the round", func(s api.Status) bool { return s.Round != nil || s.Last.Number > last })
		w.word = word
		w.say(word)
		w.devloop("up", "--detach")
	},
	"a save and another mode": func(w *walker) {
		w.save()
		w.devloop("mode", []string{"pod", "host", "debug"}[w.random.IntN(3)])
	},
	"debug, a save, a reload, pod": func(w *walker) {
		w.devloop("mode", "debug")
		w.save()
		w.devloop("reload")
		w.wantAnswer(w.word)
		w.devloop("mode", "pod")
	},
	"pod, host, a save, pod": func(w *walker) {
		w.devloop("mode", "pod")
		w.devloop("mode", "host")
		w.save()
		w.devloop("mode", "pod")
	},
	"a save, a repair and a restart during a hold": func(w *walker) {
		held, scenario := w.word, w.holdAlone()
		w.save()
		last := w.awaitStatus("the save to be seen", func(s api.Status) bool { return s.Operator.Stale && s.Round == nil }).Last.Number
		must(w.t, os.Remove(w.path(".devloop/kubeconfig")))
		w.awaitStatus("the repair", func(s api.Status) bool { return s.Round == nil && s.Last.Number > last })
		w.wantAnswer(held)
		scenario.ask(api.PathRestart, "{}")
		w.wantAnswer(held)
		scenario.end()
		w.devloop("up", "--detach")
	},
	"a patch, a reload and a hold": func(w *walker) {
		patched := w.patch()
		w.devloop("reload")
		if now := w.status().Operator; now != patched {
			w.t.Fatalf("with nothing changed, the operator %+v became %+v", patched, now)
		}
		w.wantAnswer(w.word)
		scenario := w.holdAlone()
		stock := w.status().Operator
		scenario.end()
		w.devloop("reload")
		if now := w.status().Operator; stock.Patched || now != stock {
			w.t.Fatalf("the scenario got the operator %+v, which then became %+v", stock, now)
		}
	},
	"a patch that crashes": func(w *walker) {
		w.patch()
		// The process may end before it has answered.
		round := w.roundOf(func() { _, _ = w.get("/crash") })
		if round.Outcome != api.RoundSucceeded || round.Operator.Patched {
			w.t.Fatalf("the round for %s %s, with the operator %+v", round.Cause, round.Outcome, round.Operator)
		}
	},
	"a deleted pod and a save": func(w *walker) {
		w.patch()
		must(w.t, w.kube().CoreV1().Pods("default").Delete(w.t.Context(), w.pod().Name, metav1.DeleteOptions{}))
		w.save()
		w.devloop("reload")
	},
	"a second replica and a save": func(w *walker) {
		scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: "answering"}, Spec: autoscalingv1.ScaleSpec{Replicas: 2}}
		w.roundOf(func() {
			_, err := w.kube().AppsV1().Deployments("default").UpdateScale(w.t.Context(), "answering", scale, metav1.UpdateOptions{})
			must(w.t, err)
		})
		w.save()
		w.devloop("up", "--detach")
	},
}

func upToDate(s api.Status) bool {
	return s.Round == nil && s.Problem == nil && !s.Operator.Stale && s.Operator.State == api.Running
}

func (w *walker) save() {
	w.edits++
	w.word = fmt.Sprint("edit-", w.edits)
	w.say(w.word)
}

// patch makes a save that is patched, and returns the operator that runs it.
func (w *walker) patch() api.Operator {
	s := w.status()
	if s.Mode == config.ModeDebug || s.Mode == config.ModeHost && runtime.GOOS != "linux" {
		w.devloop("mode", "pod")
	}
	// A save is patched unless the loop has yet to index a base, which it does once saves pause.
	for range 3 {
		if round := w.roundOf(w.save); round.Operator.Patched {
			return *round.Operator
		}
		s = w.awaitPrepared()
	}
	w.t.Fatalf("no save was patched; the status is %+v", s)
	return api.Operator{}
}

// TestCodeThatRunsOnKind checks which build answers, and that the pod's probes, limits and grace period apply to
// it.
func TestCodeThatRunsOnKind(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	a := newAnswering(t)
	a.write(config.FileName, a.read(config.FileName)+"scenarios: [{name: allocates, command: [sh, -c, 'touch began; until [ -e end ]; do sleep 0.1; done']}]\n")
	a.devloop("up", "--detach", "--cluster", "kind")

	t.Run("a wrong liveness path fails the reload", func(t *testing.T) {
		a := a.in(t)
		undo := a.edit("deploy/operator.yaml", "/healthz", "/health")
		defer a.devloop("reload")
		defer undo()
		contains(t, a.fails(1, "reload"), "liveness probe", "/health answers 404")
	})

	t.Run("a restart gives the pod's grace period", func(t *testing.T) { wantCleanShutdown(a.in(t)) })

	t.Run("an operator that exceeds its memory limit fails the run", func(t *testing.T) {
		a := a.in(t)
		run := a.background("test")
		testenv.Eventually(t, "the scenario", func() error {
			_, err := os.Stat(a.path("began"))
			return err
		})
		if _, err := a.get("/allocate"); err == nil {
			t.Error("the operator took 512 MiB under a limit of 64 MiB")
		}
		a.write("end", "")
		contains(t, run.ends(1), "killed")
		a.devloop("reload")
	})

	t.Run("walk", func(t *testing.T) {
		for range *walkLoad {
			busy := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
			must(t, busy.Start())
			t.Cleanup(func() { _ = busy.Wait() })
		}
		w := &walker{answering: a.in(t), random: rand.New(rand.NewPCG(*walkSeed, 0)), word: "first"}
		names := slices.Repeat(slices.Sorted(maps.Keys(walkSteps)), *walkPasses)
		w.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for i, name := range names {
			t.Logf("step %d of seed %d, in %s mode: %s", i+1, *walkSeed, w.status().Mode, name)
			walkSteps[name](w)
			w.wantAnswer(w.word)
		}
	})
}

// wantCleanShutdown checks that a scenario's restart waits for an operator that needs a second to end.
func wantCleanShutdown(a answering) {
	a.t.Helper()
	scenario := a.holdAlone()
	defer scenario.end()
	scenario.ask(api.PathRestart, "{}")
	contains(a.t, a.devloop("logs"), "shut down cleanly")
}
