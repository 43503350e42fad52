//go:build !linux

package main

import "syscall"

// processAttributes gives the operator a group of its own.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
