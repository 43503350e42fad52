package debug

import (
	"net"
	"testing"
)

func TestSocketOwner(t *testing.T) {
	const table = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid
   0: 0100007F:0929 0100007F:1001 01 00000000:00000000 00:00000000 00000000  1000
   1: 0100007F:1001 0100007F:0929 01 00000000:00000000 00:00000000 00000000  1001
   2: 0000000000000000FFFF00000100007F:1002 0000000000000000FFFF00000100007F:0929 01 00000000:00000000 00:00000000 00000000 1002
   3: 0100007F:1003 0100007F:0929 06 00000000:00000000 00:00000000 00000000     0
`
	at := func(port int) net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }
	for port, want := range map[int]int{0x1001: 1001, 0x1002: 1002, 0x1003: -1, 0x1004: -1} {
		if uid, found := socketOwner(table, at(port), at(2345)); found != (want >= 0) || found && uid != want {
			t.Errorf("port %x: got %d, %t; want %d", port, uid, found, want)
		}
	}
}
