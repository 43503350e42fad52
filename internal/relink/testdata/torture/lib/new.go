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

func init() { dep.Order = append(dep.Order, "new lib") }
