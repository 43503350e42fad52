package shim

import (
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// SkipReason returns why a spec of kubebuilder's or operator-sdk's scaffolded suite cannot hold, or "" if it can, or is
// not theirs. texts are those of the spec's containers, followed by its own. mode is that of the first operator; pass
// config.ModePod whenever its process runs in its pod.
//
// The specs about cert-manager's Secret and about CA injection hold everywhere, since devloop does that work where
// cert-manager does not. The spec that finds the manager's pod holds in every mode, since that pod stays to relay traffic.
func SkipReason(texts []string, cluster api.Cluster, mode config.Mode) string {
	const (
		runs    = "Manager\nManager\nshould run successfully"
		oldRuns = "controller\nOperator\nshould run successfully"
		metrics = "Manager\nManager\nshould ensure the metrics endpoint is serving metrics"
	)
	switch spec := strings.Join(texts, "\n"); {
	case spec != runs && spec != oldRuns && spec != metrics:
		return ""
	case !cluster.RunsPods():
		return "it needs the operator's pod, and the embedded cluster runs no pods; use `--cluster kind`"
	case !cluster.TakesImages():
		return "it needs the operator's pod, which devloop cannot run on this cluster; set cluster.registry"
	case spec == metrics && mode != config.ModePod:
		return "it reads the log of the operator's pod, and the operator runs on this machine; run `devloop mode pod`"
	}
	return ""
}
