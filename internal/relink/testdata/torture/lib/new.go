//go:build edited

package lib

import "torture/dep"

type Spec struct {
	Name *string `json:"name"`
	Size int     `json:"size"`
	Tags map[string][]*Spec
}

func (s *Spec) String() string { return "new" }
func (s Spec) Used() int       { return s.Size }

type Key struct{ A int }

func (Key) Used() int { return 2 }

// Swapped has the same descriptor as before, but for the types of its fields.
type Swapped struct {
	A uintptr
	B *[64]int
	C *int
}

func init() { dep.Order = append(dep.Order, "new lib") }
