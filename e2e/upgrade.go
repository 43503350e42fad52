package e2e

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/httpstream"
	streamspdy "k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/transport/websocket"
)

// newPortDialer returns a dialer for a pod's portforward address. It uses a WebSocket if SPDY is refused. ctx bounds only the dial.
func newPortDialer(ctx context.Context, config *rest.Config, address *url.URL) (httpstream.Dialer, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundTransport{ctx, next} })
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	return portDialer{spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, address), config, address}, nil
}

// A portDialer does what portforward.NewFallbackDialer and NewSPDYOverWebsocketDialer do, which client-go 0.29 lacks.
type portDialer struct {
	direct  httpstream.Dialer
	config  *rest.Config
	address *url.URL
}

func (d portDialer) Dial(protocols ...string) (httpstream.Connection, string, error) {
	session, protocol, err := d.direct.Dial(protocols...)
	if !isUpgradeRefused(err) {
		return session, protocol, err
	}
	transport, holder, err := websocket.RoundTripperFor(d.config)
	if err != nil {
		return nil, "", err
	}
	req, err := http.NewRequest(http.MethodGet, d.address.String(), nil)
	if err != nil {
		return nil, "", err
	}
	socket, err := websocket.Negotiate(transport, holder, req, "SPDY/3.1+"+portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, "", err
	}
	session, err = streamspdy.NewClientConnectionWithPings(&messageConn{Conn: socket.UnderlyingConn(), socket: socket}, 10*time.Second)
	return session, portforward.PortForwardProtocolV1Name, err
}

// A messageConn carries a stream of bytes in a WebSocket's binary messages.
type messageConn struct {
	net.Conn
	socket interface {
		ReadMessage() (kind int, data []byte, err error)
		WriteMessage(kind int, data []byte) error
	}
	unread []byte
}

func (c *messageConn) Read(p []byte) (n int, err error) {
	for len(c.unread) == 0 && err == nil {
		_, c.unread, err = c.socket.ReadMessage()
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, err
}

func (c *messageConn) Write(p []byte) (int, error) {
	const binaryMessage = 2
	if err := c.socket.WriteMessage(binaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// newExecutor returns an executor for a pod's exec address. It uses a WebSocket if SPDY is refused.
func newExecutor(config *rest.Config, address *url.URL) (remotecommand.Executor, error) {
	direct, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
	if err != nil {
		return nil, err
	}
	overWebSocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(direct, overWebSocket, isUpgradeRefused)
}

// isUpgradeRefused reports whether a proxy may have refused SPDY, or have removed the request for it. No command has run by then.
// client-go 0.29 also calls it after a success.
func isUpgradeRefused(err error) bool {
	return err != nil && (apierrors.IsBadRequest(err) || strings.HasPrefix(err.Error(), "unable to upgrade connection"))
}

// boundTransport gives each request a context, since client-go's dialers take none.
type boundTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t boundTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(req.WithContext(t.ctx))
}
