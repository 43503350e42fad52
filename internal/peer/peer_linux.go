package peer

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Suspended reports whether a process has been stopped by a signal or a debugger.
func Suspended(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return bytes.Contains(status, []byte("\nState:\tT")) || bytes.Contains(status, []byte("\nState:\tt"))
}

func socketPID(fd int) (int, error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(credentials.Pid), nil
}

func socketOwner(from, to netip.AddrPort) (uid int, found bool, err error) {
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return 0, false, err
	}
	if uid, found := ownerInProcTable(string(table), from, to); found {
		return uid, true, nil
	}
	// This table is missing where IPv6 is turned off.
	table, _ = os.ReadFile("/proc/net/tcp6")
	uid, found = ownerInProcTable(string(table), from, to)
	return uid, found, nil
}
