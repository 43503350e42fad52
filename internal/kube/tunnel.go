package kube

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// Tunnel is a port-forward to one pod. It opens no port on this machine.
type Tunnel struct {
	conn     httpstream.Connection
	requests atomic.Int64
}

// Tunnel opens a port-forward.
func (c *Client) Tunnel(ctx context.Context, namespace, pod string) (*Tunnel, error) {
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	url := c.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url.String(), nil)
	if err != nil {
		return nil, err
	}
	conn, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, req, portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, fmt.Errorf("port-forward to pod %s: %w", pod, err)
	}
	return &Tunnel{conn: conn}, nil
}

// Dial connects to a port on the pod's loopback. If nothing listens there, the connection ends at once.
func (t *Tunnel) Dial(port int) (net.Conn, error) {
	header := http.Header{}
	header.Set(corev1.PortHeader, strconv.Itoa(port))
	header.Set(corev1.PortForwardRequestIDHeader, strconv.FormatInt(t.requests.Add(1), 10))
	header.Set(corev1.StreamType, corev1.StreamTypeError)
	failures, err := t.conn.CreateStream(header)
	if err != nil {
		return nil, err
	}
	_ = failures.Close()
	header.Set(corev1.StreamType, corev1.StreamTypeData)
	data, err := t.conn.CreateStream(header)
	if err != nil {
		return nil, err
	}
	// A stream that nobody reads blocks every other on the connection, so both are always drained.
	near, far := net.Pipe()
	go func() {
		_, _ = io.CopyBuffer(data, far, make([]byte, 256<<10))
		_ = data.Close()
	}()
	go func() {
		_, _ = io.Copy(far, data)
		_ = far.Close()
		_, _ = io.Copy(io.Discard, data)
		t.conn.RemoveStreams(data, failures)
	}()
	go func() {
		if n, _ := io.Copy(io.Discard, failures); n > 0 {
			_ = far.Close()
		}
	}()
	return near, nil
}

// Close ends the tunnel and every connection through it.
func (t *Tunnel) Close() { _ = t.conn.Close() }
