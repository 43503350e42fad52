package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// meter counts the bytes that the operator exchanges with anything but the API server and its own log. Linux has the
// totals of a process, from which the meter takes what the supervisor has exchanged with it. The zero value is ready to use.
type meter struct {
	pid atomic.Int64
	// received and sent are the supervisor's side of the operator's requests and output.
	received, sent atomic.Int64
}

// read returns the counts, or nil if the system has none or they do not hold still. Bytes that are on their way are in
// the totals and not yet on the supervisor's side, so only a reading that repeats counts.
func (m *meter) read() *wire.OtherIO {
	var previous wire.OtherIO
	for i := range 20 {
		var now wire.OtherIO
		totals, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", m.pid.Load()))
		if _, err := fmt.Sscanf(string(totals), "rchar: %d\nwchar: %d", &now.Read, &now.Written); err != nil {
			return nil
		}
		now.Read, now.Written = now.Read-m.sent.Load(), now.Written-m.received.Load()
		if i > 0 && now == previous {
			return &now
		}
		previous = now
		time.Sleep(2 * time.Millisecond)
	}
	return nil
}

// Write counts the operator's output.
func (m *meter) Write(output []byte) (int, error) {
	m.received.Add(int64(len(output)))
	return len(output), nil
}

// passedOn records a request that the API server only passes on, as to a pod's proxy. Its bytes have been counted as
// the API server's, so one is given back.
func (m *meter) passedOn() { m.received.Add(-1) }

// meteredListener counts the bytes of the connections that it accepts.
type meteredListener struct {
	net.Listener
	meter *meter
}

func (l meteredListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &meteredConn{Conn: conn, meter: l.meter}, nil
}

type meteredConn struct {
	net.Conn
	meter *meter
	// upgraded is set once the connection carries an exec or a port-forward, which reach beyond the API server.
	upgraded atomic.Bool
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.upgraded.Load() {
		c.meter.received.Add(int64(n))
	}
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.meter.sent.Add(int64(n))
	return n, err
}

// noteUpgrade is the ConnState of a TLS server on a meteredListener.
func noteUpgrade(conn net.Conn, state http.ConnState) {
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok && state == http.StateHijacked {
		secured.NetConn().(*meteredConn).upgraded.Store(true)
	}
}
