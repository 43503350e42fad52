package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// The files of the pki folder. etcd has an authority of its own, so that no client of the API
// server can get round RBAC.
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
)

var pkiFiles = []string{clusterCA, serverCert, serverKey, adminCert, adminKey, etcdCA, etcdCert, etcdKey, tokenKey}

// ensureCredentials makes a whole new set unless the present one is whole. etcd's data does not
// depend on it.
func ensureCredentials(dir string) error {
	if credentialsWhole(dir) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	w := pkiWriter{dir: dir}
	server, client := x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	ca := w.issue(nil, clusterCA, "", pkix.Name{CommonName: "devloop cluster CA"})
	w.issue(ca, serverCert, serverKey, pkix.Name{CommonName: "devloop control plane"}, server)
	w.issue(ca, adminCert, adminKey, pkix.Name{CommonName: "devloop-admin", Organization: []string{"system:masters"}}, client)
	ca = w.issue(nil, etcdCA, "", pkix.Name{CommonName: "devloop etcd CA"})
	w.issue(ca, etcdCert, etcdKey, pkix.Name{CommonName: "devloop etcd"}, server, client)
	w.newKey(tokenKey)
	if w.err != nil {
		return fmt.Errorf("make the cluster's certificates: %w", w.err)
	}
	return nil
}

func credentialsWhole(dir string) bool {
	return !slices.ContainsFunc(pkiFiles, func(file string) bool {
		content, _ := os.ReadFile(filepath.Join(dir, file))
		block, _ := pem.Decode(content)
		return block == nil
	})
}

// pkiWriter does nothing more after its first error.
type pkiWriter struct {
	dir string
	err error
}

type signer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// newKey keeps the key in memory only, where file is empty.
func (w *pkiWriter) newKey(file string) (key *ecdsa.PrivateKey) {
	if w.err != nil {
		return nil
	}
	if key, w.err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); w.err != nil || file == "" {
		return key
	}
	var encoded []byte
	if encoded, w.err = keyutil.MarshalPrivateKeyToPEM(key); w.err == nil {
		w.err = disk.WritePrivate(filepath.Join(w.dir, file), encoded)
	}
	return key
}

// issue makes an authority where ca is nil.
func (w *pkiWriter) issue(ca *signer, certFile, keyFile string, subject pkix.Name, usage ...x509.ExtKeyUsage) *signer {
	key := w.newKey(keyFile)
	if w.err != nil {
		return nil
	}
	issued := &signer{key: key, cert: &x509.Certificate{
		Subject:               subject,
		NotBefore:             time.Now().AddDate(0, 0, -1),
		NotAfter:              time.Now().AddDate(10, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           usage,
		BasicConstraintsValid: true,
	}}
	if slices.Contains(usage, x509.ExtKeyUsageServerAuth) {
		issued.cert.DNSNames, issued.cert.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	if ca == nil {
		ca = issued
		issued.cert.IsCA = true
		issued.cert.KeyUsage |= x509.KeyUsageCertSign
	}
	var der []byte
	if der, w.err = x509.CreateCertificate(rand.Reader, issued.cert, ca.cert, &key.PublicKey, ca.key); w.err != nil {
		return nil
	}
	// Parsing fills in the key's identifier, which strict clients want in what the authority signs.
	if issued.cert, w.err = x509.ParseCertificate(der); w.err == nil {
		w.err = disk.WritePrivate(filepath.Join(w.dir, certFile), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return issued
}

// kubeconfig returns an administrator's, for the server on a loopback port.
func (e *embedded) kubeconfig(port int) ([]byte, error) {
	ca, caErr := os.ReadFile(e.pki(clusterCA))
	cert, certErr := os.ReadFile(e.pki(adminCert))
	key, keyErr := os.ReadFile(e.pki(adminKey))
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, err
	}
	name := e.o.Config.Name
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + loopback(port), CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
