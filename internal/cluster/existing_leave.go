package cluster

import (
	"cmp"
	"context"
	"errors"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// Reopened is a checkout's connection to an existing cluster, for taking its objects out again.
type Reopened struct {
	Info
	o    Options
	conn *connection
}

// Reopen returns the recorded existing cluster or, with the record lost, the one that o.Config
// names, and brings the private kubeconfig up to date. It returns nil for any other cluster.
func Reopen(ctx context.Context, o Options) (*Reopened, error) {
	rec, err := readRecord(o.StateDir)
	lost := errors.Is(err, errNoRecord) || errors.Is(err, errDamagedRecord)
	var sources []source
	if rec.Provider == config.ProviderExisting {
		sources = append(sources, rec.Existing.source)
	} else if !lost || newEmbedded(o).present() {
		return nil, nil
	}
	// The recorded context may have been renamed.
	if s, err := o.source(); err == nil && o.Config.Provider == config.ProviderExisting && s != rec.Existing.source {
		sources = append(sources, s)
	}
	var first error
	for _, s := range sources {
		c, err := s.reconnect(ctx, o, rec.Existing)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		if err := c.checkClaim(ctx, o, rec.Existing.Token); err != nil {
			return nil, err
		}
		// The folder may have been deleted, and git must not see the credentials.
		if err := disk.MakeIgnored(o.StateDir); err != nil {
			return nil, err
		}
		info := existingInfo(o, s)
		info.Registry = cmp.Or(rec.Registry, o.Config.Registry)
		return &Reopened{Info: info, o: o, conn: c}, disk.WritePrivate(info.Kubeconfig, c.kubeconfig)
	}
	return nil, first
}

// End gives up the checkout's claim, and forgets the cluster.
func (c *Reopened) End(ctx context.Context) error {
	if err := c.conn.unclaim(ctx, c.o); err != nil {
		return err
	}
	return forget(c.o.StateDir)
}
