package deploy

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

const (
	// tokenLife outlasts a night's suspend. client-go reads a token file again every minute.
	tokenLife    = 24 * time.Hour
	tokenRenewal = time.Minute
)

func (d *Deployer) hostKubeconfig() string { return filepath.Join(d.hostDir(), "kubeconfig") }

func (d *Deployer) hostToken() string { return filepath.Join(d.hostDir(), "token") }

func serviceAccount(operator manifest.Operator) string {
	return cmp.Or(operator.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
}

// issueToken writes a token of the operator's ServiceAccount, and keeps it fresh.
func (d *Deployer) issueToken(ctx context.Context, p *plan) error {
	if d.host.stopRefresh != nil {
		d.host.stopRefresh()
	}
	namespace, account := p.operator.Deployment.Namespace, serviceAccount(p.operator)
	renew := func(ctx context.Context) error {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLife.Seconds()))}}
		issued, err := d.kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return disk.WritePrivate(d.hostToken(), []byte(issued.Status.Token))
	}
	var err error
	// A new namespace gets its default account later, once the cluster's controllers have started.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, settleTimeout, true, func(context.Context) (bool, error) {
		err = renew(ctx)
		return !apierrors.IsNotFound(err) || account != "default", nil
	})
	if err != nil {
		return fmt.Errorf("get a token for the operator's ServiceAccount %s/%s, which the manifests must define: %w", namespace, account, err)
	}
	refresh, stop := context.WithCancel(d.life)
	d.host.stopRefresh = stop
	go func() {
		// A failure is left to the next renewal, which comes long before the token expires.
		_ = wait.PollUntilContextCancel(refresh, tokenRenewal, false, func(ctx context.Context) (bool, error) {
			_ = renew(ctx)
			return false, nil
		})
	}()
	return nil
}

// writeKubeconfig leads the operator to the API server, through the tap unless that is off.
func (d *Deployer) writeKubeconfig(ctx context.Context, p *plan) error {
	private, err := clientcmd.LoadFromFile(d.Cluster.Info().Kubeconfig)
	if err != nil {
		return err
	}
	server, spec := private.Clusters[private.Contexts[private.CurrentContext].Cluster], p.tap.spec
	if p.tap.on() {
		spec.Upstream, spec.CA = server.Server, server.CertificateAuthorityData
		spec.ServerName, spec.Insecure, spec.Proxy = server.TLSServerName, server.InsecureSkipTLSVerify, server.ProxyURL
	}
	address, err := d.local.OpenTap(ctx, spec)
	if err != nil {
		return err
	} else if address != "" {
		server = &clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: p.tap.trust}
	}
	const name = "devloop"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: d.hostToken()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: p.operator.Deployment.Namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return disk.WritePrivate(d.hostKubeconfig(), content)
}
