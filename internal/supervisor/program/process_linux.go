package main

import "syscall"

// processAttributes gives the operator a group of its own, and ends it if the supervisor is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
