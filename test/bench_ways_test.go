package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/debug/debugtest"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// This file has the ways of BenchmarkSave that use devloop, and the plain builds that they are compared to.

// commonContenders serve several ways each, since setting one up takes longer than its samples. Each is made when a
// way first needs it.
type commonContenders struct {
	plain, swapping, large *contender
	// editLarge returns the next version of the large operator's controller.
	editLarge func(greeting string) string
}

func (c *commonContenders) needPlain(b *testing.B) *contender {
	if c.plain == nil {
		c.plain = newContender(b)
		c.plain.cacheNewImports()
		c.plain.goBuild()
	}
	return c.plain
}

func (c *commonContenders) needSwapping(b *testing.B, w *way) *contender {
	if c.swapping == nil {
		c.swapping = newContender(b)
		c.swapping.cacheNewImports()
		c.swapping.up("--reload", "swap")
	}
	w.loop = c.swapping
	return c.swapping
}

func (c *commonContenders) needLarge(b *testing.B) *contender {
	if c.large != nil {
		return c.large
	}
	e := newContender(b)
	before := e.ownLines()
	e.addAPIGroups(20, 10)
	// This also runs the generator, whose code counts as it does in the scaffold.
	e.up("--reload", "swap")
	after := e.ownLines()
	judge(b, fmt.Sprintf("the large operator has %d lines of Go, and the scaffold %d", after, before), "100 times as many", after >= 100*before)
	c.large = e
	c.editLarge = movingEdits(e.read(widgetController), func(source, greeting string) string { return replaceGreeting(source, "", greeting) })
	return e
}

func (c *commonContenders) byBuild(kind editKind) setUp {
	return func(b *testing.B, _ *way) func() time.Duration {
		e := c.needPlain(b)
		return func() time.Duration { return e.timeBuild(kind) }
	}
}

func (c *commonContenders) byMakeAndBuild(b *testing.B, _ *way) func() time.Duration {
	e := c.needPlain(b)
	return func() time.Duration {
		took := e.timeBuild(func(e *contender, greeting string) {
			addField(e, greeting)
			e.sh("make", "manifests", "generate")
		})
		contains(b, e.read("config/crd/bases/"+e.group()+"_widgets.yaml"), e.latestField())
		return took
	}
}

func (c *commonContenders) byLargeBuild(b *testing.B, _ *way) func() time.Duration {
	return c.needLarge(b).overlaidBuild("./cmd", widgetController, c.editLarge)
}

func (c *commonContenders) bySwap(kind editKind) setUp {
	return func(b *testing.B, w *way) func() time.Duration { return c.needSwapping(b, w).loopSampler(w, kind) }
}

func (c *commonContenders) byLargeSwap(b *testing.B, w *way) func() time.Duration {
	w.loop = c.needLarge(b)
	return w.loop.loopSampler(w, func(e *contender, greeting string) { e.write(widgetController, c.editLarge(greeting)) })
}

// byBurst leaves out the first save of a burst, which meets an idle machine. A sample is the mean of the others, since
// a median would hide one that met the loop's background work.
func (c *commonContenders) byBurst(b *testing.B, w *way) func() time.Duration {
	const saves, apart = 3, 3 * time.Second
	e := c.needSwapping(b, w)
	save := func() (saved, written time.Time) { return e.save(changeConstant, nil) }
	return func() time.Duration {
		var sum time.Duration
		last, _ := e.observe(new(reloads), save)
		for range saves {
			<-time.After(time.Until(last.Add(apart)))
			saved, written := e.observe(&w.reloads, save)
			last, sum = saved, sum+written.Sub(saved)
		}
		e.awaitIdle()
		return sum / saves
	}
}

// byNewField measures until the new code has run, and the API server takes the new field.
func (c *commonContenders) byNewField(b *testing.B, w *way) func() time.Duration {
	e := c.needSwapping(b, w)
	return func() time.Duration {
		saved, served := e.observe(&w.reloads, func() (saved, served time.Time) {
			saved, _ = e.save(addField, nil)
			e.awaitServed(e.latestField())
			return saved, time.Now()
		})
		e.awaitIdle()
		return served.Sub(saved)
	}
}

func (e *contender) latestField() string { return fieldOf(e.constant(widgetController, "greeting")) }

// awaitServed returns once the API server would store a field of the Widget's spec.
func (e *contender) awaitServed(field string) {
	patch := fmt.Appendf(nil, `{"spec": {%q: ["kept"]}}`, field)
	options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationIgnore}
	testenv.Eventually(e.b, "the field "+field, func() error {
		widget, err := e.widgets().Patch(e.b.Context(), "sample", types.MergePatchType, patch, options)
		if err != nil {
			return err
		} else if kept, _, _ := unstructured.NestedStringSlice(widget.Object, "spec", field); len(kept) == 0 {
			return fmt.Errorf("the spec is %v", widget.Object["spec"])
		}
		return nil
	})
}

