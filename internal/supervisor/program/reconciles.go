package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// reportBytes bounds the reports of reconciles that wait for the loop. More are dropped.
const reportBytes = 4 << 20

// reporters reads the reports of reconciles from the operator's processes.
type reporters struct {
	// meter, if set, is told of the reports' bytes, which are not the operator's own work.
	meter *meter

	mu   sync.Mutex
	open map[*reporter]bool
	// buffer is for one read.
	buffer [64 << 10]byte
}

// reporter is the connection of one process.
type reporter struct {
	conn syscall.RawConn
	// partial is the start of a line.
	partial []byte
}

// serveReports takes over a request's connection, and reads reports from it until the process ends.
func (f *faults) serveReports(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	r := &reporter{}
	r.conn, err = conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return
	}
	r.partial, _ = buffered.Peek(buffered.Reader.Buffered())
	all := &f.reporters
	all.mu.Lock()
	all.open[r] = true
	all.mu.Unlock()
	_ = r.conn.Read(func(fd uintptr) (ended bool) {
		for more := true; more; {
			all.mu.Lock()
			more, ended = f.readReports(r, fd)
			all.mu.Unlock()
		}
		return ended
	})
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.open, r)
}

// catchUp queues the reports that the operator has sent so far, so that they reach the loop before a write that followed them.
func (f *faults) catchUp() {
	f.reporters.mu.Lock()
	defer f.reporters.mu.Unlock()
	for r := range f.reporters.open {
		_ = r.conn.Control(func(fd uintptr) { f.readReports(r, fd) })
	}
}

// readReports reads from a connection once, without waiting. The caller holds f.reporters.mu.
func (f *faults) readReports(r *reporter, fd uintptr) (more, ended bool) {
	n, err := syscall.Read(int(fd), f.reporters.buffer[:])
	r.partial = append(r.partial, f.reporters.buffer[:max(n, 0)]...)
	if m := f.reporters.meter; m != nil && n > 0 {
		m.received.Add(int64(n))
	}
	for {
		line, rest, whole := bytes.Cut(r.partial, []byte("\n"))
		if !whole {
			break
		}
		r.partial = rest
		var report wire.Reconcile
		if json.Unmarshal(line, &report) == nil {
			f.addReport(report, len(line))
		}
	}
	more = n > 0 || errors.Is(err, syscall.EINTR)
	return more, !more && !errors.Is(err, syscall.EAGAIN)
}

// addReport keeps a report for the next item of traffic, so that reports take no room in the queue from writes.
func (f *faults) addReport(report wire.Reconcile, size int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listening == nil || f.reportBytes > reportBytes {
		return
	}
	f.reports, f.reportBytes = append(f.reports, report), f.reportBytes+size
	if len(f.queue) == 0 {
		f.flushReports()
	}
}

// flushReports queues the reports that are waiting, as an item of their own. The caller holds f.mu.
func (f *faults) flushReports() {
	if len(f.reports) > 0 {
		f.enqueue(wire.Traffic{})
	}
}
