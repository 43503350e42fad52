package debug

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

func allProcesses() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isZombie reports whether all of a process's threads have ended.
func isZombie(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || bytes.Contains(status, []byte("\nState:\tZ")) && bytes.Contains(status, []byte("\nThreads:\t1\n"))
}

// sameUser reports whether the other end of a loopback connection belongs to this user. Delve
// makes the same check, but behind the front it sees only the front.
func sameUser(conn net.Conn) bool {
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		if uid, ok := socketOwner(string(text), conn.RemoteAddr(), conn.LocalAddr()); ok {
			return uid == os.Getuid()
		}
	}
	return false
}

// socketOwner finds the user of the established socket from one address to another.
func socketOwner(table string, from, to net.Addr) (uid int, found bool) {
	const local, remote, state, owner, established = 1, 2, 3, 7, "01"
	fromHex, toHex := kernelAddress(from), kernelAddress(to)
	// A client with an IPv6 socket, as Java's are, has an IPv4-mapped address.
	mapped := fmt.Sprintf("%024X", binary.NativeEndian.Uint32([]byte{0, 0, 0xff, 0xff}))
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) > owner && f[state] == established &&
			strings.TrimPrefix(f[local], mapped) == fromHex && strings.TrimPrefix(f[remote], mapped) == toHex {
			uid, err := strconv.Atoi(f[owner])
			return uid, err == nil
		}
	}
	return 0, false
}

func kernelAddress(address net.Addr) string {
	tcp, ok := address.(*net.TCPAddr)
	if !ok || tcp.IP.To4() == nil {
		return ""
	}
	return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(tcp.IP.To4()), tcp.Port)
}
