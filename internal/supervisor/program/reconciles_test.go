package main

import (
	"fmt"
	"net"
	"net/url"
	"runtime"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

func TestReportsComeInOrderWithWritesAndTakeNoRoomFromThem(t *testing.T) {
	t.Parallel()
	f := newFaults()
	f.listening = make(chan struct{})
	address, err := f.serveFailpoints()
	if err != nil {
		t.Fatal(err)
	}
	base, _ := url.Parse(address)
	conn, err := net.DialTimeout("tcp", base.Host, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: devloop\r\n\r\n{\"seq\":1}\n{\"torn\n", base.Path)
	testenv.Eventually(t, "the first report", func() error {
		if sent := f.sent(); sent != 1 {
			return fmt.Errorf("%d items are sent", sent)
		}
		return nil
	})
	const writes, each = 400, 5
	for i := range writes * each {
		_, _ = fmt.Fprintf(conn, "{\"seq\":%d}\n", i+2)
		if i%each == each-1 {
			f.report(wire.Traffic{Exchange: &wire.Exchange{}})
		}
	}
	items, _ := f.take(f.listening)
	if len(items) < 1+writes {
		t.Fatalf("only %d items were queued for %d writes", len(items), writes)
	}
	reports := 0
	for i, item := range items {
		reports += len(item.Reconciles)
		// Only Linux has delivered to a loopback socket by the time that a write returns.
		if runtime.GOOS == "linux" && reports != 1+i*each {
			t.Fatalf("%d reports came before write %d, want %d", reports, i, 1+i*each)
		}
	}
}
