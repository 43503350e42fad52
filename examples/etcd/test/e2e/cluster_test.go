// Package e2e_test holds the scenarios of the etcd operator. This file is what they share.
package e2e_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/devloop-k8s/devloop/e2e"
	"github.com/devloop-k8s/devloop/e2e/pki"
	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// usual holds the options of every scenario. Its timeouts are long, since pods start slowly while a small
// machine starts many.
func usual(more ...e2e.Option) []e2e.Option {
	return append([]e2e.Option{e2e.Scheme(v1alpha1.AddToScheme), e2e.NeedsPods(), e2e.WaitTimeout(4 * time.Minute)}, more...)
}

var autoReconcile = e2e.Profile("auto-reconcile")

// cluster is an Etcd, and the data that it should hold.
type cluster struct {
	*v1alpha1.Etcd
	t *testing.T
	s *e2e.Scenario
	// auto is set where the operator needs no annotation.
	auto bool
	ca   *pki.CA
	data map[string]string
}

func newCluster(t *testing.T, s *e2e.Scenario, name string, replicas int32) *cluster {
	etcd := &v1alpha1.Etcd{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: s.Namespace}, Spec: v1alpha1.EtcdSpec{Replicas: replicas}}
	return &cluster{Etcd: etcd, t: t, s: s, ca: pki.NewCA(t, name), data: map[string]string{}}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// secret makes a certificate for one of the members' ports if the switch is "on", and returns its name.
func (c *cluster) secret(port, state string) string {
	c.t.Helper()
	if state != "on" {
		return ""
	}
	secret := c.ca.Peer(c.Host(0), c.Host(1), c.Host(2)).Secret(c.Name + "-" + port)
	c.s.Apply(secret)
	return secret.Name
}

// tlsConfig is nil for a port that has no Secret.
func (c *cluster) tlsConfig(secret string) *tls.Config {
	if secret == "" {
		return nil
	}
	return c.ca.Client("scenario").TLSConfig()
}

// start creates the cluster, times that, and writes to it.
func (c *cluster) start() *cluster {
	c.t.Helper()
	c.s.Time("startup-"+c.Name, func() {
		c.annotate()
		c.s.Apply(c.Etcd)
		c.awaitApplied()
	})
	// The operator sets the metric only after its status update has returned, so it may lag the status.
	var seconds float64
	c.s.Eventually("the start-up's metric", func(context.Context) error {
		var found bool
		seconds, found = c.s.Metric("etcd_operator_startup_seconds", "namespace="+c.Namespace, "name="+c.Name)
		if !found || seconds == 0 {
			return errors.New("it is not set")
		}
		return nil
	})
	if seconds <= 0 || seconds != c.Status.Startup.Seconds() {
		c.t.Fatalf("the start-up took %v by the metric, and %v by the status", seconds, c.Status.Startup)
	}
	c.write(3)
	return c
}

func (c *cluster) annotate() {
	if !c.auto {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.ReconcileAnnotation, "now")
	}
}

// ask changes the spec, and asks for a reconcile where that is needed.
func (c *cluster) ask(change func(*v1alpha1.EtcdSpec)) {
	c.t.Helper()
	c.s.Update(c.Etcd, func() {
		change(&c.Spec)
		c.annotate()
	})
}

// change changes the spec, and returns once the operator has applied it.
func (c *cluster) change(change func(*v1alpha1.EtcdSpec)) {
	c.t.Helper()
	c.ask(change)
	c.awaitApplied()
}

func replicas(n int32) func(*v1alpha1.EtcdSpec) {
	return func(spec *v1alpha1.EtcdSpec) { spec.Replicas = n }
}

func nothing(*v1alpha1.EtcdSpec) {}

// reconciled is the condition for the present spec, or an empty one.
func (c *cluster) reconciled() metav1.Condition {
	if found := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.Reconciled); found != nil && found.ObservedGeneration == c.Generation {
		return *found
	}
	return metav1.Condition{}
}

// awaitApplied waits until the spec is applied. It fails at once if the operator reports that it is stuck.
func (c *cluster) awaitApplied() {
	c.t.Helper()
	e2e.WaitFor(c.s, c.Etcd, "the spec to be applied", func(e *v1alpha1.Etcd) bool {
		return c.reconciled().Reason == v1alpha1.ReasonStuck ||
			c.reconciled().Status == metav1.ConditionTrue && !metav1.HasAnnotation(e.ObjectMeta, v1alpha1.ReconcileAnnotation)
	})
	if c.reconciled().Reason == v1alpha1.ReasonStuck {
		c.t.Fatalf("the operator is stuck: %s", c.reconciled().Message)
	}
	if c.Spec.Replicas > 0 {
		c.s.WaitCondition(c.Etcd, v1alpha1.Ready, metav1.ConditionTrue)
	}
}

