package testproxy

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kindPods holds the pods that e2e-framework waits for after `kind create cluster`, by the exact selector of its request.
var kindPods = map[string][]string{
	"component in (etcd,kube-apiserver,kube-controller-manager,kube-scheduler)": {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"},
	"k8s-app in (kindnet,kube-dns,kube-proxy)":                                  {"kindnet", "kube-dns", "kube-proxy"},
}

// awaitedPods returns nil unless the request is that wait of e2e-framework.
func (r *request) awaitedPods() []string {
	if r.Method != http.MethodGet || r.Group != "" || r.Resource != "pods" || r.Namespace != "" || r.URL.Query().Has("watch") {
		return nil
	}
	return kindPods[r.selectors().LabelSelector]
}

// listAwaitedPods ends that wait, which belongs to the skipped creation of the cluster, with a list of bare names.
func (p *Proxy) listAwaitedPods(r *request) (*http.Response, error) {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	for _, name := range r.awaitedPods() {
		list.Items = append(list.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}})
	}
	const text = "skipped the wait for the pods of kind's control plane, which this cluster does not have"
	if _, repeated := p.suite.noted.LoadOrStore(text, true); !repeated {
		p.runner.Note("", text)
	}
	return respond(http.StatusOK, list)
}
