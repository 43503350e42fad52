// Package late is new in the edited program, and is initialised between packages of the base.
package late

import "torture/dep"

func init() { dep.Order = append(dep.Order, "late") }
