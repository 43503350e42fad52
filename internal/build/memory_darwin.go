package build

import "golang.org/x/sys/unix"

// totalMemory returns the bytes of memory in the machine, or 0 where unknown.
func totalMemory() uint64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	return total
}