// call waits for a member's answer, as any client of etcd must through an election or a restart.
// Check the answer afterwards: a wrong one is a failure, and no reason to ask again.
func call[Answer any](c *cluster, ordinal int32, what string, request func(context.Context, *clientv3.Client) (Answer, error)) (answer Answer) {
	c.t.Helper()
	secret := c.Spec.TLS.Client
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints: []string{c.URL(ordinal, v1alpha1.ClientPort, secret)}, TLS: c.tlsConfig(secret), Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return c.s.Dial(ctx, "tcp", address) }),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Second, MaxDelay: time.Second}, MinConnectTimeout: time.Minute}),
		},
	})
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = etcd.Close() }()
	c.s.Eventually(c.Member(ordinal)+" to answer "+what, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		answer, err = request(ctx, etcd)
		return err
	})
	return answer
}

// write adds n keys, and returns the last revision.
func (c *cluster) write(n int) int64 {
	c.t.Helper()
	want := len(c.data) + n
	return call(c, 0, "the writes", func(ctx context.Context, etcd *clientv3.Client) (revision int64, err error) {
		for len(c.data) < want {
			key, value := fmt.Sprint("key-", len(c.data)), fmt.Sprintf("value %d of %s", len(c.data), c.Namespace)
			put, err := etcd.Put(ctx, key, value)
			if err != nil {
				return 0, err
			}
			c.data[key], revision = value, put.Header.Revision
		}
		return revision, nil
	})
}

// check asks etcd itself whether it has the members of the spec, whether each has all the data, and whether it
// accepts writes.
func (c *cluster) check() {
	c.t.Helper()
	list := call(c, 0, "with its members", func(ctx context.Context, etcd *clientv3.Client) (*clientv3.MemberListResponse, error) {
		return etcd.MemberList(ctx)
	})
	var voters, want []string
	for _, member := range list.Members {
		if !member.IsLearner {
			voters = append(voters, strings.Join(member.PeerURLs, ","))
		}
	}
	for i := range c.Spec.Replicas {
		want = append(want, c.URL(i, v1alpha1.PeerPort, c.Spec.TLS.Peer))
	}
	slices.Sort(voters)
	if !slices.Equal(voters, want) || len(list.Members) != len(want) {
		c.t.Fatalf("the members are %v; want the voters %v", list.Members, want)
	}
	for i := range c.Spec.Replicas {
		found := call(c, i, "with its keys", func(ctx context.Context, etcd *clientv3.Client) (*clientv3.GetResponse, error) {
			return etcd.Get(ctx, "key-", clientv3.WithPrefix())
		})
		data := map[string]string{}
		for _, pair := range found.Kvs {
			data[string(pair.Key)] = string(pair.Value)
		}
		if !maps.Equal(data, c.data) {
			c.t.Fatalf("%s holds %v; want %v", c.Member(i), data, c.data)
		}
	}
	c.write(1)
}

func (c *cluster) pod(ordinal int32) *corev1.Pod {
	c.t.Helper()
	pod := &corev1.Pod{ObjectMeta: named(c.Member(ordinal))}
	c.s.WaitExists(pod)
	return pod
}

func (c *cluster) statefulSet() *appsv1.StatefulSet {
	c.t.Helper()
	set := &appsv1.StatefulSet{ObjectMeta: named(c.Name)}
	c.s.WaitExists(set)
	return set
}

// hibernateAndWake scales to zero and back. It checks that no pod is left in between, and that the data
// survives.
func (c *cluster) hibernateAndWake() {
	c.t.Helper()
	size := c.Spec.Replicas
	c.change(replicas(0))
	var pods corev1.PodList
	if err := c.s.Client.List(c.s.Context(), &pods, client.MatchingLabels{"app.kubernetes.io/instance": c.Name}); err != nil || len(pods.Items) > 0 {
		c.t.Fatalf("the hibernating cluster has %d pods (%v)", len(pods.Items), err)
	}
	c.change(replicas(size))
	c.check()
}
