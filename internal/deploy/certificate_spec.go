package deploy

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// certificateSpec is the part of cert-manager's Certificate that devloop honours.
type certificateSpec struct {
	SecretName     string             `json:"secretName"`
	CommonName     string             `json:"commonName"`
	DNSNames       []string           `json:"dnsNames"`
	IPAddresses    []string           `json:"ipAddresses"`
	IsCA           bool               `json:"isCA"`
	URIs           []string           `json:"uris,omitempty"`
	EmailAddresses []string           `json:"emailAddresses,omitempty"`
	Subject        certificateSubject `json:"subject,omitzero"`
	PrivateKey     keySpec            `json:"privateKey,omitzero"`
	SecretTemplate secretTemplate     `json:"secretTemplate,omitzero"`
}

type certificateSubject struct {
	Organizations       []string `json:"organizations"`
	OrganizationalUnits []string `json:"organizationalUnits"`
	Countries           []string `json:"countries"`
	Provinces           []string `json:"provinces"`
	Localities          []string `json:"localities"`
	StreetAddresses     []string `json:"streetAddresses"`
	PostalCodes         []string `json:"postalCodes"`
	SerialNumber        string   `json:"serialNumber"`
}

// keySpec describes a private key. The zero value is an ECDSA key, which is quick to make.
type keySpec struct {
	Algorithm string `json:"algorithm"`
	Size      int    `json:"size"`
	Encoding  string `json:"encoding"`
}

type secretTemplate struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// ignoredFields lists the fields of a Certificate that would change the Secret that cert-manager makes, but not
// devloop's. It leaves out issuerRef, which every Certificate has.
func ignoredFields(certificate manifest.Object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(apply.Nested[map[string]any](certificate.Object, "spec"))), func(field string) bool {
		return slices.Contains([]string{"secretName", "commonName", "dnsNames", "ipAddresses", "isCA", "uris", "emailAddresses", "subject",
			"privateKey", "secretTemplate", "issuerRef", "revisionHistoryLimit"}, field)
	})
}

func (spec certificateSpec) template() (x509.Certificate, error) {
	s := spec.Subject
	template := x509.Certificate{
		Subject: pkix.Name{CommonName: spec.CommonName, Organization: s.Organizations, OrganizationalUnit: s.OrganizationalUnits,
			Country: s.Countries, Province: s.Provinces, Locality: s.Localities, StreetAddress: s.StreetAddresses,
			PostalCode: s.PostalCodes, SerialNumber: s.SerialNumber},
		DNSNames: spec.DNSNames, EmailAddresses: spec.EmailAddresses, IsCA: spec.IsCA,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, address := range spec.IPAddresses {
		ip := net.ParseIP(address)
		if ip == nil {
			return template, fmt.Errorf("%q is not an IP address", address)
		}
		template.IPAddresses = append(template.IPAddresses, ip)
	}
	for _, text := range spec.URIs {
		uri, err := url.Parse(text)
		if err != nil {
			return template, fmt.Errorf("spec.uris: %w", err)
		}
		template.URIs = append(template.URIs, uri)
	}
	return template, nil
}

func (k keySpec) generate() (crypto.Signer, error) {
	curves := map[int]elliptic.Curve{0: elliptic.P256(), 256: elliptic.P256(), 384: elliptic.P384(), 521: elliptic.P521()}
	switch algorithm, bits := cmp.Or(k.Algorithm, "ECDSA"), cmp.Or(k.Size, 2048); {
	case !slices.Contains([]string{"", "PKCS1", "PKCS8"}, k.Encoding):
		return nil, fmt.Errorf("spec.privateKey.encoding is %q; use PKCS1 or PKCS8", k.Encoding)
	case algorithm == "RSA" && bits >= 2048 && bits <= 8192:
		return rsa.GenerateKey(rand.Reader, bits)
	case algorithm == "ECDSA" && curves[k.Size] != nil:
		return ecdsa.GenerateKey(curves[k.Size], rand.Reader)
	case algorithm == "Ed25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}
	return nil, fmt.Errorf("spec.privateKey has the algorithm %q and the size %d; use RSA with 2048 to 8192, ECDSA with 256, 384 or 521, or Ed25519",
		k.Algorithm, k.Size)
}
