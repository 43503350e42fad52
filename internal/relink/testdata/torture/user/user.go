// Package user does not change, but refers to a changed package in every way.
package user

import (
	"fmt"

	"torture/body"
	"torture/dep"
)

func init() { dep.Order = append(dep.Order, "user") }

var (
	total            = &body.Total
	next             = body.Next
	counter dep.User = &body.Counter{N: 10}
	label   any      = body.Label{Text: "label "}
)

type wrapper struct{ *body.Counter }

//go:noinline
func Report() string {
	return fmt.Sprint(body.Next(), next(), *total, body.Total, counter.Used(), label, dep.AsUser(wrapper{&body.Counter{}}).Used())
}
