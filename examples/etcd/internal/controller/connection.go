package controller

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

const etcdTimeout = 5 * time.Second

// connection is a client of an etcd cluster, with the cluster's state at the time of connecting.
type connection struct {
	*clientv3.Client
	members  []*etcdserverpb.Member
	revision int64
}

func (c *connection) close() { _ = c.Close() }

// connect dials the first member, which is never removed, by its DNS name. It takes the TLS settings from that
// member's pod, because those in the spec may not have been applied yet.
func (r *EtcdReconciler) connect(ctx context.Context, e *v1alpha1.Etcd) (*connection, error) {
	var pod corev1.Pod
	err := r.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: e.Member(0)}, &pod)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	ready := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Ready })
	if !ready || pod.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the pod %s is not ready", e.Member(0))
	}
	secret := secretOf(pod.Spec, clientTLS)
	// With no dialer of our own, gRPC honours HTTPS_PROXY, which is how host mode reaches the cluster.
	config := clientv3.Config{Endpoints: []string{e.URL(0, v1alpha1.ClientPort, secret)}, Logger: zap.NewNop()}
	if secret != "" {
		config.TLS, err = r.tlsConfig(ctx, client.ObjectKey{Namespace: e.Namespace, Name: secret})
		if err != nil {
			return nil, fmt.Errorf("read the Secret %s: %w", secret, err)
		}
	}
	c := &connection{}
	c.Client, err = clientv3.New(config)
	if err != nil {
		return nil, err
	}
	if err := c.look(ctx); err != nil {
		c.close()
		return nil, fmt.Errorf("ask %s: %w", e.Member(0), err)
	}
	return c, nil
}

func (c *connection) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	list, err := c.MemberList(ctx)
	if err != nil {
		return err
	}
	status, err := c.Get(ctx, "any", clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	c.members, c.revision = list.Members, status.Header.Revision
	return nil
}

func (r *EtcdReconciler) tlsConfig(ctx context.Context, key client.ObjectKey) (*tls.Config, error) {
	var secret corev1.Secret
	if err := r.Get(ctx, key, &secret); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(secret.Data["ca.crt"])
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots}, err
}
