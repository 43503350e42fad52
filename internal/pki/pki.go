// Package pki signs the TLS certificates that devloop makes for its clusters and for operators' webhooks.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Pair is a certificate and its private key, both as PEM.
type Pair struct{ Cert, Key []byte }

// Sign makes a new ECDSA key and a certificate for it that is valid for ten years. The template gives the
// subject, the names, the extended key usages and IsCA. With a nil ca, the certificate is self-signed.
func Sign(template x509.Certificate, ca *Pair) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	return SignKey(template, key, false, ca)
}

// SignKey is like Sign, for a given key. It encodes the key as PKCS #8 if pkcs8 is set, or if the key has no other encoding.
func SignKey(template x509.Certificate, key crypto.Signer, pkcs8 bool, ca *Pair) (_ Pair, err error) {
	// Backdate by a day, because the clock of a container engine's virtual machine may lag.
	template.NotBefore = time.Now().AddDate(0, 0, -1)
	template.NotAfter = time.Now().AddDate(10, 0, 0)
	template.BasicConstraintsValid = true
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if _, isRSA := key.(*rsa.PrivateKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	if template.IsCA {
		template.KeyUsage |= x509.KeyUsageCertSign
	}
	signer := tls.Certificate{Leaf: &template, PrivateKey: key}
	if ca != nil {
		signer, err = tls.X509KeyPair(ca.Cert, ca.Key)
		if err != nil {
			return Pair{}, err
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	keyPEM, err := encodeKey(key, pkcs8)
	if err != nil {
		return Pair{}, err
	}
	return Pair{Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), Key: keyPEM}, nil
}

func encodeKey(key crypto.Signer, pkcs8 bool) ([]byte, error) {
	if _, isEd25519 := key.(ed25519.PrivateKey); !pkcs8 && !isEd25519 {
		return keyutil.MarshalPrivateKeyToPEM(key)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PrivateKeyBlockType, Bytes: der}), err
}
