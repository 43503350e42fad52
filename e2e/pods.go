package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
)

// Logs returns what a container has logged so far. Name it "pod", or "pod/container" in a pod
// that has several.
func (s *Scenario) Logs(pod string) string {
	s.t.Helper()
	name, container, _ := strings.Cut(pod, "/")
	result := s.cluster.core.Pods(s.Namespace).GetLogs(name, &corev1.PodLogOptions{Container: container}).Do(s.ctx)
	s.must("read the logs of "+pod, result.Error())
	text, _ := result.Raw() // Its error is the one above, with less detail.
	return string(text)
}

// Exec runs a command in a container, named as for [Scenario.Logs], and returns its standard
// output. If the command fails, the error has its exit status and standard error.
func (s *Scenario) Exec(pod string, command ...string) (string, error) {
	name, container, _ := strings.Cut(pod, "/")
	options := &corev1.PodExecOptions{Container: container, Command: command, Stdout: true, Stderr: true}
	url := s.podRequest(name, "exec").VersionedParams(options, scheme.ParameterCodec).URL()
	executor, err := newExecutor(s.Config, url)
	if err != nil {
		return "", fmt.Errorf("exec %q in %s: %w", command, pod, err)
	}
	var stdout, stderr bytes.Buffer
	err = executor.StreamWithContext(s.ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
	switch {
	case err == nil:
		return stdout.String(), nil
	case s.ctx.Err() != nil:
		// The streams may still be writing to the buffers.
		return "", fmt.Errorf("exec %q in %s: %w", command, pod, context.Cause(s.ctx))
	}
	return stdout.String(), fmt.Errorf("exec %q in %s: %w%s", command, pod, err, strings.TrimRight("\n"+stderr.String(), "\n"))
}

// PortForward returns a loopback address, as host:port, that leads to a port of a running pod. It
// lasts until the scenario ends, the pod goes, or the pod refuses a connection.
func (s *Scenario) PortForward(pod string, port int) string {
	s.t.Helper()
	address, err := s.forward(pod, port)
	s.must(fmt.Sprintf("forward port %d of %s", port, pod), err)
	return address
}

func (s *Scenario) forward(pod string, port int) (string, error) {
	dialer, err := newPortDialer(s.ctx, s.cluster.config, s.podRequest(pod, "portforward").URL())
	if err != nil {
		return "", err
	}
	ready := make(chan struct{})
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", port)}, s.ctx.Done(), ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	ended := make(chan error, 1)
	go func() { ended <- forwarder.ForwardPorts() }() // It ends with the scenario's context.
	select {
	case <-ready:
	case <-s.ctx.Done():
		return "", context.Cause(s.ctx)
	case err := <-ended:
		if err == nil {
			err = context.Cause(s.ctx)
		}
		return "", err
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", ports[0].Local), nil
}

func (s *Scenario) podRequest(pod, subresource string) *rest.Request {
	return s.cluster.core.RESTClient().Post().Namespace(s.Namespace).Resource("pods").Name(pod).SubResource(subresource)
}
