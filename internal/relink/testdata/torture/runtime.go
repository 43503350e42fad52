//go:build edited

//go:debug panicnil=1
package main

import (
	"bytes"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"runtime/trace"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"torture/dep"
)

type node struct {
	pad  [3]int
	next *node
	text string
}

var (
	global *node
	table  [5000]struct {
		n int
		p *node
	}
	mixed = struct {
		a int
		p *node
		b [5]any
		m map[int]*node
	}{a: 1}
	static  = &node{text: "static"}
	large   [64 << 20]byte
	counter = new(int)
)

func chain(n int) (c *node) {
	for i := range n {
		c = &node{next: c, text: fmt.Sprint("n", i)}
	}
	return c
}

func sum(c *node) (n int) {
	for ; c != nil; c = c.next {
		if c.text[0] != 'n' {
			panic("freed while in use")
		}
		n += len(c.text)
	}
	return n
}

//go:noinline
func deep(n int, up *node) (total int) {
	local := node{next: up, text: "n"} // This stack object points to the heap, and up the stack.
	keep := chain(2)
	switch {
	case n == 0:
		runtime.GC()
		return sum(&local)
	case n%100 == 0:
		func() { total = deep(n-1, &local) }()
	default:
		total = deep(n-1, &local)
	}
	return total + sum(keep)
}

func inner(p *node) string  { return p.text }
func middle(p *node) string { return inner(p) + "." }

func caught(name string, f func()) {
	defer func() { show(name, recover(), string(debug.Stack())) }()
	dep.Call(f)
}

func deferInLoop() (n int) {
	for i := range 3 {
		defer func() { recover(); n += i }()
	}
	panic("x")
}

//go:noinline
func parked(c chan int) { <-c }

func tracebacks() {
	caught("nil, inlined", func() { middle(nil) })
	caught("bounds", func() { _ = dep.Order[len(dep.Order)+9] })
	caught("assertion", func() { _ = dep.NewAny(1).(fmt.Stringer) })
	show("defer in a loop", deferInLoop())
	pc, file, line, _ := runtime.Caller(0)
	show("caller", runtime.FuncForPC(pc).Name(), file, line, runtime.FuncForPC(reflect.ValueOf(inner).Pointer()).Name())
	go parked(make(chan int))
	for all := make([]byte, 1<<16); ; runtime.Gosched() {
		for g := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
			if strings.Contains(g, "[chan receive]:\nmain.parked") {
				show("goroutine", g)
				return
			}
		}
	}
}

var stop atomic.Bool

// spin makes no calls, so only a signal can stop it for the collector.
//
//go:noinline
func spin() {
	for !stop.Load() {
	}
}

func collector() {
	var cpu, traced, heap bytes.Buffer
	runtime.MemProfileRate = 4096
	pprof.StartCPUProfile(&cpu)
	trace.Start(&traced)
	global, mixed.p, mixed.b[4], mixed.m, static.next = chain(1000), chain(100), chain(10), map[int]*node{1: chain(5)}, chain(7)
	for i := range table {
		table[i].p = chain(1)
	}
	pointers := []weak.Pointer[node]{weak.Make(table[len(table)-1].p), weak.Make(global), weak.Make(mixed.p), weak.Make(static.next)}
	go spin()
	runtime.Gosched()
	runtime.GC()
	stop.Store(true)
	var group sync.WaitGroup
	results := make([]int, 3)
	for i := range results {
		group.Go(func() { results[i] = deep(1000, nil) })
	}
	group.Wait()
	swap := reflect.MakeFunc(reflect.TypeFor[func(*node) *node](), func(in []reflect.Value) []reflect.Value { runtime.GC(); return in })
	show("MakeFunc", sum(swap.Interface().(func(*node) *node)(chain(10))))
	trace.Stop()
	pprof.StopCPUProfile()
	for _, p := range pointers {
		show("kept by a variable", p.Value() != nil)
	}
	total := 0
	for i := range table {
		total += sum(table[i].p)
	}
	show("collector and stack growth", results, sum(global), sum(mixed.p), sum(mixed.b[4].(*node)), sum(mixed.m[1]), sum(static.next), total)
	pprof.Lookup("allocs").WriteTo(&heap, 1)
	show("profiles", cpu.Len() > 0, bytes.Contains(traced.Bytes(), []byte("main.deep")), strings.Contains(heap.String(), "main.chain"))
	large[len(large)-1]++
	show("large variable", large[0], large[len(large)-1])
	runtime.SetFinalizer(static, func(*node) {})
	runtime.SetFinalizer(counter, func(*int) {})
	runtime.SetFinalizer(&large, func(*[64 << 20]byte) {})
}
