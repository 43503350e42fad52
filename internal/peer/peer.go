// Package peer finds which user or process is at the other end of a local connection.
package peer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
)

// CheckUser returns an error unless the other end of an IPv4 loopback connection belongs to this user.
func CheckUser(conn net.Conn) error {
	from, to := addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr())
	// The kernel's list can miss a socket if others are opened or closed while it is read.
	for range 3 {
		uid, found, err := socketOwner(from, to)
		switch {
		case err != nil:
			return fmt.Errorf("cannot tell which user it comes from: %w", err)
		case found && uid != os.Getuid():
			return fmt.Errorf("it comes from the user with ID %d, and only the user who runs devloop may connect", uid)
		case found:
			return nil
		}
	}
	return errors.New("cannot tell which user it comes from, since the client has closed it already or is not on this machine")
}

func addrPort(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	full := tcp.AddrPort()
	return netip.AddrPortFrom(full.Addr().Unmap(), full.Port())
}

// PID returns the process that listens at the other end of a Unix connection. That process need
// not have accepted the connection.
func PID(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { pid, err = socketPID(int(fd)) })
	return pid, errors.Join(controlErr, err)
}
