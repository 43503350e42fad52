package deploy

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"time"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// relay carries the API server's webhook calls from the operator's pod to the host. While it is
// open, the pod runs no operator.
type relay struct {
	// ports maps the pod's to the host's.
	ports map[int]int
	end   context.CancelFunc
	done  chan struct{}
}

func (d *Deployer) openRelay(p *plan) error {
	ports := map[int]int{}
	var listen []int
	for _, r := range p.routes {
		if _, known := ports[r.Target]; !known {
			ports[r.Target], listen = p.ports.onHost(r.Target), append(listen, r.Target)
		}
	}
	if old := d.host.relay; old != nil {
		select {
		case <-old.done:
			d.host.running = ""
		default:
			if digest(old.ports) == digest(ports) {
				return nil
			}
		}
		old.end()
	}
	if d.monitor != nil && d.monitor.pod != "" {
		d.unwatch()
		d.Report.Health(Health{State: Starting})
	}
	ctx, end := context.WithCancel(d.life)
	pod, local := d.link.Client, d.local
	callers, err := pod.Relay(ctx, listen)
	if err != nil {
		end()
		return err
	}
	r := &relay{ports: ports, end: end, done: make(chan struct{})}
	d.host.relay = r
	go func() {
		for caller := range callers {
			go forward(ctx, pod, caller, ports[caller.Port])
		}
		lost := ctx.Err() == nil
		if lost {
			// A pod whose relay has closed soon runs its own operator, and there must never be two.
			_ = local.Stop(d.life, wire.Spec{})
		}
		close(r.done)
		if lost {
			d.Report.Lost()
		}
	}()
	if d.host.proxy == nil {
		d.host.proxy, err = startProxy(pod)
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

func (d *Deployer) closeRelay() {
	if r := d.host.relay; r != nil {
		r.end()
		<-r.done
	}
	if d.host.proxy != nil {
		_ = d.host.proxy.server.Close()
	}
	d.host.relay, d.host.proxy = nil, nil
}

// proxy is an HTTP proxy on loopback whose connections leave from the operator's pod, so that
// every name and address means what it meant there.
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
		// Breaking the connection gives the client an error, as a failed dial would; a 502 would be an answer.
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

// binaryAt describes a Linux program that was not compiled by the Builder.
func binaryAt(path, arch string) (build.Binary, error) {
	content, err := os.ReadFile(path)
	return build.Binary{Path: path, Sum: fmt.Sprintf("%x", sha256.Sum256(content)), Platform: build.Platform{OS: "linux", Arch: arch}}, err
}
