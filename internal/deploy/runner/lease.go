package runner

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
)

// leases frees the leader election leases that stopped operators still hold.
type leases struct {
	*Options
	// holders are the host names under which this checkout's operators may have taken a lease. The value is true for a
	// pod's name, which no other program has.
	holders map[string]bool
}

func (l *leases) note(holder string, unique bool) { l.holders[holder] = unique }

// release frees the leases of operators that have stopped, so that an operator whose leader election cannot be
// turned off need not wait for them to expire. living names the pod whose lease stays, if any. Errors are ignored,
// since they cost only that wait.
func (l *leases) release(ctx context.Context, living string) {
	all, err := l.Kube.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, lease := range all.Items {
		if host := l.holderOf(ptr.Deref(lease.Spec.HolderIdentity, "")); host != "" && host != living && l.isOurs(ctx, lease.Namespace, host) {
			lease.Spec.HolderIdentity = new("")
			_, _ = l.Kube.CoordinationV1().Leases(lease.Namespace).Update(ctx, &lease, metav1.UpdateOptions{})
		}
	}
}

// holderOf returns the one of holders to which a lease's identity belongs, or "". Programs that use client-go identify
// themselves by host name. controller-runtime adds "_" and a UUID, and others add "-" and a name of their own.
func (l *leases) holderOf(identity string) string {
	for host, unique := range l.holders {
		if identity == host || strings.HasPrefix(identity, host+"_") || unique && strings.HasPrefix(identity, host+"-") {
			return host
		}
	}
	return ""
}

// isOurs reports whether a holder is this checkout's operator. Other operators may have the same host name unless it
// is a pod's, so in a shared cluster such a name counts only in a namespace that devloop created.
func (l *leases) isOurs(ctx context.Context, namespace, holder string) bool {
	if l.holders[holder] {
		return true
	}
	other, err := l.Applier.Foreign(ctx, apply.NamespaceRef(namespace))
	return other == nil && err == nil
}
