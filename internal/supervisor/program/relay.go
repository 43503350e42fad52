package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// connectTimeout bounds a dial, and how long a caller waits for the loop to accept it.
const connectTimeout = 10 * time.Second

// relay accepts a pod's connections for an operator that runs on the host. The cluster cannot dial the host, so the relay
// announces each connection to the loop, which then fetches it.
type relay struct {
	runner *runner
	// portsMu makes a new relay wait until the one before it has given up its ports.
	portsMu sync.Mutex
	lastID  atomic.Uint64
	waiting sync.Map // caller id to net.Conn
}

func (r *relay) open(w http.ResponseWriter, req *http.Request) {
	var want wire.Relay
	if !succeeded(w, decode(req, &want)) {
		return
	}
	defer r.runner.stopForRelay()()
	r.portsMu.Lock()
	defer r.portsMu.Unlock()

	callers := make(chan wire.Caller)
	for _, port := range want.Ports {
		listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
		if !succeeded(w, err) {
			return
		}
		defer func() { _ = listener.Close() }()
		go r.announce(listener, port, callers, req.Context().Done())
	}
	for out := json.NewEncoder(w); http.NewResponseController(w).Flush() == nil; {
		select {
		case caller := <-callers:
			_ = out.Encode(caller)
		case <-req.Context().Done():
			return
		}
	}
}

func (r *relay) announce(listener net.Listener, port int, callers chan<- wire.Caller, done <-chan struct{}) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		id := r.lastID.Add(1)
		r.waiting.Store(id, conn)
		time.AfterFunc(connectTimeout, func() {
			if _, unclaimed := r.waiting.LoadAndDelete(id); unclaimed {
				_ = conn.Close()
			}
		})
		select {
		case callers <- wire.Caller{ID: id, Port: port}:
		case <-done:
		}
	}
}

func (r *relay) accept(w http.ResponseWriter, req *http.Request) {
	id, _ := strconv.ParseUint(req.FormValue("id"), 10, 64)
	conn, ok := r.waiting.LoadAndDelete(id)
	if !ok {
		http.Error(w, "no such caller", http.StatusNotFound)
		return
	}
	upgrade(w, conn.(net.Conn))
}

func dial(w http.ResponseWriter, req *http.Request) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(req.Context(), "tcp", req.FormValue("address"))
	if succeeded(w, err) {
		upgrade(w, conn)
	}
}

func upgrade(w http.ResponseWriter, peer net.Conn) {
	client, buffer, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = peer.Close()
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+wire.Upgrade+"\r\n\r\n")
	wire.Splice(wire.NewChunkedConn(client, buffer), peer)
}
