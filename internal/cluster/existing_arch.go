package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// chooseArch takes the first of the preferred architectures that a node can run, else the commonest.
func chooseArch(nodes []corev1.Node, preferred ...string) (arch, notice string) {
	repels := func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	all, open := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		if info := n.Status.NodeInfo; info.OperatingSystem == "linux" {
			if all[info.Architecture]++; !n.Spec.Unschedulable && !slices.ContainsFunc(n.Spec.Taints, repels) {
				open[info.Architecture]++
			}
		}
	}
	if len(all) == 0 {
		return "amd64", "the cluster has no Linux node yet, so images are built for amd64"
	} else if len(open) == 0 {
		open = all
	}
	arch = slices.MaxFunc(slices.Sorted(maps.Keys(open)), func(a, b string) int { return cmp.Compare(open[a], open[b]) })
	if i := slices.IndexFunc(preferred, func(a string) bool { return open[a] > 0 }); i >= 0 {
		arch = preferred[i]
	}
	if len(all) > 1 {
		notice = fmt.Sprintf("the nodes have several architectures; images are built for %s, and the operator's pod keeps to those nodes", arch)
	}
	return arch, notice
}
