package deploy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// authority issues certificates and keeps them in dir, so that the same request gives the same
// bytes and restarts nothing. A missing or damaged file is simply issued again.
type authority struct{ dir string }

// keyPair holds PEM.
type keyPair struct {
	Version int    `json:"version"`
	Cert    []byte `json:"cert"`
	Key     []byte `json:"key"`
}

func (a authority) root() (keyPair, error) {
	return a.keep("ca", &x509.Certificate{Subject: pkix.Name{CommonName: "devloop"}, IsCA: true}, nil)
}

func (a authority) issue(root keyPair, spec certificateSpec) (keyPair, error) {
	parent, err := tls.X509KeyPair(root.Cert, root.Key)
	if err != nil {
		return keyPair{}, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: spec.CommonName}, DNSNames: spec.DNSNames, IsCA: spec.IsCA,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, address := range spec.IPAddresses {
		ip := net.ParseIP(address)
		if ip == nil {
			return keyPair{}, fmt.Errorf("%q is not an IP address", address)
		}
		template.IPAddresses = append(template.IPAddresses, ip)
	}
	return a.keep(digest([]string{digest(spec), string(root.Cert)}), template, &parent)
}

// keep returns the pair stored under name, or makes it. With no parent it signs itself.
func (a authority) keep(name string, template *x509.Certificate, parent *tls.Certificate) (keyPair, error) {
	path := filepath.Join(a.dir, name+".json")
	var pair keyPair
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &pair) == nil {
		if _, err := tls.X509KeyPair(pair.Cert, pair.Key); err == nil {
			return pair, nil
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, err
	}
	// Backdated by a day, since the clock of an engine's virtual machine may lag.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(10, 0, 0)
	template.KeyUsage, template.BasicConstraintsValid = x509.KeyUsageDigitalSignature, true
	if template.IsCA {
		template.KeyUsage |= x509.KeyUsageCertSign
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return pair, err
	}
	pair = keyPair{Version: 1, Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	if pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return pair, err
	}
	data, err := json.Marshal(pair)
	if err != nil {
		return pair, err
	}
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return pair, err
	}
	return pair, disk.WritePrivate(path, data)
}
