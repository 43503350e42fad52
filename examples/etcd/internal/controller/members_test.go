package controller

import (
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestNextStep(t *testing.T) {
	for _, c := range []struct {
		name string
		// members has a v for each voter and an l for each learner.
		members          string
		replicas, wanted int32
		healthy          bool
		want             step
	}{
		{"as wanted", "vvv", 3, 3, true, rest},
		{"too few", "v", 1, 3, true, add},
		{"too many", "vvv", 3, 1, true, remove},
		{"no member is added beside one that is down", "vv", 2, 3, false, await},
		{"no member is removed beside one that is down", "vvv", 3, 1, false, await},
		{"a learner is never ready", "vl", 2, 3, false, promote},
		{"a learner that is no longer wanted", "vl", 2, 1, false, remove},
		{"a crash after adding", "vl", 1, 3, true, repair},
		{"a crash after removing", "vv", 3, 1, false, repair},
		{"a crash after removing, and a change of mind", "vv", 3, 3, true, repair},
	} {
		var members []*etcdserverpb.Member
		for _, kind := range c.members {
			members = append(members, &etcdserverpb.Member{IsLearner: kind == 'l'})
		}
		if got := nextStep(members, c.replicas, c.wanted, c.healthy); got != c.want {
			t.Errorf("%s: the step is %s; want %s", c.name, got, c.want)
		}
	}
}
