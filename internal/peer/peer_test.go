package peer

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

const unknown = -1

func TestOwnerInProcTable(t *testing.T) {
	const table = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:0929 0100007F:1001 01 00000000:00000000 00:00000000 00000000  1000 0 71
   1: 0100007F:1001 0100007F:0929 01 00000000:00000000 00:00000000 00000000  1001 0 72
   2: 0000000000000000FFFF00000100007F:1002 0000000000000000FFFF00000100007F:0929 01 00000000:00000000 00:00000000 00000000 1002 0 73
   3: 0100007F:1003 0100007F:0929 06 00000000:00000000 00:00000000 00000000     0 0 0
   4: 0100007F:1005 0100007F:0929 05 00000000:00000000 00:00000000 00000000  1005 0 74
   5: 0100007F:1006 0100007F:0929 05 00000000:00000000 00:00000000 00000000     0 0 0
`
	for port, want := range map[uint16]int{0x1001: 1001, 0x1002: 1002, 0x1003: unknown, 0x1004: unknown, 0x1005: 1005, 0x1006: unknown} {
		if uid, found := ownerInProcTable(table, loopback(port), loopback(2345)); found != (want != unknown) || found && uid != want {
			t.Errorf("port %x: got %d, %t; want %d", port, uid, found, want)
		}
	}
}

func TestOwnerInPCBList(t *testing.T) {
	record := func(length, kind int) []byte {
		b := make([]byte, (length+7)/8*8)
		binary.LittleEndian.PutUint32(b, uint32(length))
		binary.LittleEndian.PutUint32(b[4:], uint32(kind))
		return b
	}
	socket := func(local, remote uint16, ipVersion byte, uid uint32) []byte {
		pcb, so := record(104, 0x10), record(104, 0x1)
		binary.BigEndian.PutUint16(pcb[16:], remote)
		binary.BigEndian.PutUint16(pcb[18:], local)
		pcb[44] = ipVersion
		copy(pcb[60:], []byte{127, 0, 0, 1})
		copy(pcb[76:], []byte{127, 0, 0, 1})
		binary.LittleEndian.PutUint32(so[64:], uid)
		return slices.Concat(pcb, so, record(32, 0x2), record(32, 0x4), record(136, 0x8), record(204, 0x20))
	}
	list := slices.Concat(record(24, 4), socket(2345, 5001, 1, 501), socket(5001, 2345, 1, 502),
		socket(5002, 2345, 2, 503), socket(5003, 80, 1, 504), socket(5004, 2345, 1, 0), record(24, 4))
	for port, want := range map[uint16]int{5001: 502, 5002: unknown, 5003: unknown, 5004: 0} {
		if uid, found := ownerInPCBList(list, loopback(port), loopback(2345)); found != (want != unknown) || found && uid != want {
			t.Errorf("port %d: got %d, %t; want %d", port, uid, found, want)
		}
	}
	for length := range list {
		if uid, found := ownerInPCBList(list[:length], loopback(5001), loopback(2345)); found && uid != 502 {
			t.Fatalf("the first %d bytes give the user %d", length, uid)
		}
	}
}

func TestCheckUser(t *testing.T) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopback(0)))
	must(t, err)
	defer func() { _ = listener.Close() }()
	accept := func(t *testing.T) net.Conn {
		conn, err := listener.Accept()
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	t.Run("this user, also after a half-close", func(t *testing.T) {
		client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		must(t, err)
		defer func() { _ = client.Close() }()
		conn := accept(t)
		must(t, CheckUser(conn))
		must(t, client.CloseWrite())
		_, err = io.ReadAll(conn)
		must(t, err)
		must(t, CheckUser(conn))
	})
	t.Run("another user", func(t *testing.T) {
		if os.Getuid() != 0 {
			t.Skip("only root can run a client as another user")
		}
		client := exec.Command("bash", "-c", `read -r </dev/tcp/127.0.0.1/"$0"`, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		client.Dir, client.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		must(t, client.Start())
		t.Cleanup(func() { _ = client.Wait() })
		if err := CheckUser(accept(t)); err == nil || !strings.Contains(err.Error(), "65534") {
			t.Errorf("CheckUser = %v; want the user named", err)
		}
	})
}
