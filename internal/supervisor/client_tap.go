package supervisor

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// OpenTap starts the tap of a supervisor on the host, and returns its address. An empty spec
// ends it.
func (c *Client) OpenTap(ctx context.Context, spec wire.TapSpec) (string, error) {
	state, err := call[wire.TapState](ctx, c, http.MethodPut, wire.PathTap, encode(spec))
	return state.Address, err
}

// TapState describes the operator's watches, and its activity in one namespace.
func (c *Client) TapState(ctx context.Context, namespace string) (wire.TapState, error) {
	return call[wire.TapState](ctx, c, http.MethodGet, wire.PathTap+"?namespace="+url.QueryEscape(namespace), nil)
}

// Traffic yields the operator's writes, refusals and questions until ctx ends or the connection
// breaks, which also disarms everything.
func (c *Client) Traffic(ctx context.Context) (iter.Seq[wire.Traffic], error) {
	resp, err := c.do(ctx, http.MethodGet, wire.PathTraffic, nil)
	if err != nil {
		return nil, err
	}
	return stream[wire.Traffic](resp.Body), nil
}

// Arm replaces what is armed.
func (c *Client) Arm(ctx context.Context, arming wire.Arming) error {
	_, err := call[wire.TapState](ctx, c, http.MethodPost, wire.PathArm, encode(arming))
	return err
}

// Answer lets a held operator go on.
func (c *Client) Answer(ctx context.Context, answer wire.Answer) error {
	_, err := call[wire.TapState](ctx, c, http.MethodPost, wire.PathAnswer, encode(answer))
	return err
}

// Kill returns once SIGKILL has ended the operator. Writes that are held are never sent.
func (c *Client) Kill(ctx context.Context) error {
	_, err := call[wire.Status](ctx, c, http.MethodPost, wire.PathKill, nil)
	return err
}
