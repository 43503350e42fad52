package shim

import (
	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// SkipReason returns why a spec of kubebuilder's or operator-sdk's scaffolded suite cannot pass, or "" if it can, or is
// not theirs. spec is the spec's full text, and mode that of the first operator.
//
// The specs about cert-manager's Secret and about CA injection pass everywhere, since devloop does that work where
// cert-manager does not. The spec that finds the manager's pod passes in every mode, since that pod stays to relay traffic.
func SkipReason(spec string, cluster api.Cluster, mode config.Mode) string {
	const (
		runs    = "Manager Manager should run successfully"
		oldRuns = "controller Operator should run successfully"
		metrics = "Manager Manager should ensure the metrics endpoint is serving metrics"
	)
	switch {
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
