package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/devloop-k8s/devloop/internal/pki"
)

// serve answers in the operator's place. It returns the Service that leads to handler, and the fields of a clientConfig for it.
func (c *checkout) serve(handler http.HandlerFunc) (service, client string) {
	c.t.Helper()
	pair, err := pki.Sign(x509.Certificate{DNSNames: []string{c.expand("served.$ID.svc")}, IsCA: true}, nil)
	noError(c.t, err)
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	noError(c.t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	c.t.Cleanup(server.Close)
	port := server.Listener.Addr().(*net.TCPAddr).Port
	return coreObject("Service", "served", "", fmt.Sprintf("spec: {selector: {app: operator}, ports: [{port: 443, targetPort: %d}]}", port)),
		"service: {name: served, namespace: $ID}, caBundle: " + base64.StdEncoding.EncodeToString(pair.Cert)
}

func TestAWebhookServerMayAllowRequestsOnEveryPath(t *testing.T) {
	c := newCheckout(t)
	var called atomic.Bool
	service, client := c.serve(func(w http.ResponseWriter, r *http.Request) {
		called.Store(true)
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	})
	c.mustReload(service, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $ID},
  webhooks: [{name: any.path.test, clientConfig: {`+client+`}, sideEffects: None, admissionReviewVersions: [v1]}]}`)
	if !called.Load() {
		t.Error("the operator counts as running, though the API server never called it")
	}
}

func TestAnAPIServiceLeadsToTheOperatorOnTheHost(t *testing.T) {
	c := newSerialCheckout(t)
	var identified atomic.Bool
	service, client := c.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != c.expand("/apis/own.$ID.test/v1") {
			http.NotFound(w, r)
			return
		}
		identified.Store(r.Header.Get("X-Remote-User") != "")
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, c.expand(`{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "own.$ID.test/v1", "resources": []}`))
	})
	api := func(group, client string) string {
		return fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.%s.$ID.test},
  spec: {group: %[1]s.$ID.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1, %s}}`, group, client)
	}
	own, other := api("own", client), api("other", "service: {name: another-program, namespace: $ID}")
	c.mustReload(service, own, other)
	noError(t, c.kube.Discovery().RESTClient().Get().AbsPath(c.expand("/apis/own.$ID.test/v1")).Do(t.Context()).Error())
	wantEqual(t, "the API server names the user", identified.Load(), true)
	c.wantText(c.get(`{apiVersion: v1, kind: ConfigMap, metadata: {name: extension-apiserver-authentication, namespace: kube-system}}`),
		"requestheader-client-ca-file")
	wantEqual(t, "an APIService that nothing serves is left out", c.get(other) == nil, true)
	c.wantText(c.notices.take(), "leaving out APIService v1.other.$ID.test")

	noError(t, c.deployer.Operators.Leave(t.Context()))
	wantEqual(t, "the APIService has gone with the operator", c.get(own) == nil, true)
}
