package runner

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// relay carries the connections of the API server and of other pods from the operator's pod to the host. While it is
// open, the pod runs no operator.
type relay struct {
	// ports maps each port in the pod to the port on the host.
	ports map[int]int
	end   context.CancelFunc
	done  chan struct{}
}

// openRelay starts a relay and a proxy that last until closeRelay. Cancelling caller aborts only the start.
func (h *host) openRelay(caller context.Context, spec *Spec, pod *supervisor.Client) error {
	ports := map[int]int{}
	for _, r := range spec.Routes {
		ports[r.Target] = spec.Ports.Lookup(r.Target)
	}
	for _, port := range spec.Served {
		ports[port] = spec.Ports.Lookup(port)
	}
	if old := h.relay; old != nil {
		select {
		case <-old.done:
			h.startedWith = ""
		default:
			if maps.Equal(old.ports, ports) {
				return nil
			}
		}
		old.end()
	}
	if h.watcher.monitor != nil && h.watcher.monitor.pod != "" {
		h.watcher.unwatch()
		h.Report.Health(Health{State: api.Starting})
	}
	ctx, end := context.WithCancel(context.WithoutCancel(caller))
	local := h.local
	unbind := context.AfterFunc(caller, end)
	callers, err := pod.Relay(ctx, slices.Sorted(maps.Keys(ports)))
	unbind()
	if err != nil {
		end()
		return err
	}
	r := &relay{ports: ports, end: end, done: make(chan struct{})}
	h.relay = r
	go func() {
		for call := range callers {
			go forward(ctx, pod, call, ports[call.Port])
		}
		lost := ctx.Err() == nil
		if lost {
			// Stop the host's operator: the pod starts its own soon after the relay closes, and two must never run.
			_ = local.Stop(h.life, wire.Stop{})
		}
		close(r.done)
		if lost {
			h.Report.Lost()
		}
	}()
	if h.proxy == nil {
		h.proxy, err = startProxy(pod)
	}
	return err
}

func forward(ctx context.Context, pod *supervisor.Client, caller wire.Caller, port int) {
	inward, err := pod.Accept(ctx, caller)
	if err != nil {
		return
	}
	operator, err := (&net.Dialer{}).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		_ = inward.Close()
		return
	}
	wire.Splice(inward, operator)
}

func (h *host) closeRelay() {
	if r := h.relay; r != nil {
		r.end()
		<-r.done
	}
	if h.proxy != nil {
		_ = h.proxy.server.Close()
	}
	h.relay, h.proxy = nil, nil
}

// proxy is an HTTP proxy on loopback that dials from the operator's pod, so that an operator on the host can reach
// cluster names and addresses.
type proxy struct {
	server *http.Server
	// url holds a password, which keeps the machine's other users out of the cluster's network.
	url string
}

func startProxy(pod *supervisor.Client) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	credentials := "devloop:" + rand.Text()
	expected := []byte("Basic " + base64.StdEncoding.EncodeToString([]byte(credentials)))
	quiet := log.New(io.Discard, "", 0)
	plain := &httputil.ReverseProxy{
		Rewrite:       func(*httputil.ProxyRequest) {},
		Transport:     &http.Transport{DialContext: pod.Dial, DisableKeepAlives: true},
		FlushInterval: -1,
		ErrorLog:      quiet,
		// Break the connection, so that the client sees an error as after a failed dial. It would take a 502 for the server's answer.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case subtle.ConstantTimeCompare([]byte(req.Header.Get("Proxy-Authorization")), expected) != 1:
			http.Error(w, "this proxy is for the operator alone", http.StatusProxyAuthRequired)
		case req.Method == http.MethodConnect:
			tunnel(w, req, pod)
		default:
			plain.ServeHTTP(w, req)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	return &proxy{server: server, url: "http://" + credentials + "@" + listener.Addr().String()}, nil
}

func tunnel(w http.ResponseWriter, req *http.Request, pod *supervisor.Client) {
	target, err := pod.Dial(req.Context(), "tcp", req.Host)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	client, buffer, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = target.Close()
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	wire.Splice(wire.Stream{Reader: buffer, WriteCloser: client}, target)
}
