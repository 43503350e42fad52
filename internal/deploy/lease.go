package deploy

import (
	"context"
	"os"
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
		if d.holders[host] && host != living && d.ownLease(ctx, lease.Namespace, host) {
			lease.Spec.HolderIdentity = new("")
			_, _ = d.kube.CoordinationV1().Leases(lease.Namespace).Update(ctx, &lease, metav1.UpdateOptions{})
		}
	}
}

// ownLease doubts a holder that is named after this machine, as other operators may be too. In a
// shared cluster that counts only in a namespace that devloop made.
func (d *Deployer) ownLease(ctx context.Context, namespace, holder string) bool {
	if machine, _ := os.Hostname(); holder != machine {
		return true
	}
	other, err := d.applier.foreign(ctx, ref{Kind: kindNamespace.Kind, Name: namespace})
	return other == nil && err == nil
}
