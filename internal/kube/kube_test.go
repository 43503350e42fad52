package kube

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestPingRetriesOnlyWhileEtcdIsSlow(t *testing.T) {
	for first, wantAnswer := range map[int]bool{http.StatusInternalServerError: true, http.StatusUnauthorized: false} {
		codes := make(chan int, 2)
		codes <- first
		codes <- http.StatusOK
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-codes) }))
		defer server.Close()
		client := Client{Interface: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})}
		if err := client.Ping(t.Context()); (err == nil) != wantAnswer {
			t.Errorf("after a %d and then a 200, Ping gave %v", first, err)
		}
	}
}
