// Package pki makes certificates for tests, in milliseconds and with no cluster.
//
//	ca := pki.NewCA(t, "etcd")
//	s.Apply(ca.Server("db."+s.Namespace+".svc", "127.0.0.1").Secret("db-tls"))
//	config := ca.Client("admin").TLSConfig()
//
// Keys are ECDSA P-256. Certificates are valid for a year, so that a kept namespace goes on working.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const caKey = "ca.crt"

// A CA issues certificates. Its methods end the test that made it if they fail.
type CA struct {
	// CertPEM and KeyPEM are the CA's own certificate and its PKCS #8 key.
	CertPEM, KeyPEM []byte

	t    testing.TB
	pair tls.Certificate
}

// A Certificate is a key, its certificate, and the CA that issued it.
type Certificate struct {
	// CertPEM is the certificate, KeyPEM its PKCS #8 key, and CAPEM the certificate of its CA.
	CertPEM, KeyPEM, CAPEM []byte

	ca         *CA
	pair       tls.Certificate
	clientAuth tls.ClientAuthType
}

// Files holds the paths of a certificate's PEM files.
type Files struct {
	Cert, Key, CA string
}

// NewCA returns a self-signed CA with this common name.
func NewCA(t testing.TB, name string) *CA {
	t.Helper()
	ca := &CA{t: t}
	own := ca.issue(&x509.Certificate{
		// Without the unit, a certificate of the same name would look self-signed to OpenSSL.
		Subject:               pkix.Name{CommonName: name, OrganizationalUnit: []string{"CA"}},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	ca.CertPEM, ca.KeyPEM, ca.pair = own.CertPEM, own.KeyPEM, own.pair
	return ca
}

// Server issues a certificate for serving under these DNS names and IP addresses.
func (ca *CA) Server(host string, more ...string) *Certificate {
	ca.t.Helper()
	c := ca.issue(forHosts(append([]string{host}, more...), x509.ExtKeyUsageServerAuth))
	c.clientAuth = tls.VerifyClientCertIfGiven
	return c
}

// Peer issues a certificate for both serving and dialling, as the members of a cluster do.
func (ca *CA) Peer(host string, more ...string) *Certificate {
	ca.t.Helper()
	c := ca.issue(forHosts(append([]string{host}, more...), x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth))
	c.clientAuth = tls.RequireAndVerifyClientCert
	return c
}

// Client issues a certificate for dialling, with a user as its common name and groups as its organisations.
func (ca *CA) Client(user string, groups ...string) *Certificate {
	ca.t.Helper()
	return ca.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Secret returns a Secret that holds ca.crt alone, and names no namespace.
func (ca *CA) Secret(name string) *corev1.Secret {
	return secret(name, corev1.SecretTypeOpaque, map[string][]byte{caKey: ca.CertPEM})
}

// TLSConfig returns the configuration of a client that trusts this CA alone and has no certificate.
func (ca *CA) TLSConfig() *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(ca.pair.Leaf)
	return &tls.Config{RootCAs: pool, MinVersion: tls.VersionTLS12}
}

// Secret returns a Secret of type kubernetes.io/tls with tls.crt, tls.key and ca.crt. It names no namespace.
func (c *Certificate) Secret(name string) *corev1.Secret {
	return secret(name, corev1.SecretTypeTLS, map[string][]byte{corev1.TLSCertKey: c.CertPEM, corev1.TLSPrivateKeyKey: c.KeyPEM, caKey: c.CAPEM})
}

// Files writes tls.crt, tls.key and ca.crt to a new folder that goes when the test ends.
func (c *Certificate) Files() Files {
	c.ca.t.Helper()
	dir := c.ca.t.TempDir()
	files := Files{Cert: filepath.Join(dir, corev1.TLSCertKey), Key: filepath.Join(dir, corev1.TLSPrivateKeyKey), CA: filepath.Join(dir, caKey)}
	for path, data := range map[string][]byte{files.Cert: c.CertPEM, files.Key: c.KeyPEM, files.CA: c.CAPEM} {
		c.ca.check("write a certificate", os.WriteFile(path, data, 0o600))
	}
	return files
}

// TLSConfig returns a configuration that presents the certificate and trusts its CA alone. A peer's
// requires a certificate of its clients, and a server's verifies one if it is offered.
func (c *Certificate) TLSConfig() *tls.Config {
	config := c.ca.TLSConfig()
	config.Certificates, config.ClientCAs, config.ClientAuth = []tls.Certificate{c.pair}, config.RootCAs, c.clientAuth
	return config
}

func forHosts(hosts []string, usages ...x509.ExtKeyUsage) *x509.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, ExtKeyUsage: usages}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// issue signs template with the CA's key, or with its own if it is the CA's.
func (ca *CA) issue(template *x509.Certificate) *Certificate {
	ca.t.Helper()
	what := "issue a certificate for " + template.Subject.CommonName
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.check(what, err)
	// Go chooses a serial number itself only since 1.24.
	template.SerialNumber, err = rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), 128))
	ca.check(what, err)
	// The clock of a container engine's virtual machine can be behind the host's.
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().AddDate(1, 0, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	issuer := ca.pair
	if template.IsCA {
		issuer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	ca.check(what, err)
	leaf, err := x509.ParseCertificate(der)
	ca.check(what, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	ca.check(what, err)
	return &Certificate{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		CAPEM:   ca.CertPEM,
		ca:      ca,
		pair:    tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf},
	}
}

func (ca *CA) check(what string, err error) {
	ca.t.Helper()
	if err != nil {
		ca.t.Fatalf("pki: %s: %v", what, err)
	}
}

func secret(name string, kind corev1.SecretType, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: kind, Data: data}
}
