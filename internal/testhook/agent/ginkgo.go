package agent

import (
	"flag"
	"fmt"
	"io"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// Ginkgo's API can neither choose between specs with the same text and line, nor name a spec's Ordered container,
// nor tell of a failure before the failing node has returned. So this file reads Ginkgo's internal state by
// reflection. It uses only fields that every release of v2 has, unless it says otherwise. If one is missing, the
// agent panics before any spec runs, and devloop can run the suite as one Go test instead. It must do so for the
// first releases of v2 too, whose dry run does not call ReportBeforeEach.

//go:linkname globalSuite github.com/onsi/ginkgo/v2/internal/global.Suite
var globalSuite unsafe.Pointer

//go:linkname globalFailer github.com/onsi/ginkgo/v2/internal/global.Failer
var globalFailer unsafe.Pointer

// Go keeps these two functions for such use; see go.dev/issue/67401.
//
//go:linkname typesByString reflect.typesByString
func typesByString(name string) []unsafe.Pointer

//go:linkname toType reflect.toType
func toType(t unsafe.Pointer) reflect.Type

// unchosen ends the file name of each spec that devloop has not chosen, so that a filter can skip it.
const unchosen = "#unchosen"

// Ginkgo follows a Ginkgo suite. The file glue.go sets the exported fields, and calls the exported methods.
type Ginkgo struct {
	// Writer is GinkgoWriter, and Skip and Fail are Ginkgo's functions.
	Writer     interface{ TeeTo(io.Writer) }
	Skip, Fail func(message string, callerSkip ...int)
	// AddBegin declares a ReportBeforeEach node that calls Begin.
	AddBegin func()
	// NewReporter returns the reporter that replaces Ginkgo's own, and writes steps to out as they happen.
	NewReporter func(out io.Writer) interface{}
	// Flags holds Ginkgo's flags.
	Flags *flag.FlagSet

	suite, failer reflect.Value
	install       sync.Once
	// runner.mu guards the rest, which is about the current spec. skip is devloop's reason to skip it.
	skip     string
	skipped  bool
	recorded *Failure
}

// field returns a struct's field in a form that can be read and set, even if it is not exported.
func field(v reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		v = reflect.Indirect(v).FieldByName(name)
		if !v.IsValid() {
			panic("devloop does not know this version of Ginkgo, which has no field " + name)
		}
		v = reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
	}
	return v
}

// wrap replaces the function in v, if there is one, by one that calls around, which decides when the original runs.
func wrap(v reflect.Value, around func(original func())) {
	if v.Kind() != reflect.Func || v.IsNil() {
		return
	}
	original := reflect.ValueOf(v.Interface())
	v.Set(reflect.MakeFunc(v.Type(), func(args []reflect.Value) (results []reflect.Value) {
		around(func() { results = original.Call(args) })
		return results
	}))
}

// Building is the body of an empty top-level container. It arranges for prepare to run after the last such
// container, when the tree of specs is complete and the arguments of RunSpecs have taken effect.
func (g *Ginkgo) Building() {
	if runner.setup.Suite == "" || strings.Contains(string(debug.Stack()), "ginkgo/v2.PreviewSpecs(") {
		return
	}
	for _, t := range typesByString("*internal.Suite") {
		if suite := toType(t).Elem(); strings.HasSuffix(suite.PkgPath(), "onsi/ginkgo/v2/internal") {
			g.suite = reflect.NewAt(suite, globalSuite)
		}
	}
	g.failer = reflect.NewAt(field(g.suite, "failer").Type().Elem(), globalFailer)
	containers := field(g.suite, "topLevelContainers")
	last := containers.Index(containers.Len() - 1)
	if field(last, "ID").Uint() == field(g.suite, "tree", "Node", "ID").Uint() {
		g.prepare()
		return
	}
	wrap(field(last, "Body"), func(original func()) {
		original()
		g.prepare()
	})
}

// prepare lets devloop choose the specs, and adds the agent's hooks.
func (g *Ginkgo) prepare() {
	// Ginkgo adds new nodes to this field, and resets it when the current container's body returns.
	root := field(g.suite, "tree")
	root.Set(field(root, "Parent"))
	var tree Tree
	var specs []reflect.Value
	var walk func(parent reflect.Value, text string, ordered int)
	walk = func(parent reflect.Value, text string, ordered int) {
		for i, children := 0, field(parent, "Children"); i < children.Len(); i++ {
			node := field(children.Index(i), "Node")
			full, group := strings.TrimSpace(text+" "+field(node, "Text").String()), ordered
			if group == 0 && field(node, "MarkedOrdered").Bool() {
				group = len(specs) + 1
			}
			if fmt.Sprint(field(node, "NodeType")) == "It" {
				file, line := location(field(node, "CodeLocation"))
				specs, tree.Specs = append(specs, node), append(tree.Specs, Leaf{Text: full, File: file, Line: line, Ordered: group})
			} else if runner.setup.DryRun {
				wrap(field(node, "ReportEachBody"), func(func()) {}) // A dry run would run it.
			}
			walk(children.Index(i), full, group)
		}
	}
	walk(root, "", 0)
	g.AddBegin()
	for i, nodes := 0, field(g.suite, "suiteNodes"); i < nodes.Len(); i++ {
		for j, node := 0, nodes.Index(i); j < node.NumField(); j++ {
			wrap(field(node, node.Type().Field(j).Name), func(original func()) {
				g.replaceReporter()
				if !runner.setup.DryRun {
					original()
				}
			})
		}
	}

	// The flags still point to the configuration, which Ginkgo reads once the tree is complete.
	tree.Timeout, _ = time.ParseDuration(g.Flags.Lookup("ginkgo.timeout").Value.String())
	_ = g.Flags.Set("ginkgo.timeout", "0")
	if runner.setup.DryRun {
		_ = g.Flags.Set("ginkgo.dry-run", "true")
	}
	g.choose(specs, runner.call(Message{Tree: &tree}).IDs)
	// With -ginkgo.v the writer would also print its text. Mode 1 only buffers it.
	field(reflect.ValueOf(g.Writer), "mode").SetUint(1)
	g.Writer.TeeTo(runner)
	runner.enter("", g.look)
}

