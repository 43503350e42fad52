package cluster

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// loginTimeout is long, because a credential plugin may prompt the user.
const loginTimeout = 2 * time.Minute

// connection is a client of the cluster to which a source points now, with that cluster's UID.
type connection struct {
	*coreclient.CoreV1Client
	source
	kubeconfig []byte
	uid        string
}

// reconnect connects, and fails if the cluster is not the recorded one. With a zero record, any cluster will do.
func (s source) reconnect(ctx context.Context, o Options, was existingRecord) (*connection, error) {
	kubeconfig, err := s.extract()
	if err != nil {
		return nil, err
	}
	client, err := connect(kubeconfig, loginTimeout)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	system, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w\ncheck that the cluster answers, and that you are logged in as one of its administrators", s, err)
	}
	switch uid := string(system.UID); {
	case was.UID == "", was.UID == uid:
		return &connection{CoreV1Client: client, source: s, kubeconfig: kubeconfig, uid: uid}, nil
	case s != was.source:
		return nil, fmt.Errorf("this checkout already uses the cluster of %s; to change to %s, run `devloop down` first", was.source, s)
	}
	return nil, fmt.Errorf("%s now leads to another cluster than the one that devloop has used, and devloop leaves it alone\n"+
		"point the context back and run `devloop down`, or, if that cluster is gone for good, remove %s", s, recordPath(o.StateDir))
}

// source is the kubeconfig file and context by which the user names an existing cluster.
type source struct {
	// File is an absolute path.
	File    string `json:"file"`
	Context string `json:"context"`
}

func (s source) String() string { return fmt.Sprintf("the context %s of %s", s.Context, s.File) }

func (o Options) source() (source, error) {
	s := source{File: o.Config.Kubeconfig, Context: o.Config.Context}
	if below, ok := strings.CutPrefix(s.File, "~/"); ok {
		s.File = filepath.Join(child.Getenv(o.Env, "HOME"), below)
	}
	// Without a context, client-go would use the file's current context, which may be any cluster.
	if !filepath.IsAbs(s.File) || s.Context == "" {
		const reason = "an existing cluster needs cluster.kubeconfig and cluster.context; set both, and HOME if the path starts with ~/"
		return s, &config.Error{Reason: reason}
	}
	return s, nil
}

// extract returns a kubeconfig that has only this context and works from any folder. It inlines certificates, but refers
// to a token file or a credential plugin by path, so that renewed credentials are picked up.
func (s source) extract() ([]byte, error) {
	refuse := func(format string, args ...any) ([]byte, error) {
		return nil, &config.Error{File: s.File, Reason: fmt.Sprintf(format, args...)}
	}
	file, err := clientcmd.LoadFromFile(s.File)
	if err != nil {
		return refuse("%v; set cluster.kubeconfig to a kubeconfig that kubectl can read", err)
	}
	entry := file.Contexts[s.Context]
	if entry == nil {
		return refuse("it has no context %q; set cluster.context to one of %q", s.Context, slices.Sorted(maps.Keys(file.Contexts)))
	}
	if user := file.AuthInfos[entry.AuthInfo]; user != nil && user.AuthProvider != nil {
		return refuse("the context %s logs in with the auth-provider %s, which writes to the kubeconfig; use an exec credential plugin",
			s.Context, user.AuthProvider.Name)
	}
	file.CurrentContext = s.Context
	confirmUsable := func(c *clientcmdapi.Config) error { return clientcmd.ConfirmUsable(*c, s.Context) }
	steps := []func(*clientcmdapi.Config) error{clientcmdapi.MinifyConfig, clientcmd.ResolveLocalPaths, clientcmdapi.FlattenConfig}
	for _, step := range append(steps, confirmUsable) {
		if err := step(file); err != nil {
			return refuse("the context %s: %v; repair it, or choose another in cluster.context", s.Context, err)
		}
	}
	return clientcmd.Write(*file)
}

// The keys of the claim, a ConfigMap that records which user and machine deployed a checkout. Objects are labelled with a
// hash of the checkout's path, so a colleague or a CI job with the same path could otherwise take them over.
const (
	claimHolder = "holder"
	claimToken  = "token"
)

func claimName(o Options) string { return "devloop-claim-" + o.CheckoutID }

// userAndHost identifies the claim's owner even if the record is lost. The token does so if the machine is renamed.
func userAndHost() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("user %d on %s", os.Getuid(), host)
}

func (c *connection) claim(ctx context.Context, o Options, token string) error {
	claims := c.ConfigMaps(metav1.NamespaceSystem)
	claim := &corev1.ConfigMap{
		// The label exempts the ConfigMap from the operator's own webhooks.
		ObjectMeta: metav1.ObjectMeta{Name: claimName(o), Labels: map[string]string{kube.LabelRole: kube.RoleRecord}},
		Data:       map[string]string{claimHolder: userAndHost(), claimToken: token},
	}
	_, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if err := c.checkClaim(ctx, o, token); err != nil {
			return err
		}
		_, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("%s: %w\ndevloop keeps its records in kube-system; log in as one of the cluster's administrators", c.source, err)
	}
	return nil
}

func (c *connection) checkClaim(ctx context.Context, o Options, token string) error {
	claim, err := c.ConfigMaps(metav1.NamespaceSystem).Get(ctx, claimName(o), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("%s: %w", c.source, err)
	case claim.Data[claimHolder] == userAndHost(), token != "" && claim.Data[claimToken] == token:
		return nil
	}
	return fmt.Errorf("%s uses the cluster %s from a checkout at the same path, so devloop could not tell its objects from yours\n"+
		"run `devloop down` there, or move this checkout; if that one is gone, deleting the ConfigMap kube-system/%s makes its objects yours",
		claim.Data[claimHolder], c.Context, claim.Name)
}
