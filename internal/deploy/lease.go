package deploy

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// releaseLeases frees the leases of operators that have ended, so that one whose leader election
// cannot be turned off need not wait for them to expire. living names the pod that runs one, if any.
// A failure costs only that wait, so it is not reported.
func (d *Deployer) releaseLeases(ctx context.Context, living string) {
	leases, err := d.kube.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, lease := range leases.Items {
		if lease.Spec.HolderIdentity == nil {
			continue
		}
		// client-go's users name themselves by host, and controller-runtime adds "_" and a UUID.
		host, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		if d.holders[host] && host != living {
			lease.Spec.HolderIdentity = new("")
			_, _ = d.kube.CoordinationV1().Leases(lease.Namespace).Update(ctx, &lease, metav1.UpdateOptions{})
		}
	}
}