// choose skips the specs that have no ID. It puts each ID in a field that Ginkgo leaves empty and copies to the
// spec's reports. Ginkgo combines its filter of files with the user's filters, and with programmatic focus.
func (g *Ginkgo) choose(specs []reflect.Value, ids []string) {
	all := true
	for i, spec := range specs {
		if i >= len(ids) || ids[i] == "" {
			file := field(spec, "CodeLocation", "FileName")
			file.SetString(file.String() + unchosen)
			all = false
			continue
		}
		field(spec, "CodeLocation", "FullStackTrace").SetString(ids[i])
		wrap(field(spec, "Body"), func(original func()) {
			runner.mu.Lock()
			reason := g.skip
			runner.mu.Unlock()
			if reason != "" {
				g.Skip(reason)
			}
			original()
		})
	}
	if !all {
		_ = g.Flags.Set("ginkgo.skip-file", unchosen+"$")
	}
}

// replaceReporter must wait for the first node that runs, because Ginkgo sets its own reporter after prepare.
func (g *Ginkgo) replaceReporter() {
	g.install.Do(func() { field(g.suite, "reporter").Set(reflect.ValueOf(g.NewReporter(runner))) })
}

// Begin is called before each spec, even one that will not run.
func (g *Ginkgo) Begin(id string, runs bool) {
	g.replaceReporter()
	if !runs {
		return
	}
	g.forget()
	answer := runner.begin(id, g.look)
	runner.mu.Lock()
	g.skip = answer.Skip
	runner.mu.Unlock()
	if answer.Fail != "" {
		g.Fail(answer.Fail)
	}
}

// Stopped is called when a node has failed or skipped, before the next node runs, with a pointer to Ginkgo's Failure.
// Ginkgo calls it since v2.5.
func (g *Ginkgo) Stopped(state string, failure interface{}) {
	runner.mu.Lock()
	switch {
	case g.recorded != nil:
	case state == "skipped":
		g.skipped = true
	case state == "aborted" || state == "interrupted" || g.counts():
		g.recorded = describe(reflect.ValueOf(failure))
	}
	runner.mu.Unlock()
	runner.tellFailure(false)
}

// Ended is called with the report of a spec or of the suite's own node, and a pointer to Ginkgo's Failure in it.
func (g *Ginkgo) Ended(report Report, failure interface{}) {
	why := describe(reflect.ValueOf(failure))
	report.Message, report.File, report.Line = why.Message, why.File, why.Line
	if report.Failed() {
		why.Test = report.Test
		runner.call(Message{Failed: true, Failure: why})
	}
	// The failure of BeforeSuite lasts, so that devloop can keep what AfterSuite would remove.
	if report.Test != "" {
		g.forget()
		runner.enter("", g.look)
	}
	g.Send(report)
}

func (g *Ginkgo) forget() {
	runner.mu.Lock()
	defer runner.mu.Unlock()
	g.skipped, g.recorded = false, nil
}

// Send sends a report, and waits for devloop.
func (*Ginkgo) Send(report Report) { runner.call(Message{Report: &report}) }

// counts reports whether a failure now would fail the spec. It would not after a skip, or if FlakeAttempts allows
// another attempt, which needs this one's clean-up. Reports have MaxFlakeAttempts since v2.4.
func (g *Ginkgo) counts() bool {
	report := field(g.suite, "currentSpecReport")
	limit := report.FieldByName("MaxFlakeAttempts")
	return !g.skipped && (!limit.IsValid() || peek(field(report, "NumAttempts")) >= peek(limit))
}

// peek reads an int that Ginkgo writes without a lock, but only between nodes.
//
//go:norace
func peek(v reflect.Value) int { return *(*int)(unsafe.Pointer(v.UnsafeAddr())) }

func (g *Ginkgo) look(thorough bool) *Failure {
	if g.recorded != nil {
		failure := *g.recorded
		return &failure
	} else if !g.counts() {
		return nil
	}
	// The failer holds a node's failure while the node's deferred calls run.
	lock := field(g.failer, "lock").Interface().(*sync.Mutex)
	lock.Lock()
	state, failure := fmt.Sprint(field(g.failer, "state")), describe(field(g.failer, "failure"))
	lock.Unlock()
	if state != "passed" && state != "skipped" {
		return failure
	} else if state == "passed" && thorough {
		for _, stack := range stacks() {
			if strings.Contains(stack, "internal.(*Suite).runNode.func") && panics(stack) {
				return &Failure{Panicking: true}
			}
		}
	}
	return nil
}

// describe converts Ginkgo's Failure.
func describe(failure reflect.Value) *Failure {
	f := &Failure{Message: field(failure, "Message").String()}
	if value := field(failure, "ForwardedPanic").String(); value != "" {
		f.Message += ": " + value
	}
	if file, line := location(field(failure, "Location")); !strings.Contains(file, "/"+Folder+"/") {
		f.File, f.Line = file, line
	}
	return f
}

func location(v reflect.Value) (file string, line int) {
	return field(v, "FileName").String(), int(field(v, "LineNumber").Int())
}
