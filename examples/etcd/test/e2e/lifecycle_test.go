package e2e_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// TestLifecycle covers every pair of axis values in at least one row, except for backup TLS with backups off.
func TestLifecycle(t *testing.T) {
	e2e.NewMatrix(usual()...).
		Axis("reconcile", "manual", "auto").
		Axis("members", "1", "3").
		Axis("backup", "none", "local", "s3").
		Axis("client-tls", "off", "on").
		Axis("peer-tls", "off", "on").
		Axis("backup-tls", "off", "on").
		With("reconcile=auto", autoReconcile).
		Only(
			"reconcile=manual,members=1,backup=none,client-tls=off,peer-tls=off,backup-tls=off",
			"reconcile=manual,members=1,backup=none,client-tls=on,peer-tls=on,backup-tls=off",
			"reconcile=manual,members=1,backup=local,client-tls=off,peer-tls=off,backup-tls=off",
			"reconcile=manual,members=1,backup=local,client-tls=on,peer-tls=off,backup-tls=on",
			"reconcile=manual,members=1,backup=s3,client-tls=off,peer-tls=on,backup-tls=off",
			"reconcile=manual,members=1,backup=s3,client-tls=on,peer-tls=on,backup-tls=on",
			"reconcile=manual,members=3,backup=none,client-tls=off,peer-tls=off,backup-tls=off",
			"reconcile=manual,members=3,backup=local,client-tls=off,peer-tls=on,backup-tls=on",
			"reconcile=manual,members=3,backup=local,client-tls=on,peer-tls=on,backup-tls=off",
			"reconcile=manual,members=3,backup=s3,client-tls=on,peer-tls=off,backup-tls=on",
			"reconcile=auto,members=1,backup=none,client-tls=off,peer-tls=on,backup-tls=off",
			"reconcile=auto,members=1,backup=none,client-tls=on,peer-tls=off,backup-tls=off",
			"reconcile=auto,members=1,backup=local,client-tls=off,peer-tls=off,backup-tls=on",
			"reconcile=auto,members=1,backup=local,client-tls=on,peer-tls=on,backup-tls=on",
			"reconcile=auto,members=1,backup=s3,client-tls=off,peer-tls=off,backup-tls=on",
			"reconcile=auto,members=1,backup=s3,client-tls=on,peer-tls=off,backup-tls=off",
			"reconcile=auto,members=3,backup=none,client-tls=on,peer-tls=on,backup-tls=off",
			"reconcile=auto,members=3,backup=local,client-tls=on,peer-tls=off,backup-tls=off",
			"reconcile=auto,members=3,backup=s3,client-tls=off,peer-tls=off,backup-tls=off",
			"reconcile=auto,members=3,backup=s3,client-tls=on,peer-tls=on,backup-tls=on",
		).
		Run(t, func(t *testing.T, s *e2e.Scenario, row e2e.Combination) {
			c := newCluster(t, s, "db", map[string]int32{"1": 1, "3": 3}[row["members"]])
			c.auto = row["reconcile"] == "auto"
			c.Spec.TLS = v1alpha1.TLS{
				Client: c.secret("client", row["client-tls"]),
				Peer:   c.secret("peer", row["peer-tls"]),
				Backup: c.secret("backup", row["backup-tls"]),
			}
			if provide := providers[row["backup"]]; provide != nil {
				c.Spec.Backup = &v1alpha1.Backup{Store: provide(s)}
			}
			c.start().check()

			// A reconcile puts back what is missing, and disturbs nothing else.
			service := &corev1.Service{ObjectMeta: named(c.Name)}
			s.WithoutRestarts(func() {
				s.Delete(service)
				c.change(nothing)
				s.WaitExists(service)
			})

			c.hibernateAndWake()
			if c.Spec.Backup != nil {
				c.backUp()
			}

			s.Delete(c.Etcd)
			s.WaitDeleted(service)
			s.WaitDeleted(&appsv1.StatefulSet{ObjectMeta: named(c.Name)})
			for i := range c.Spec.Replicas {
				s.WaitDeleted(&corev1.Pod{ObjectMeta: named(c.Member(i))})
				s.WaitDeleted(&corev1.PersistentVolumeClaim{ObjectMeta: named("data-" + c.Member(i))})
			}
		})
}

func TestSpecChange(t *testing.T) {
	e2e.NewMatrix(usual()...).
		Axis("reconcile", "manual", "auto").
		With("reconcile=auto", autoReconcile).
		Run(t, func(t *testing.T, s *e2e.Scenario, row e2e.Combination) {
			c := newCluster(t, s, "db", 1)
			c.auto, c.Spec.Quota = row["reconcile"] == "auto", new(resource.MustParse("100M"))
			c.start().wantQuota(100e6)
			raise := func() { s.Update(c.Etcd, func() { c.Spec.Quota = new(resource.MustParse("200M")) }) }

			if c.auto {
				raise()
				c.awaitApplied()
			} else {
				s.WithoutRestarts(raise)
				e2e.WaitFor(s, c.Etcd, "the change to be noticed", func(*v1alpha1.Etcd) bool { return c.reconciled().Reason == v1alpha1.ReasonNotAsked })
				c.wantQuota(100e6)
				c.change(nothing)
			}
			c.wantQuota(200e6)
			c.check()
		})
}

func (c *cluster) wantQuota(want int64) {
	c.t.Helper()
	status := call(c, 0, "with its status", func(ctx context.Context, etcd *clientv3.Client) (*clientv3.StatusResponse, error) {
		return etcd.Status(ctx, etcd.Endpoints()[0])
	})
	if status.DbSizeQuota != want {
		c.t.Fatalf("etcd's quota is %d; want %d", status.DbSizeQuota, want)
	}
}

func TestScaleOut(t *testing.T) {
	e2e.NewMatrix(usual()...).
		Axis("tls-before", "off", "on").
		Axis("tls-after", "off", "on").
		Exclude("tls-before=on,tls-after=off").
		Run(t, func(t *testing.T, s *e2e.Scenario, row e2e.Combination) {
			c := newCluster(t, s, "db", 1)
			secure := func(state string) v1alpha1.TLS {
				return v1alpha1.TLS{Client: c.secret("client", state), Peer: c.secret("peer", state)}
			}
			tls := secure(row["tls-before"])
			c.Spec.TLS = tls
			c.start()

			if row["tls-after"] != row["tls-before"] {
				tls = secure(row["tls-after"])
			}
			c.change(func(spec *v1alpha1.EtcdSpec) { spec.Replicas, spec.TLS = 3, tls })
			c.check()
			c.hibernateAndWake()
		})
}

func TestBadSpec(t *testing.T) {
	s := e2e.New(t, usual()...)
	c := newCluster(t, s, "db", 1).start()
	good, secret := c.pod(0), c.secret("client", "on")

	c.ask(func(spec *v1alpha1.EtcdSpec) { spec.TLS.Client = "misspelt" })
	e2e.WaitFor(s, c.pod(0), "a replacement that cannot start", func(pod *corev1.Pod) bool {
		return pod.UID != good.UID && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Waiting != nil
	})
	s.WaitCondition(c.Etcd, v1alpha1.Ready, metav1.ConditionFalse)
	if c.reconciled().Status != metav1.ConditionFalse {
		t.Fatalf("the bad spec counts as applied: %+v", c.reconciled())
	}

	c.change(func(spec *v1alpha1.EtcdSpec) { spec.TLS.Client = secret })
	c.check()
}
