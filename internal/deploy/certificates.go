package deploy

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/devloop-k8s/devloop/internal/manifest"
)

var kindCertificate = schema.GroupKind{Group: "cert-manager.io", Kind: "Certificate"}

// certificateSpec is the part of cert-manager's Certificate that devloop honours.
type certificateSpec struct {
	SecretName  string   `json:"secretName"`
	CommonName  string   `json:"commonName"`
	DNSNames    []string `json:"dnsNames"`
	IPAddresses []string `json:"ipAddresses"`
	IsCA        bool     `json:"isCA"`
}

func ofCertManager(object manifest.Object) bool {
	return object.GroupVersionKind().Group == kindCertificate.Group
}

// isCertManager knows its controller by the name that its chart gives it, or by its image.
func isCertManager(deployment appsv1.Deployment) bool {
	return deployment.Labels["app.kubernetes.io/name"] == "cert-manager" ||
		slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
			return strings.HasSuffix(manifest.Repository(c.Image), "cert-manager-controller")
		})
}

func installsCertManager(object manifest.Object) bool {
	var deployment appsv1.Deployment
	return object.GetKind() == "Deployment" && runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment) == nil && isCertManager(deployment)
}

// supplyCertificates does cert-manager's work where the objects need it and it is not there.
func (d *Deployer) supplyCertificates(ctx context.Context, objects []manifest.Object) ([]manifest.Object, error) {
	if !slices.ContainsFunc(objects, ofCertManager) || d.Cluster.Info().RunsPods() && slices.ContainsFunc(objects, installsCertManager) {
		return objects, nil
	}
	if d.certManager == nil && d.Cluster.Info().RunsPods() {
		// Its CRDs are no proof: an operator that only watches Certificates needs no more than those.
		deployments, err := d.kube.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		d.certManager = new(slices.ContainsFunc(deployments.Items, isCertManager))
	}
	if d.certManager != nil && *d.certManager {
		return objects, nil
	}
	return replaceCertManager(objects, d.authority())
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
		if !is(object, kindCertificate) {
			continue
		}
		var spec certificateSpec
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(nested[map[string]any](object.Object, "spec"), &spec); err != nil {
			return nil, refused(object, err)
		} else if spec.SecretName == "" {
			return nil, refused(object, fmt.Errorf("spec.secretName is missing"))
		}
		leaf, err := ca.issue(root, spec)
		if err != nil {
			return nil, refused(object, err)
		}
		result = append(result, manifest.FromTyped(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: spec.SecretName},
			Type:       corev1.SecretTypeTLS,
			Data:       map[string][]byte{corev1.TLSCertKey: leaf.Cert, corev1.TLSPrivateKeyKey: leaf.Key, "ca.crt": root.Cert},
		}, object.Source))
		certificates[object.GetNamespace()+"/"+object.GetName()] = true
		secrets[object.GetNamespace()+"/"+spec.SecretName] = true
	}
	bundle := base64.StdEncoding.EncodeToString(root.Cert)
	for _, object := range result {
		from := object.GetAnnotations()["cert-manager.io/inject-ca-from"]
		if from != "" && !certificates[from] {
			return nil, refused(object, fmt.Errorf("cert-manager.io/inject-ca-from names %q, but the manifests have no such Certificate", from))
		}
		if from == "" && !secrets[object.GetAnnotations()["cert-manager.io/inject-ca-from-secret"]] {
			continue
		}
		for _, config := range clientConfigs(object) {
			config["caBundle"] = bundle
		}
		if spec := nested[map[string]any](object.Object, "spec"); object.GetKind() == "APIService" && spec != nil {
			spec["caBundle"] = bundle
		}
	}
	return result, nil
}
