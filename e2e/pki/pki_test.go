package pki_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/e2e/pki"
)

// dial returns the subject that the server saw.
func dial(server, client *tls.Config, name string) (string, error) {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, c := range r.TLS.PeerCertificates {
			_, _ = io.WriteString(w, c.Subject.String())
		}
	}))
	s.TLS, s.Config.ErrorLog = server, log.New(io.Discard, "", 0)
	s.StartTLS()
	defer s.Close()
	client.ServerName = name
	resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: client}}).Get(s.URL)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	subject, err := io.ReadAll(resp.Body)
	return string(subject), err
}

func TestHandshakes(t *testing.T) {
	ca, other := pki.NewCA(t, "ours"), pki.NewCA(t, "theirs")
	server, peer := ca.Server("db.test", "127.0.0.1").TLSConfig(), ca.Peer("*.db.test").TLSConfig()
	stranger := other.Client("stranger").TLSConfig()
	stranger.RootCAs = ca.TLSConfig().RootCAs
	tests := []struct {
		name           string
		server, client *tls.Config
		host, subject  string
		refused        bool
	}{
		{"by name", server, ca.TLSConfig(), "db.test", "", false},
		{"by address", server, ca.TLSConfig(), "127.0.0.1", "", false},
		{"client", server, ca.Client("jo", "admins").TLSConfig(), "db.test", "CN=jo,O=admins", false},
		{"peers", peer, ca.Peer("b.db.test").TLSConfig(), "a.db.test", "CN=b.db.test", false},
		{"wrong name", server, ca.TLSConfig(), "web.test", "", true},
		{"wrong CA", server, other.TLSConfig(), "db.test", "", true},
		{"peer and no certificate", peer, ca.TLSConfig(), "a.db.test", "", true},
		{"peer and a stranger", peer, stranger, "a.db.test", "", true},
		{"server's certificate as a client's", peer, ca.Server("b.db.test").TLSConfig(), "a.db.test", "", true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if subject, err := dial(test.server, test.client, test.host); (err != nil) != test.refused || subject != test.subject {
				t.Errorf("got %q and %v", subject, err)
			}
		})
	}
}

func TestSecretsAndFilesServe(t *testing.T) {
	ca := pki.NewCA(t, "ours")
	certificate := ca.Server("db.test")
	data, files := certificate.Secret("tls").Data, certificate.Files()
	fromSecret, secretErr := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	fromFiles, filesErr := tls.LoadX509KeyPair(files.Cert, files.Key)
	caFile, caErr := os.ReadFile(files.CA)
	if secretErr != nil || filesErr != nil || caErr != nil {
		t.Fatal(secretErr, filesErr, caErr)
	}
	for _, pair := range []tls.Certificate{fromSecret, fromFiles} {
		if _, err := dial(&tls.Config{Certificates: []tls.Certificate{pair}}, ca.TLSConfig(), "db.test"); err != nil {
			t.Error(err)
		}
	}
	for _, got := range [][]byte{data["ca.crt"], caFile, ca.Secret("ca").Data["ca.crt"]} {
		if !bytes.Equal(got, ca.CertPEM) || !strings.Contains(string(got), "BEGIN CERTIFICATE") {
			t.Errorf("ca.crt is %q", got)
		}
	}
}

func TestALeafMayHaveItsCAsName(t *testing.T) {
	block, _ := pem.Decode(pki.NewCA(t, "db").Server("db").CertPEM)
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Equal(leaf.RawSubject, leaf.RawIssuer) || len(leaf.AuthorityKeyId) == 0 {
		t.Errorf("%s, issued by %s, looks self-signed", leaf.Subject, leaf.Issuer)
	}
}
