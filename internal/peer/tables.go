package peer

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// ownerInProcTable finds the user of the socket from one address to another in Linux's
// /proc/net/tcp or /proc/net/tcp6.
func ownerInProcTable(table string, from, to netip.AddrPort) (uid int, found bool) {
	const local, remote, owner, inode = 1, 2, 7, 9
	// A client with an IPv6 socket, as Java's are, has an IPv4-mapped address.
	mapped := fmt.Sprintf("%024X", binary.NativeEndian.Uint32([]byte{0, 0, 0xff, 0xff}))
	spell := func(address netip.AddrPort) string {
		return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(address.Addr().AsSlice()), address.Port())
	}
	if !from.Addr().Is4() || !to.Addr().Is4() {
		return 0, false
	}
	fromHex, toHex := spell(from), spell(to)
	for line := range strings.Lines(table) {
		// A half-closed socket still has its inode. A closed one has none, and is listed as root's.
		f := strings.Fields(line)
		if len(f) > inode && f[inode] != "0" && strings.TrimPrefix(f[local], mapped) == fromHex && strings.TrimPrefix(f[remote], mapped) == toHex {
			uid, err := strconv.Atoi(f[owner])
			return uid, err == nil
		}
	}
	return 0, false
}

// The records of macOS's net.inet.tcp.pcblist_n. Each starts with its length and its kind, and is
// padded to 8 bytes. A socket's xinpcb_n (netinet/in_pcb.h) comes before its xsocket_n
// (sys/socketvar.h). Both are packed to 4 bytes, which gives these offsets.
const (
	recordHeader = 8
	// listHeader is the length of the xinpgen at each end of the list.
	listHeader = 24

	kindInpcb    = 0x10
	remotePortAt = 16
	localPortAt  = 18
	ipVersionAt  = 44
	remoteIPv4At = 60
	localIPv4At  = 76
	flagIPv4     = 0x1

	kindSocket = 0x1
	uidAt      = 64
)

// ownerInPCBList finds the user of the socket from one address to another in macOS's list.
func ownerInPCBList(list []byte, from, to netip.AddrPort) (uid int, found bool) {
	matches := false
	for at := listHeader; at+recordHeader <= len(list); {
		length, kind := int(binary.LittleEndian.Uint32(list[at:])), binary.LittleEndian.Uint32(list[at+4:])
		if length <= listHeader || length > len(list)-at {
			break
		}
		record := list[at : at+length]
		address := func(ipAt, portAt int) netip.AddrPort {
			return netip.AddrPortFrom(netip.AddrFrom4([4]byte(record[ipAt:])), binary.BigEndian.Uint16(record[portAt:]))
		}
		switch {
		case kind == kindInpcb:
			matches = length >= localIPv4At+4 && record[ipVersionAt]&flagIPv4 != 0 &&
				address(localIPv4At, localPortAt) == from && address(remoteIPv4At, remotePortAt) == to
		case kind == kindSocket && matches && length >= uidAt+4:
			return int(binary.LittleEndian.Uint32(record[uidAt:])), true
		}
		at += (length + 7) &^ 7
	}
	return 0, false
}
