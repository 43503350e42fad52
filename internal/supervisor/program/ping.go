//go:build go1.24

package main

import (
	"net/http"
	"time"
)

// pingIdle makes a transport detect a dead HTTP/2 connection as soon as client-go would. The operator's own pings reach
// only the tap, so its watches would otherwise hang after a change of network.
func pingIdle(transport *http.Transport) {
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second}
}
