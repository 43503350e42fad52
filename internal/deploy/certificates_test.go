package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
)

const certManagerObjects = `
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self, namespace: ns}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: serving, namespace: ns}, spec: {secretName: tls, dnsNames: [hook.ns.svc]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: v, annotations: {cert-manager.io/inject-ca-from: ns/serving}}
webhooks: [{clientConfig: {service: {name: hook, namespace: ns}}}]
`

func TestReplaceCertManager(t *testing.T) {
	ca := authority{dir: t.TempDir()}
	objects, err := replaceCertManager(decode(t, certManagerObjects), ca)
	if err != nil || len(objects) != 2 || objects[0].GetName() != "tls" {
		t.Fatalf("got %v, %v; want the Secret and the webhook", objects, err)
	}
	bytesOf := func(encoded string) []byte {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		return decoded
	}
	pair, err := tls.X509KeyPair(bytesOf(kube.Text(objects[0].Object, "data", "tls.crt")), bytesOf(kube.Text(objects[0].Object, "data", "tls.key")))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bytesOf(kube.Text(apply.ClientConfigs(objects[1])[0], "caBundle")))
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "hook.ns.svc"}); err != nil {
		t.Error(err)
	}

	if again, _ := replaceCertManager(decode(t, certManagerObjects), ca); apply.Digest(again[0].Object) != apply.Digest(objects[0].Object) {
		t.Error("the same Certificate gave another Secret, which would restart the operator")
	}
	_, err = replaceCertManager(decode(t, strings.Replace(certManagerObjects, "ns/serving", "ns/other", 1)), ca)
	if err == nil || !strings.Contains(err.Error(), `"ns/other"`) {
		t.Errorf("an annotation that names no Certificate gave %v", err)
	}
}

func TestCertManagerIsKnownByItsController(t *testing.T) {
	for image, want := range map[string]bool{"example.test/jetstack/cert-manager-controller:v1": true, "example.test/cert-manager-addon:v1": false} {
		var deployment appsv1.Deployment
		deployment.Spec.Template.Spec.Containers = []corev1.Container{{Image: image}}
		if isCertManager(deployment) != want {
			t.Errorf("%s: want %t", image, want)
		}
	}
}

func TestACertificateGetsWhatItsSpecAsksFor(t *testing.T) {
	for fields, want := range map[string]string{
		"subject: {organizations: [admins]}, uris: ['spiffe://a/b']":                   "RSA PRIVATE KEY, RSA, O=admins, [spiffe://a/b], map[], []",
		"privateKey: {algorithm: ECDSA, size: 384}":                                    "EC PRIVATE KEY, ECDSA, , [], map[], []",
		"privateKey: {algorithm: ECDSA, encoding: PKCS8}, duration: 1h, keystores: {}": "PRIVATE KEY, ECDSA, , [], map[], [duration keystores]",
		"privateKey: {algorithm: Ed25519}, secretTemplate: {labels: {a: b}}":           "PRIVATE KEY, Ed25519, , [], map[a:b], []",
		"privateKey: {size: 512}":                                                      "use RSA with 2048",
	} {
		certificate := decode(t, "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: c}, spec: {secretName: s, issuerRef: {}, "+fields+"}}")
		objects, err := replaceCertManager(certificate, authority{t.TempDir()})
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", fields, err, want)
			}
			continue
		}
		var secret corev1.Secret
		noError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &secret))
		pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		noError(t, err)
		key, _ := pem.Decode(secret.Data["tls.key"])
		wantEqual(t, fields, fmt.Sprintf("%s, %s, %s, %v, %v, %v", key.Type, pair.Leaf.PublicKeyAlgorithm, pair.Leaf.Subject, pair.Leaf.URIs,
			secret.Labels, ignoredFields(certificate[0])), want)
	}
}
