package cluster

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/pki"
)

// The files of the pki folder. etcd has its own CA, so that a client of the API server cannot bypass RBAC by talking to
// etcd.
const (
	clusterCA  = "ca.crt"
	serverCert = "server.crt"
	serverKey  = "server.key"
	adminCert  = "admin.crt"
	adminKey   = "admin.key"
	etcdCA     = "etcd-ca.crt"
	etcdCert   = "etcd.crt"
	etcdKey    = "etcd.key"
	tokenKey   = "token.key"
	// The API server identifies itself with these to the server of an APIService.
	proxyCA   = "front-proxy-ca.crt"
	proxyCert = "front-proxy.crt"
	proxyKey  = "front-proxy.key"
)

var pkiFiles = []string{clusterCA, serverCert, serverKey, adminCert, adminKey, etcdCA, etcdCert, etcdKey, tokenKey}

// ensureCredentials replaces all certificates and keys if any is missing or damaged. etcd's data stays valid.
func ensureCredentials(dir string) error {
	if credentialsComplete(dir) {
		return ensureProxyCredentials(dir)
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	var errs []error
	write := func(file string, content []byte, err error) {
		if err == nil {
			err = disk.WritePrivate(filepath.Join(dir, file), content)
		}
		errs = append(errs, err)
	}
	// A CA's key is never written, so nothing else can be signed with it.
	newCA := func(certFile, name string) *pki.Pair {
		ca, err := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true}, nil)
		write(certFile, ca.Cert, err)
		return &ca
	}
	issue := func(ca *pki.Pair, certFile, keyFile string, subject pkix.Name, usage ...x509.ExtKeyUsage) {
		template := x509.Certificate{Subject: subject, ExtKeyUsage: usage}
		if slices.Contains(usage, x509.ExtKeyUsageServerAuth) {
			template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)}
		}
		pair, err := pki.Sign(template, ca)
		write(keyFile, pair.Key, err)
		write(certFile, pair.Cert, err)
	}
	server, client := x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	ca := newCA(clusterCA, "devloop cluster CA")
	issue(ca, serverCert, serverKey, pkix.Name{CommonName: "devloop control plane"}, server)
	issue(ca, adminCert, adminKey, pkix.Name{CommonName: "devloop-admin", Organization: []string{"system:masters"}}, client)
	issue(newCA(etcdCA, "devloop etcd CA"), etcdCert, etcdKey, pkix.Name{CommonName: "devloop etcd"}, server, client)
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	write(tokenKey, key, err)
	if err := cmp.Or(errs...); err != nil {
		return fmt.Errorf("make the cluster's certificates: %w", err)
	}
	return ensureProxyCredentials(dir)
}

// ensureProxyCredentials is apart from the rest, so that a cluster that an earlier devloop made keeps its other credentials.
func ensureProxyCredentials(dir string) error {
	if holdsPEM(dir, proxyCA, proxyCert, proxyKey) {
		return nil
	}
	ca, err := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "devloop front proxy CA"}, IsCA: true}, nil)
	if err != nil {
		return err
	}
	client, err := pki.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "front-proxy-client"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, &ca)
	if err != nil {
		return err
	}
	return errors.Join(disk.WritePrivate(filepath.Join(dir, proxyCA), ca.Cert),
		disk.WritePrivate(filepath.Join(dir, proxyCert), client.Cert), disk.WritePrivate(filepath.Join(dir, proxyKey), client.Key))
}

func credentialsComplete(dir string) bool { return holdsPEM(dir, pkiFiles...) }

func holdsPEM(dir string, files ...string) bool {
	return !slices.ContainsFunc(files, func(file string) bool {
		content, _ := os.ReadFile(filepath.Join(dir, file))
		block, _ := pem.Decode(content)
		return block == nil
	})
}

// connect returns an administrator's client and kubeconfig for the server on a loopback port.
func (e *embedded) connect(port int) (*coreclient.CoreV1Client, []byte, error) {
	ca, caErr := os.ReadFile(e.pki(clusterCA))
	cert, certErr := os.ReadFile(e.pki(adminCert))
	key, keyErr := os.ReadFile(e.pki(adminKey))
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, nil, err
	}
	name := e.o.Config.Name
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + loopback(port), CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, nil, err
	}
	client, err := connect(kubeconfig, requestTimeout)
	return client, kubeconfig, err
}
