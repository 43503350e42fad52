package kube

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// DialPod connects to a port on a pod's loopback, and opens no port on this machine. If nothing
// listens there, the connection ends at once. As with net.Dialer, ctx bounds only the dial.
//
// Each connection has a port-forward of its own. SPDY has no flow control here, so on a shared
// port-forward one connection that is not being read would stop all the others.
func (c *Client) DialPod(ctx context.Context, namespace, pod string, port int) (_ net.Conn, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("port-forward to pod %s: %w", pod, err)
		}
	}()
	session, err := c.upgrade(ctx, c.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL())
	if err != nil {
		return nil, err
	}
	conn := &podConn{session: session}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if err := conn.open(port); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// upgrade opens a port-forward over SPDY or, since some proxies do not pass that, over a WebSocket.
func (c *Client) upgrade(ctx context.Context, address *url.URL) (httpstream.Connection, error) {
	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundTransport{ctx, next} })
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	session, _, spdyErr := direct.Dial(portforward.PortForwardProtocolV1Name)
	if spdyErr == nil || ctx.Err() != nil {
		return session, spdyErr
	}
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err == nil {
		session, _, err = tunnel.Dial(portforward.PortForwardProtocolV1Name)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; over a WebSocket: %w", spdyErr, err)
	}
	return session, nil
}

// boundTransport gives each request a context, since client-go's dialers take none.
type boundTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t boundTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(req.WithContext(t.ctx))
}

// podConn is the one data stream of a port-forward. It has no deadlines: Close ends a read or a write.
type podConn struct {
	httpstream.Stream
	session httpstream.Connection
}

func (c *podConn) open(port int) error {
	header := http.Header{}
	header.Set(corev1.PortHeader, strconv.Itoa(port))
	header.Set(corev1.PortForwardRequestIDHeader, "1")
	header.Set(corev1.StreamType, corev1.StreamTypeError)
	failures, err := c.session.CreateStream(header)
	if err != nil {
		return err
	}
	_ = failures.Close()
	go func() {
		if n, _ := io.Copy(io.Discard, failures); n > 0 {
			_ = c.Close()
		}
	}()
	header.Set(corev1.StreamType, corev1.StreamTypeData)
	c.Stream, err = c.session.CreateStream(header)
	return err
}

// CloseWrite tells the pod that nothing more will be sent.
func (c *podConn) CloseWrite() error { return c.Stream.Close() }

func (*podConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*podConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*podConn) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (*podConn) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (*podConn) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

// Close does not wait for the port-forward to end, since that writes to a peer that may be stuck.
func (c *podConn) Close() error {
	go func() { _ = c.session.Close() }()
	return nil
}
