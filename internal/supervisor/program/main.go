// The supervisor runs the operator, in the pod and on the host, and replaces it on request.
//
//	supervisor pod IMAGE_BINARY ARGV0 [ARG...]
//	supervisor host SOCKET
//	supervisor __mountns VIEW [COMMAND...]
//
// In a pod it keeps running with no loop. On the host it exits, with the operator, when its standard
// input closes. It is compiled by the user's Go from source embedded in devloop, so it may import
// only the standard library, and only what Go 1.22 has.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// claimGrace is how long a new pod waits for the loop's relay while the operator runs on the host.
const claimGrace = 20 * time.Second

func main() {
	if len(os.Args) > 1 && os.Args[1] == mountns.Arg {
		if err := mountns.Enter(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "devloop supervisor:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	token, want, away := takeEnv(wire.EnvToken), takeEnv(wire.EnvWant), takeEnv(wire.EnvAway)
	if token == "" {
		return errors.New(wire.EnvToken + " is empty")
	}
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer cancel()

	t := &tap{faults: newFaults(), tracker: newTracker()}
	t.faults.reporters.meter = &t.meter
	r := &runner{journal: newJournal(), tap: t, echo: io.Discard, status: wire.Status{State: wire.Stopped}}
	defer r.close()
	failpoints, err := r.tap.faults.serveFailpoints()
	if err != nil {
		return err
	}
	r.env = []string{wire.EnvFailpoints + "=" + failpoints}
	var listener net.Listener
	switch {
	case len(args) >= 3 && args[0] == "pod":
		listener, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", wire.PodPort))
		if err != nil {
			return err
		}
		r.store, r.argv, r.echo = openStore(wire.PodStore, args[1]), args[2:], os.Stdout
		if err := tapPod(r, takeEnv(wire.EnvTap)); err != nil {
			return err
		}
		if host := os.Getenv(hostVariable); host != "" && os.Getenv("HTTPS_PROXY")+os.Getenv("https_proxy") == "" {
			awaitConnection(ctx, net.JoinHostPort(host, os.Getenv(portVariable)), serviceWait)
		}
		if away == "true" {
			r.stop(wire.Stop{Next: wire.Spec{Build: want}}, claimGrace)
		} else {
			r.start(wire.Spec{Build: want})
		}
	case len(args) == 2 && args[0] == "host":
		listener, err = net.Listen("unix", args[1])
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
		fmt.Println("listening")
	default:
		return errors.New("usage: supervisor pod IMAGE_BINARY ARGV0 [ARG...] | supervisor host SOCKET")
	}
	defer func() { _ = listener.Close() }()

	server := &http.Server{Handler: newHandler(r, token), ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

const (
	hostVariable, portVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"
	// serviceWait is how long a pod's operator is kept from starting while the API server's Service cannot be reached.
	serviceWait = 20 * time.Second
)

// awaitConnection returns once an address takes a connection, or after limit. On a new node, kube-proxy may have no rules yet.
// A connection that begins then goes astray for good, so each try is short, and not every operator would try again.
func awaitConnection(ctx context.Context, address string, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for dialer := (net.Dialer{Timeout: time.Second}); ctx.Err() == nil; {
		if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
			_ = conn.Close()
			return
		}
		_ = sleep(ctx, 100*time.Millisecond)
	}
}

// tapPod starts a pod's tap, and points the operator's in-cluster configuration at it.
func tapPod(r *runner, encoded string) error {
	if encoded == "" {
		return nil
	}
	spec := wire.TapSpec{Upstream: "https://" + net.JoinHostPort(os.Getenv(hostVariable), os.Getenv(portVariable))}
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return err
	}
	if err := r.tap.open(spec); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(r.tap.address)
	r.env = append(r.env, hostVariable+"="+host, portVariable+"="+port)
	return err
}

func takeEnv(name string) string {
	value := os.Getenv(name)
	_ = os.Unsetenv(name)
	return value
}
