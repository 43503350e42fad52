package testproxy

import (
	"context"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/leftover"
	"github.com/devloop-k8s/devloop/internal/remove"
)

// claimsTimeout keeps a cluster that does not answer from holding up the end of a process.
const claimsTimeout = 5 * time.Second

var claims = kube.Listable{
	GroupVersionResource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), Kind: "PersistentVolumeClaim", Namespaced: true,
}

// recordClaims records the claims that StatefulSets have made for the process's objects, in namespaces that outlast the
// suite. Such a claim has no owner, so the next run's pods would otherwise start with this run's data. They are
// known only by their names, so they are left alone on a cluster where they might be someone else's.
func (p *Proxy) recordClaims() {
	if p.suite.NotKind {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), claimsTimeout)
	defer cancel()
	ledger, found := p.suite.ledger, map[string][]remove.Object{}
	created := ledger.where(func(h history) bool {
		return h.creator == p && h.object.Namespace != "" && (leftover.IsCustom(h.object.Listable) || h.object.Kind == "StatefulSet")
	})
	for _, o := range created {
		if _, listed := found[o.Namespace]; !listed && !ledger.isMade(o.Namespace) {
			// Claims that cannot be listed could not be removed either.
			found[o.Namespace], _ = remove.List(ctx, p.suite.client, []kube.Listable{claims}, o.Namespace, "")
		}
		h, record := ledger.history(o.UID), p.suite.record.Add
		if h.kept {
			record = p.suite.record.Keep
		}
		for _, claim := range found[o.Namespace] {
			if !isClaimFor(claim, o) {
				continue
			}
			if err := record(claim, h.scenario); err != nil {
				p.notes.add(h.scenario, noteUnrecorded(err), claim)
			}
		}
	}
}

// isClaimFor reports whether a claim has no owner, is no older than an object, and is named as one of a StatefulSet that is
// named after that object: TEMPLATE-NAME-ORDINAL, or with a suffix after NAME.
func isClaimFor(claim, o remove.Object) bool {
	return len(claim.OwnerReferences) == 0 && claim.DeletionTimestamp == nil && !claim.CreationTimestamp.Before(&o.CreationTimestamp) &&
		regexp.MustCompile(`-`+regexp.QuoteMeta(o.Name)+`-(.*-)?\d+$`).MatchString(claim.Name)
}
