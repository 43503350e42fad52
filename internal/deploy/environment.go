package deploy

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// liveEnvironment is the environment of a real cluster and of this machine.
type liveEnvironment struct {
	kube    *kube.Client
	applier *apply.Applier
	// images is nil if no image can reach the cluster.
	images    *nodeimage.Loader
	operators *Operators
	shared    bool
	// lockDir holds a lock file for each port, and portLocks are the ones that this process has locked for each operator.
	lockDir   string
	portLocks map[string][]*flock.Flock
}

func (e *liveEnvironment) loadImage(ctx context.Context, request nodeimage.Request) (string, error) {
	return e.images.Load(ctx, request)
}

func (e *liveEnvironment) isNamespaced(kind schema.GroupVersionKind) (bool, error) {
	mapping, err := e.kube.Mapping(kind)
	return err == nil && mapping.Scope.Name() == meta.RESTScopeNameNamespace, err
}

// hasCertManager looks for the controller. The CRDs prove nothing: an operator that only watches Certificates installs them too.
func (e *liveEnvironment) hasCertManager(ctx context.Context) (bool, error) {
	deployments, err := e.kube.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
	return err == nil && slices.ContainsFunc(deployments.Items, isCertManager), err
}

// clusterCA asks a shared cluster which CA its pods trust, since the kubeconfig's may be a proxy's, or absent.
func (e *liveEnvironment) clusterCA(ctx context.Context) ([]byte, error) {
	if !e.shared || e.images == nil {
		return e.kube.Config.CAData, nil
	}
	ctx, cancel := context.WithTimeout(ctx, apply.SettleTimeout)
	defer cancel()
	published, err := e.kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, kube.RootCAConfigMap, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the CA that pods trust: %w", err)
	}
	return []byte(published.Data[corev1.ServiceAccountRootCAKey]), nil
}

func (e *liveEnvironment) userName(ctx context.Context) (string, error) {
	review, err := e.kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo.Username, err
}

func (e *liveEnvironment) isForeignNamespace(ctx context.Context, name string) (bool, error) {
	live, err := e.applier.Foreign(ctx, apply.NamespaceRef(name))
	return live != nil, err
}

func (e *liveEnvironment) ownObjects(spec *runner.Spec) []apply.Ref {
	return runner.OwnObjects(e.applier, e.operators.common.Checkout, spec)
}

// reservePort takes a lock so that no other operator, of this project or another, takes the port while this one restarts.
func (e *liveEnvironment) reservePort(operator string, port int) bool {
	lock := flock.New(filepath.Join(e.lockDir, fmt.Sprintf("port-%d.lock", port)))
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	e.portLocks[operator] = append(e.portLocks[operator], lock)
	// macOS lets a loopback listener share its port with a wildcard listener, so listening alone proves nothing.
	address := fmt.Sprintf("127.0.0.1:%d", port)
	if conn, err := net.Dial("tcp", address); err == nil {
		_ = conn.Close()
		return false
	}
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func (e *liveEnvironment) releaseIdlePorts(operator string) bool {
	if e.operators.occupiesHostPorts(operator) {
		return false
	}
	for _, lock := range e.portLocks[operator] {
		_ = lock.Close()
	}
	delete(e.portLocks, operator)
	return true
}
