package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/portforward"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Dial opens a TCP connection into the cluster, and fits http.Transport's DialContext. A client can thus use the
// names in a certificate, and reconnect after a pod has been replaced. The host is one of:
//
//   - "db-0": that pod in the scenario's namespace.
//   - "db-0.db.NAMESPACE.svc": the pod db-0, under the name that a StatefulSet gives it.
//   - "db.NAMESPACE.svc": a ready pod of the Service db, at the port's target.
//
// The cluster's domain may follow ".svc".
//
// Each connection is a port-forward of its own, which ends with the scenario at the latest. So Dial tests
// neither cluster DNS nor network policies, and a port on which nothing listens shows as a connection that
// closes at once.
func (s *Scenario) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := parseDestination(network, address, s.Namespace)
	if err == nil && to.pod == "" {
		err = s.chooseEndpoint(ctx, &to)
	}
	var conn net.Conn
	if err == nil {
		conn, err = s.tunnel(ctx, to)
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	return conn, nil
}

// destination is a port of a pod or, where pod is empty, of a Service.
type destination struct {
	namespace, service, pod string
	port                    int32
}

func parseDestination(network, address, namespace string) (destination, error) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || !strings.HasPrefix(network, "tcp") {
		return destination{}, errors.New("only TCP to host:port can be forwarded")
	}
	switch labels := strings.Split(host, "."); {
	case len(labels) == 1 && host != "" && net.ParseIP(host) == nil:
		return destination{namespace: namespace, pod: host, port: int32(port)}, nil
	case len(labels) > 3 && labels[3] == "svc":
		return destination{namespace: labels[2], pod: labels[0], port: int32(port)}, nil
	case len(labels) > 2 && labels[2] == "svc":
		return destination{namespace: labels[1], service: labels[0], port: int32(port)}, nil
	}
	return destination{}, errors.New("name a pod, service.namespace.svc or pod.service.namespace.svc")
}

// chooseEndpoint turns a Service's port into that of a ready pod behind it.
func (s *Scenario) chooseEndpoint(ctx context.Context, to *destination) error {
	var service corev1.Service
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: to.namespace, Name: to.service}, &service); err != nil {
		return err
	}
	var list discoveryv1.EndpointSliceList
	if err := s.Client.List(ctx, &list, client.InNamespace(to.namespace), client.MatchingLabels{discoveryv1.LabelServiceName: to.service}); err != nil {
		return err
	}
	for _, slice := range list.Items {
		port := targetPort(service.Spec, slice, to.port)
		for _, e := range slice.Endpoints {
			if ready := e.Conditions.Ready; port != 0 && e.TargetRef != nil && (ready == nil || *ready) {
				to.pod, to.port = e.TargetRef.Name, port
				return nil
			}
		}
	}
	return errors.New("the Service has no ready pod for that port")
}

// targetPort returns the pod's port for a port of the Service, or 0 if the Service has no such port.
func targetPort(service corev1.ServiceSpec, slice discoveryv1.EndpointSlice, port int32) int32 {
	if service.ClusterIP == corev1.ClusterIPNone {
		// A headless Service's name resolves to its pods, so the port stays as it is.
		return port
	}
	for _, outer := range service.Ports {
		for _, inner := range slice.Ports {
			if outer.Port == port && outer.Protocol == corev1.ProtocolTCP && inner.Name != nil && *inner.Name == outer.Name && inner.Port != nil {
				return *inner.Port
			}
		}
	}
	return 0
}

func (s *Scenario) tunnel(ctx context.Context, to destination) (net.Conn, error) {
	url := s.cluster.core.RESTClient().Post().Namespace(to.namespace).Resource("pods").Name(to.pod).SubResource("portforward").URL()
	dialer, err := newPortDialer(ctx, s.cluster.config, url)
	if err != nil {
		return nil, err
	}
	session, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	open := func(kind string) (io.ReadWriteCloser, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, fmt.Sprint(to.port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(headers)
	}
	// The kubelet forwards nothing until both streams are open.
	var data io.ReadWriteCloser
	failures, err := open(corev1.StreamTypeError)
	if err == nil {
		data, err = open(corev1.StreamTypeData)
	}
	if err != nil {
		_ = session.Close()
		return nil, err
	}

	// The pipe supplies the deadlines that a stream lacks.
	near, far := net.Pipe()
	life, end := context.WithCancel(s.ctx)
	context.AfterFunc(life, func() { _, _ = far.Close(), session.Close() })
	pass := func(to io.Writer, from io.Reader) {
		defer end()
		_, _ = io.Copy(to, from)
	}
	go pass(far, data)
	go pass(data, far)
	go func() { _, _ = io.Copy(io.Discard, failures) }()
	return near, nil
}
