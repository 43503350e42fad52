package e2e

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
)

// newPortDialer returns a dialer for a pod's portforward address. It uses a WebSocket if SPDY is refused. ctx bounds only the dial.
func newPortDialer(ctx context.Context, config *rest.Config, address *url.URL) (httpstream.Dialer, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundTransport{ctx, next} })
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialer(address, config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	return portforward.NewFallbackDialer(direct, overWebSocket, isUpgradeRefused), nil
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
func isUpgradeRefused(err error) bool {
	return apierrors.IsBadRequest(err) || strings.HasPrefix(err.Error(), "unable to upgrade connection")
}

// boundTransport gives each request a context, since client-go's dialers take none.
type boundTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t boundTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(req.WithContext(t.ctx))
}
