package kube

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestDialPodTriesAWebSocketAfterSPDY(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "refusing "+r.Header.Get("Upgrade"), http.StatusForbidden)
	}))
	defer proxy.Close()
	config := &rest.Config{Host: proxy.URL}
	client := &Client{Interface: kubernetes.NewForConfigOrDie(config), Config: config}
	_, err := client.DialPod(t.Context(), "ns", "pod", 80)
	if err == nil || !strings.Contains(err.Error(), "refusing SPDY") || !strings.Contains(err.Error(), "refusing websocket") {
		t.Errorf("got %v, want both refusals", err)
	}
}
