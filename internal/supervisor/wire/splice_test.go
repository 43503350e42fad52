package wire

import (
	"bytes"
	"io"
	"net"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = listener.Close() }()
	near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	far, err = listener.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// route connects a client to a server as a port-forward does: through two splices, with a link between them that cannot be
// half-closed. ended gets a value when a splice returns.
func route(t *testing.T) (client, server *net.TCPConn, link net.Conn, ended <-chan bool) {
	client, accepted := tcpPair(t)
	dialed, server := tcpPair(t)
	near, far := net.Pipe()
	done := make(chan bool, 2)
	for outer, inner := range map[net.Conn]net.Conn{accepted: near, dialed: far} {
		go func() {
			Splice(Stream{Reader: outer, WriteCloser: outer}, NewChunkedConn(inner, inner))
			done <- true
		}()
	}
	return client, server, near, done
}

func TestSplicePassesOnAHalfClose(t *testing.T) {
	for _, first := range []string{"client", "server"} {
		t.Run(first+" first", func(t *testing.T) {
			asker, answerer, _, ended := route(t)
			if first == "server" {
				asker, answerer = answerer, asker
			}
			request := bytes.Repeat([]byte("0\r\n\r\n"), 100_000)
			go func() {
				received, _ := io.ReadAll(answerer)
				_, _ = answerer.Write(received)
				_ = answerer.Close()
			}()
			_, err := asker.Write(request)
			must(t, err)
			must(t, asker.CloseWrite())
			if reply, err := io.ReadAll(asker); err != nil || !bytes.Equal(reply, request) {
				t.Fatalf("got %d of %d bytes back, and %v", len(reply), len(request), err)
			}
			<-ended
			<-ended
		})
	}
}

func TestSpliceEndsWithItsLink(t *testing.T) {
	client, server, link, ended := route(t)
	must(t, link.Close())
	<-ended
	<-ended
	for _, conn := range []net.Conn{client, server} {
		if received, err := io.ReadAll(conn); err != nil || len(received) > 0 {
			t.Errorf("read %q, %v; want the end", received, err)
		}
	}
}
