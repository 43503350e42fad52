package peer

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Suspended reports whether a process has been stopped by a signal or a debugger.
func Suspended(pid int) bool {
	const stopped = 4 // SSTOP in sys/proc.h
	process, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && process.Proc.P_stat == stopped
}

func socketPID(fd int) (int, error) {
	return unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
}

func socketOwner(from, to netip.AddrPort) (uid int, found bool, err error) {
	list, err := unix.SysctlRaw("net.inet.tcp.pcblist_n")
	if errors.Is(err, unix.ENOMEM) {
		// The list grew between the call that measured it and the call that read it.
		return 0, false, nil
	}
	uid, found = ownerInPCBList(list, from, to)
	return uid, found, err
}
