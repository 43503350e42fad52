package main

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"sync"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// startUpResources are what envtest asks for before it hands the API server to the test. The empty one stands for
// discovery and the health checks.
var startUpResources = []string{"", "namespaces", "customresourcedefinitions", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"}

// front sends each request to the API server as the user of the request's client certificate.
//
// The tap lacks that certificate's key, so it presents a copy that it has signed itself. Unlike impersonation or
// front-proxy headers, that leaves the request and the API server's other authenticators as they are.
type front struct {
	clients *x509.CertPool
	signer  tls.Certificate
	// connect returns a transport that presents a certificate, or none if it is nil.
	connect func(*tls.Certificate) *transport

	mu sync.Mutex
	// transports are keyed by the client's certificate, which is empty for a client that has none.
	transports map[string]*transport
}

func newFront(spec wire.Front, connect func(*tls.Certificate) *transport) (*front, error) {
	signer, err := tls.X509KeyPair(spec.SignerCert, spec.SignerKey)
	if err != nil {
		return nil, err
	}
	f := &front{clients: x509.NewCertPool(), signer: signer, connect: connect, transports: map[string]*transport{}}
	if len(spec.ClientCA) > 0 && !f.clients.AppendCertsFromPEM(spec.ClientCA) {
		return nil, errors.New("start the tap: the CA of the API server's clients has no valid PEM certificate")
	}
	f.signer.Leaf, err = x509.ParseCertificate(signer.Certificate[0])
	return f, err
}

func (f *front) RoundTrip(req *http.Request) (*http.Response, error) {
	t, err := f.transportFor(req.TLS.PeerCertificates)
	if err != nil {
		return nil, err
	}
	return t.RoundTrip(req)
}

func (f *front) transportFor(chain []*x509.Certificate) (_ *transport, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var key []byte
	for _, c := range chain {
		key = append(key, c.Raw...)
	}
	if t := f.transports[string(key)]; t != nil {
		return t, nil
	}
	var copied *tls.Certificate
	if len(chain) > 0 {
		copied, err = f.copyCertificate(chain)
		if err != nil {
			return nil, err
		}
	}
	t := f.connect(copied)
	t.spareStartUp, f.transports[string(key)] = true, t
	return t, nil
}

// copyCertificate returns a certificate with the subject and the lifetime of a client's. If the API server would not
// have trusted the original, the copy is self-signed, so that the refusal is the API server's own.
func (f *front) copyCertificate(chain []*x509.Certificate) (*tls.Certificate, error) {
	original, usages := chain[0], []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	template := &x509.Certificate{
		SerialNumber: original.SerialNumber, RawSubject: original.RawSubject, NotBefore: original.NotBefore, NotAfter: original.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages,
	}
	options, parent := x509.VerifyOptions{Roots: f.clients, Intermediates: x509.NewCertPool(), KeyUsages: usages}, f.signer.Leaf
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := original.Verify(options); err != nil {
		parent = template
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, f.signer.Leaf.PublicKey, f.signer.PrivateKey)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: f.signer.PrivateKey}, err
}
