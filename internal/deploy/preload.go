package deploy

import (
	"context"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/cluster"
)

// preload gives the nodes the local engine's images of these names, where they lack them or have others.
func (d *Deployer) preload(ctx context.Context, images []string) error {
	nodes, ok := d.Cluster.(cluster.Preloader)
	if !ok {
		if len(images) > 0 {
			d.notice(fmt.Sprintf("cluster.preload does nothing on an %s cluster; it loads images into kind's nodes", d.Cluster.Info().Provider))
		}
		return nil
	}
	for _, image := range images {
		end := func() {}
		err := nodes.Preload(ctx, image, func() { end = d.Report.Stage("preload") })
		if end(); err != nil {
			return err
		}
	}
	return nil
}
