// Package early is new in the edited program, and is initialised before packages of the base.
package early

import "torture/dep"

func init() { dep.Order = append(dep.Order, "early") }
