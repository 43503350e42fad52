//go:build !edited

package lib

import "torture/dep"

type Spec struct{ Size int }

func (s *Spec) String() string { return "old" }

type Key struct{ A int }

func (Key) Used() int { return 1 }

type Swapped struct {
	A *[64]int
	B uintptr
	C *int
}

func init() { dep.Order = append(dep.Order, "old lib") }
