package deploy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/pki"
)

var kindCertificate = schema.GroupKind{Group: "cert-manager.io", Kind: "Certificate"}

func ofCertManager(object manifest.Object) bool {
	return object.GroupVersionKind().Group == kindCertificate.Group
}

// isCertManager recognises cert-manager's controller by its chart's label or by its image.
func isCertManager(deployment appsv1.Deployment) bool {
	return deployment.Labels["app.kubernetes.io/name"] == "cert-manager" ||
		slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
			return strings.HasSuffix(manifest.Repository(c.Image), "cert-manager-controller")
		})
}

func installsCertManager(object manifest.Object) bool {
	var deployment appsv1.Deployment
	return object.GetKind() == "Deployment" &&
		runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment) == nil && isCertManager(deployment)
}

// CertManager says what issues the certificates of the release that was started last.
func (d *Deployer) CertManager() api.CertManager { return d.plan.certManager }

// supplyCertificates does cert-manager's work if the objects need it, and neither the cluster nor the objects provide it.
// It records in the plan what does that work.
func (pl *planner) supplyCertificates(ctx context.Context, p *plan, objects []manifest.Object) ([]manifest.Object, error) {
	needed, included := slices.ContainsFunc(objects, ofCertManager), pl.runsPods && slices.ContainsFunc(objects, installsCertManager)
	if pl.certManager == nil && pl.runsPods && !included && (needed || len(p.Dependencies) > 0) {
		installed, err := pl.env.hasCertManager(ctx)
		if err != nil {
			return nil, err
		}
		pl.certManager = &installed
	}
	if included || pl.certManager != nil && *pl.certManager {
		p.certManager = api.CertManagerInstalled
		return objects, nil
	} else if !needed {
		return objects, nil
	}
	p.certManager = api.CertManagerReplaced
	for _, object := range objects {
		if !apply.IsKind(object, kindCertificate) {
			continue
		}
		if ignored := ignoredFields(object); len(ignored) > 0 {
			pl.report.NoticeOnce(fmt.Sprintf("devloop issues %s itself, and ignores its %s; if that matters, add cert-manager to `dependencies`",
				apply.RefOf(object.Unstructured), strings.Join(ignored, ", ")))
		}
	}
	return replaceCertManager(objects, pl.ca)
}

// replaceCertManager turns each Certificate into its Secret, drops the Issuers, and fills in the
// CA bundles that annotations ask for.
func replaceCertManager(objects []manifest.Object, ca authority) ([]manifest.Object, error) {
	root, err := ca.root()
	if err != nil {
		return nil, err
	}
	var result []manifest.Object
	certificates, secrets := map[string]bool{}, map[string]bool{}
	for _, object := range objects {
		if !ofCertManager(object) {
			result = append(result, object)
		}
		if !apply.IsKind(object, kindCertificate) {
			continue
		}
		var spec certificateSpec
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(apply.Nested[map[string]any](object.Object, "spec"), &spec); err != nil {
			return nil, apply.ObjectError(object, err)
		} else if spec.SecretName == "" {
			return nil, apply.ObjectError(object, fmt.Errorf("spec.secretName is missing"))
		}
		// This is cert-manager's default.
		spec.PrivateKey.Algorithm = cmp.Or(spec.PrivateKey.Algorithm, "RSA")
		leaf, err := ca.issue(root, spec)
		if err != nil {
			return nil, apply.ObjectError(object, err)
		}
		result = append(result, manifest.FromTyped(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: spec.SecretName,
				Labels: spec.SecretTemplate.Labels, Annotations: spec.SecretTemplate.Annotations},
			Type: corev1.SecretTypeTLS,
			Data: map[string][]byte{corev1.TLSCertKey: leaf.Cert, corev1.TLSPrivateKeyKey: leaf.Key, "ca.crt": root.Cert},
		}, object.Source))
		certificates[object.GetNamespace()+"/"+object.GetName()] = true
		secrets[object.GetNamespace()+"/"+spec.SecretName] = true
	}
	bundle := base64.StdEncoding.EncodeToString(root.Cert)
	for _, object := range result {
		from := object.GetAnnotations()["cert-manager.io/inject-ca-from"]
		if from != "" && !certificates[from] {
			return nil, apply.ObjectError(object, fmt.Errorf("cert-manager.io/inject-ca-from names %q, but the manifests have no such Certificate", from))
		}
		if from == "" && !secrets[object.GetAnnotations()["cert-manager.io/inject-ca-from-secret"]] {
			continue
		}
		for _, config := range apply.ClientConfigs(object) {
			config["caBundle"] = bundle
		}
	}
	return result, nil
}

// authority issues certificates, and stores them in dir. The same request gives the same bytes, so a reload restarts
// nothing. A certificate whose file is missing or damaged is issued again.
type authority struct{ dir string }

func (a authority) root() (pki.Pair, error) {
	return a.loadOrSign("ca", x509.Certificate{Subject: pkix.Name{CommonName: "devloop"}, IsCA: true}, keySpec{}, nil)
}

func (a authority) issue(root pki.Pair, spec certificateSpec) (pki.Pair, error) {
	template, err := spec.template()
	if err != nil {
		return pki.Pair{}, err
	}
	return a.loadOrSign(apply.Digest([]string{apply.Digest(spec), string(root.Cert)}), template, spec.PrivateKey, &root)
}

// storedPair is the content of a certificate's file.
type storedPair struct {
	Version int    `json:"version"`
	Cert    []byte `json:"cert"`
	Key     []byte `json:"key"`
}

// loadOrSign returns the pair stored under name, or signs and stores a new one. With a nil ca, it is self-signed.
func (a authority) loadOrSign(name string, template x509.Certificate, spec keySpec, ca *pki.Pair) (pki.Pair, error) {
	path := filepath.Join(a.dir, name+".json")
	stored, _ := disk.ReadVersioned[storedPair](path, 1)
	if _, err := tls.X509KeyPair(stored.Cert, stored.Key); err == nil {
		return pki.Pair{Cert: stored.Cert, Key: stored.Key}, nil
	}
	key, err := spec.generate()
	if err != nil {
		return pki.Pair{}, err
	}
	pair, err := pki.SignKey(template, key, spec.Encoding == "PKCS8", ca)
	if err != nil {
		return pair, err
	}
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return pair, err
	}
	return pair, disk.WriteJSON(path, storedPair{1, pair.Cert, pair.Key})
}