// byFirstSave starts a new loop for each sample. `down` makes no stock link, so each `up` has code to build.
func byFirstSave(b *testing.B, w *way) func() time.Duration {
	e := newContender(b)
	e.up("--reload", "swap")
	return func() time.Duration {
		if len(w.took) > 0 {
			e.devloop("up", "--detach", "--reload", "swap")
			e.awaitIdle()
			awaitQuietMachine(b)
		}
		saved, written := e.observe(&w.reloads, func() (saved, written time.Time) { return e.save(changeConstant, nil) })
		e.devloop("down", "--keep-cluster")
		return written.Sub(saved)
	}
}

func byHost(b *testing.B, w *way) func() time.Duration {
	w.loop = newContender(b)
	w.loop.up("--mode", "host")
	return w.loop.loopSampler(w, changeConstant)
}

func byImage(b *testing.B, w *way) func() time.Duration {
	e := newContender(b)
	e.up("--reload", "image")
	return e.loopSampler(w, changeConstant)
}

func byDebugger(b *testing.B, w *way) func() time.Duration {
	e := newContender(b)
	e.up()
	awaitQuietMachine(b)
	w.toDebug.time(func() { e.devloop("mode", "debug") })
	e.awaitPrepared()
	return e.loopSampler(w, changeConstant)
}

// byBreakpoint measures until an editor, which stays attached for all samples, has the frame of a stop in the new code.
// flags are those of `devloop mode debug`.
func byBreakpoint(flags ...string) setUp {
	return func(b *testing.B, w *way) func() time.Duration {
		e := newContender(b)
		e.up()
		e.devloop(append([]string{"mode", "debug"}, flags...)...)
		e.awaitIdle()
		address := e.awaitStatus("the debugger", func(s api.Status) bool { return s.Debug.Address != "" }).Debug.Address
		// Only a build with a newer greeting than the Widget's gets to this line, and only once.
		editor, line := debugtest.DAP(b, address), e.lineOf(widgetController, "widget.Annotations = ")
		editor.Break(e.path(widgetController), line)
		editor.Continue()
		return func() time.Duration {
			saved, stopped := e.observe(&w.reloads, func() (saved, stopped time.Time) {
				// save returns only after the write that follows the stop, which shows that the stop was in the new code.
				saved, _ = e.save(changeConstant, func() {
					stop := editor.WaitStopped()
					stopped = time.Now()
					if stop.Line != line {
						b.Fatalf("stopped at %+v; want line %d", stop, line)
					}
					editor.Continue()
				})
				return saved, stopped
			})
			e.awaitIdle()
			return stopped.Sub(saved)
		}
	}
}

func (e *contender) loopSampler(w *way, kind editKind) func() time.Duration {
	return func() time.Duration {
		saved, written := e.saveInLoop(&w.reloads, kind)
		return written.Sub(saved)
	}
}

// saveInLoop is save where a loop delivers the edit. It returns once the loop has done all that follows.
func (e *contender) saveInLoop(all *reloads, kind editKind) (saved, written time.Time) {
	saved, written = e.observe(all, func() (saved, written time.Time) { return e.save(kind, nil) })
	e.awaitIdle()
	return saved, written
}

// awaitIdle returns once the old pod has gone, and the loop has ended its background work. That work begins only
// after a pause, so a quiet machine does not show that it is over.
func (e *contender) awaitIdle() {
	e.onlyPod()
	e.awaitPrepared()
}

// observe calls save, which returns when it edited the controller and when that had its effect. It then waits for the
// loop's round to end, and adds that to all.
func (e *contender) observe(all *reloads, save func() (saved, effect time.Time)) (saved, effect time.Time) {
	round := e.roundOf(func() { saved, effect = save() })
	if round.Outcome != api.RoundSucceeded {
		e.b.Fatalf("the round for %s %s", round.Cause, round.Outcome)
	} else if !slices.Contains(round.Files, widgetController) && !slices.Contains(round.Files, widgetTypes) {
		fmt.Printf("a round for %q disturbed this sample\n", round.Cause)
	}
	all.add(e.project, saved, round)
	return saved, effect
}

// overlaidBuild returns a function that times `go build` of the next version of a file. The go command reads that
// version from an overlay, so a loop in the same folder sees no save, and both sides have the same build cache.
func (p *project) overlaidBuild(main, file string, version func(marker string) string) (sample func() time.Duration) {
	const edited, overlay, binary = "../edited.go", "../overlay.json", "../built"
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{p.path(file): p.path(edited)}})
	must(p.t, err)
	p.write(overlay, string(replacements))
	sample = func() time.Duration {
		marker, began := nextGreeting(), time.Now()
		p.write(edited, version(marker))
		p.sh("go", "build", "-overlay", p.path(overlay), "-o", p.path(binary), main)
		took := time.Since(began)
		if !strings.Contains(p.read(binary), marker) {
			p.t.Fatalf("the binary of %s lacks the edit of %s", main, file)
		}
		return took
	}
	// The first build compiles whatever the loop has built with other flags.
	sample()
	return sample
}
