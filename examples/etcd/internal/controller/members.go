package controller

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// A step is the next thing to do about a running cluster's members.
type step string

const (
	repair  step = "repair"
	promote step = "promote"
	await   step = "await"
	add     step = "add"
	remove  step = "remove"
	rest    step = "rest"
)

// nextStep changes one member at a time, the last, and only while the others are healthy.
func nextStep(members []*etcdserverpb.Member, replicas, wanted int32, healthy bool) step {
	learning := slices.ContainsFunc(members, (*etcdserverpb.Member).GetIsLearner)
	switch {
	case int32(len(members)) != replicas:
		return repair
	case learning && wanted < replicas:
		return remove
	case learning:
		return promote
	case !healthy:
		return await
	case wanted > replicas:
		return add
	case wanted < replicas:
		return remove
	}
	return rest
}

// changeMembers always changes etcd first and the StatefulSet second. So where a crash comes
// between the two, etcd's list is the one to follow, whether it is the longer or the shorter.
func (r *EtcdReconciler) changeMembers(ctx context.Context, c *cluster) error {
	members, replicas := c.etcd.members, *c.set.Spec.Replicas
	ask, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	switch nextStep(members, replicas, c.Spec.Replicas, rolledOut(c.set)) {
	case repair:
		if !r.Repair {
			return stuck("etcd's member list has %d and the StatefulSet has %d", len(members), replicas)
		}
		ctrl.LoggerFrom(ctx).Info("Repairing the StatefulSet", "members", len(members), "replicas", replicas)
		return r.scale(ctx, c.set, int32(len(members)))

	case promote:
		// etcd refuses until the learner has caught up.
		if _, err := c.etcd.MemberPromote(ask, c.memberID(replicas-1)); err != nil {
			return waiting("promoting %s: %v", c.Member(replicas-1), err)
		}
		return waiting("%s has been promoted", c.Member(replicas-1))

	case await:
		return waiting("not every member is ready and up to date")

	case add:
		if err := r.dropVolume(ctx, c, replicas); err != nil {
			return err
		}
		// etcd refuses a change until its members have been in touch for some seconds.
		if _, err := c.etcd.MemberAddAsLearner(ask, []string{c.URL(replicas, v1alpha1.PeerPort, c.Spec.TLS.Peer)}); err != nil {
			return waiting("adding %s: %v", c.Member(replicas), err)
		}
		// gofail: var AfterMemberAdded struct{}

		return r.scale(ctx, c.set, replicas+1)

	case remove:
		if _, err := c.etcd.MemberRemove(ask, c.memberID(replicas-1)); err != nil {
			return waiting("removing %s: %v", c.Member(replicas-1), err)
		}
		// gofail: var AfterMemberRemoved struct{}

		return r.scale(ctx, c.set, replicas-1)
	}
	return nil
}

// memberID finds a member by its peer URL, since a member has no name until it has started.
func (c *cluster) memberID(ordinal int32) uint64 {
	for _, member := range c.etcd.members {
		if strings.Contains(member.PeerURLs[0], "//"+c.Host(ordinal)+":") {
			return member.ID
		}
	}
	return 0
}

// dropVolume deletes a former member's volume, and returns nil once it is gone. etcd would refuse a new member
// that starts with the old data.
func (r *EtcdReconciler) dropVolume(ctx context.Context, c *cluster, ordinal int32) error {
	claim := &corev1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name = c.Namespace, dataVolume+"-"+c.Member(ordinal)
	if err := r.Delete(ctx, claim); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return waiting("the old volume of %s is being deleted", c.Member(ordinal))
}
