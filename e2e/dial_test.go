package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestParseDestination(t *testing.T) {
	for address, want := range map[string]destination{
		"db-0:2379":                           {namespace: "own", pod: "db-0", port: 2379},
		"db.other.svc:80":                     {namespace: "other", service: "db", port: 80},
		"db.other.svc.cluster.local.:80":      {namespace: "other", service: "db", port: 80},
		"db-0.db.other.svc.cluster.local:443": {namespace: "other", pod: "db-0", port: 443},
		"db-0":                                {},
		"db-0:http":                           {},
		"db-0:65536":                          {},
		":80":                                 {},
		"db.other:80":                         {},
		"127.0.0.1:80":                        {},
		"[::1]:80":                            {},
	} {
		if got, err := parseDestination("tcp", address, "own"); got != want || (err == nil) == (want == destination{}) {
			t.Errorf("%s: got %+v (%v), want %+v", address, got, err, want)
		}
	}
	if _, err := parseDestination("udp", "db-0:53", "own"); err == nil {
		t.Error("UDP is accepted")
	}
}

func TestTargetPort(t *testing.T) {
	name, inner := "web", int32(8080)
	slice := discoveryv1.EndpointSlice{Ports: []discoveryv1.EndpointPort{{Name: &name, Port: &inner}}}
	service := corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: name, Port: 80, Protocol: corev1.ProtocolTCP}}}
	if mapped, unknown := targetPort(service, slice, 80), targetPort(service, slice, 81); mapped != inner || unknown != 0 {
		t.Errorf("80 leads to %d and 81 to %d, want %d and nowhere", mapped, unknown, inner)
	}
	service.ClusterIP = corev1.ClusterIPNone
	if got := targetPort(service, slice, 81); got != 81 {
		t.Errorf("behind a headless Service, 81 leads to %d", got)
	}
}
