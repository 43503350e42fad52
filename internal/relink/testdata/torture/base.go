//go:build !edited

// The base uses little of its dependencies, so the stock linker drops much that the edited program needs.
package main

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"runtime"

	"torture/dep"
	"torture/gone"
	"torture/hook"
	"torture/lib"
	renamed "torture/renamed"
	"torture/user"
)

var thing dep.User = &dep.Thing{}

type shrinks struct{ A, B, C *int }

func (shrinks) Used() int { return 1 }

func main() {
	dep.Alloc()
	dep.Big[0] = 1
	fmt.Println(dep.NewBoth(1).Used(), dep.NewAny(1), dep.IntBox(), dep.SliceOf(1), dep.Version, dep.Changed, dep.Added, dep.Removed)
	fmt.Println(&lib.Spec{}, []lib.Spec{}, [3]lib.Spec{}, [2][3]lib.Spec{}, struct{ S lib.Spec }{}, func(lib.Spec) {} == nil, map[lib.Key]int{}, []dep.Plain{}, []renamed.T{})
	fmt.Println(reflect.TypeOf(new([][3]string)), reflect.PointerTo(reflect.TypeOf(dep.Strings())), thing.Used(), dep.AsUser(thing))
	fmt.Println(dep.Use(shrinks{}), dep.Use(lib.Key{}), [2]lib.Swapped{}, dep.Largest(1, 2), gone.Largest(), gone.Pairs(), dep.Pairs())
	fmt.Println(user.Report(), hook.Call(), sha256.Sum256(nil), runtime.MemProfileRate, dep.Empty == new(struct{}), dep.Missing(), dep.NewSet())
}

var shared = " old variable"

func hooked() string { return "old function" }
