package cluster

import (
	"context"
	"path/filepath"

	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	kindlog "sigs.k8s.io/kind/pkg/log"
)

// LeaveUnfinished creates nodes without Kubernetes, as an interrupted creation would leave them.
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

// EmbeddedPID returns the pid of one of the embedded cluster's programs, or 0 if it is not running.
func EmbeddedPID(o Options, name string) int {
	for _, file := range newEmbedded(o).process(name).pidFiles {
		if pid, locked := lockedPID(file); locked {
			return pid
		}
	}
	return 0
}

// EmbeddedPorts returns the loopback addresses of the API server and of etcd's two listeners.
func EmbeddedPorts(o Options) (api string, etcd []string) {
	p, _ := newEmbedded(o).readPorts()
	return loopback(p.APIServer), []string{loopback(p.Etcd), loopback(p.EtcdPeer)}
}
