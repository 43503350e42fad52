package e2e_test

import (
	"testing"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

func TestCrashAfterAdd(t *testing.T)    { crashWhileScaling(t, "AfterMemberAdded", 1, 3) }
func TestCrashAfterRemove(t *testing.T) { crashWhileScaling(t, "AfterMemberRemoved", 3, 1) }

// crashWhileScaling kills the operator between its change to etcd and its change to the StatefulSet.
func crashWhileScaling(t *testing.T, failpoint string, from, to int32) {
	s := e2e.New(t, usual(e2e.Alone())...)
	c := newCluster(t, s, "db", from).start()
	crash := s.CrashAt(failpoint)

	c.ask(replicas(to))
	crash.Wait()

	c.awaitApplied()
	c.check()
	if got := c.statefulSet().Status.Replicas; got != to {
		t.Errorf("the StatefulSet has %d pods; want %d", got, to)
	}
}

func TestUpgrade(t *testing.T) {
	s := e2e.New(t, usual(e2e.StartOn(e2e.Previous))...)
	c := newCluster(t, s, "db", 1).start()

	for _, version := range []e2e.Version{e2e.Working, e2e.Previous} {
		before, written := c.pod(0), c.write(1)
		// Each version has its own member image. With the same one, a restart could not be noticed.
		s.WithoutRestarts(func() {
			s.SwitchTo(version)
			e2e.WaitFor(s, c.Etcd, "this version's status, with another image", func(e *v1alpha1.Etcd) bool {
				return e.Status.AvailableImage != before.Spec.Containers[0].Image && e.Status.Revision >= written
			})
		})
		c.check()

		c.change(nothing)
		if after := c.pod(0); after.UID == before.UID || after.Spec.Containers[0].Image != c.Status.AvailableImage {
			t.Fatalf("after a reconcile the member runs %s; want a new pod with %s", after.Spec.Containers[0].Image, c.Status.AvailableImage)
		}
		c.check()
	}
}
