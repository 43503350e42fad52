package runner

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// probeTimeout is longer than the kubelet's, since it includes a port-forward.
const probeTimeout = 10 * time.Second

var (
	errNoSuchPath = errors.New("404 Not Found; correct the probe's path")
	// errSaysUnready marks a server error, by which an operator says that it is not ready.
	errSaysUnready = errors.New("a server error")
)

// startupAllowance returns how long a container's probes say that it may take to start.
func startupAllowance(c *corev1.Container) time.Duration {
	const defaultPeriod, defaultFailures = 10, 3
	var seconds int32
	if p := c.StartupProbe; p != nil {
		seconds = p.InitialDelaySeconds + cmp.Or(p.PeriodSeconds, defaultPeriod)*cmp.Or(p.FailureThreshold, defaultFailures)
	}
	for _, p := range []*corev1.Probe{c.ReadinessProbe, c.LivenessProbe} {
		if p != nil {
			seconds = max(seconds, p.InitialDelaySeconds)
		}
	}
	return time.Duration(seconds) * time.Second
}

// prober tries a container's HTTP and TCP probes, as the kubelet would.
type prober struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)
	// hosts are tried in turn, until one takes the connection.
	hosts []string
	port  func(intstr.IntOrString) int
}

// check returns a function that tries a probe once. It returns nil unless the probe is an HTTP or TCP probe.
func (p prober) check(kind string, probe *corev1.Probe) func(context.Context) error {
	if probe == nil || probe.HTTPGet == nil && probe.TCPSocket == nil {
		return nil
	}
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if err := p.try(ctx, probe); err != nil {
			return fmt.Errorf("its %s probe fails: %w", kind, err)
		}
		return nil
	}
}

func (p prober) try(ctx context.Context, probe *corev1.Probe) error {
	if probe.HTTPGet != nil {
		return p.get(ctx, probe.HTTPGet)
	}
	conn, err := p.connect(ctx, probe.TCPSocket.Port)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (p prober) connect(ctx context.Context, port intstr.IntOrString) (net.Conn, error) {
	var first error
	for _, host := range p.hosts {
		conn, err := p.dial(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(p.port(port))))
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func (p prober) get(ctx context.Context, get *corev1.HTTPGetAction) error {
	scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
	path := "/" + strings.TrimPrefix(get.Path, "/")
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://127.0.0.1:%d%s", scheme, p.port(get.Port), path), nil)
	if err != nil {
		return err
	}
	for _, header := range get.HTTPHeaders {
		req.Header.Add(header.Name, header.Value)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	// Like the kubelet, do not verify the certificate: the request holds no secret, and only the status code is read.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return p.connect(ctx, get.Port) }}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s answers %w", path, errNoSuchPath)
	case resp.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("%s answers %s, %w", path, resp.Status, errSaysUnready)
	case resp.StatusCode >= http.StatusBadRequest:
		return fmt.Errorf("%s answers %s", path, resp.Status)
	}
	return nil
}
