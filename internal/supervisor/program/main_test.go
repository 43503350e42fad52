package main

import (
	"net"
	"testing"
	"time"
)

func TestAnOperatorWaitsForTheAPIServersService(t *testing.T) {
	listen := func(address string) net.Listener {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	closed := listen("127.0.0.1:0")
	address := closed.Addr().String()
	_ = closed.Close()

	reached := make(chan struct{})
	go func() {
		defer close(reached)
		awaitConnection(t.Context(), address, time.Hour)
	}()
	// This returns only because of its limit.
	awaitConnection(t.Context(), address, 200*time.Millisecond)
	select {
	case <-reached:
		t.Fatal("the wait ended while nothing listened")
	default:
	}
	listen(address)
	<-reached
}
