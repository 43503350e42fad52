package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"
)

func TestACertificateVerifiesAgainstItsCA(t *testing.T) {
	sign := func(template x509.Certificate, ca *Pair) (Pair, *x509.Certificate) {
		pair, err := Sign(template, ca)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := tls.X509KeyPair(pair.Cert, pair.Key)
		if err != nil {
			t.Fatal(err)
		}
		return pair, parsed.Leaf
	}
	ca, root := sign(x509.Certificate{Subject: pkix.Name{CommonName: "CA"}, IsCA: true}, nil)
	_, server := sign(x509.Certificate{Subject: pkix.Name{CommonName: "server"}, DNSNames: []string{"localhost"}}, &ca)

	roots := x509.NewCertPool()
	roots.AddCert(root)
	laggingClock := time.Now().Add(-time.Hour)
	if _, err := server.Verify(x509.VerifyOptions{Roots: roots, DNSName: "localhost", CurrentTime: laggingClock}); err != nil {
		t.Error(err)
	}
	// Strict clients require the identifier of the CA's key.
	if len(root.SubjectKeyId) == 0 || !bytes.Equal(server.AuthorityKeyId, root.SubjectKeyId) {
		t.Errorf("the authority key ID is %x, want the CA's %x", server.AuthorityKeyId, root.SubjectKeyId)
	}
	if server.IsCA || server.KeyUsage != x509.KeyUsageDigitalSignature {
		t.Errorf("the server's certificate has IsCA %t and usage %b, want digital signatures only", server.IsCA, server.KeyUsage)
	}
}
