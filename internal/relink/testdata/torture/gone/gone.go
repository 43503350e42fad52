// Package gone is only in the base. It has copies of a type and a generic function that package dep needs too.
package gone

import "torture/dep"

func init() { dep.Order = append(dep.Order, "gone") }

//go:noinline
func Largest() int8 { return dep.Largest[int8](5, 6) }

//go:noinline
func Pairs() any { return [][2]int8{} }
