// Package hook does not change, and refers to package main without importing it.
package hook

import _ "unsafe"

//go:linkname hooked main.hooked
func hooked() string

//go:linkname shared main.shared
var shared string

//go:noinline
func Call() string { return hooked() + shared }
