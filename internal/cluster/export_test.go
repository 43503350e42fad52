package cluster

import (
	"context"
	"path/filepath"

	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	kindlog "sigs.k8s.io/kind/pkg/log"
)

// LeaveUnfinished leaves what an interrupted creation does: nodes without Kubernetes.
func LeaveUnfinished(c Cluster, scratch string) error {
	k := c.(*kindCluster)
	return withOutput(k.engine.kind(kindlog.NoopLogger{}).Create(k.o.Config.Name,
		kindcluster.CreateWithV1Alpha4Config(k.config.DeepCopy()),
		kindcluster.CreateWithKubeconfigPath(filepath.Join(scratch, "kubeconfig")),
		kindcluster.CreateWithStopBeforeSettingUpKubernetes(true)))
}

// RunEngine runs the CLI of the cluster's engine.
func RunEngine(c Cluster, args ...string) (string, error) {
	return c.(*kindCluster).engine.run(context.Background(), args...)
}
