package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// sameImage is a step for any project on kind, whose program and manifests it replaces. Four
// containers have the operator's image, which no registry has.
func sameImage(t *testing.T, p *project) {
	const program = `package main

import (
	"os"
	"time"
)

func main() {
	println("Starting workers, and says first")
	if len(os.Args) == 1 {
		time.Sleep(time.Hour)
	}
}
`
	const manifests = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator, namespace: same}, spec: {selector: {matchLabels: {app: operator}}, template: {metadata: {labels: {app: operator}}, spec: {
  initContainers: [{name: migrate, image: controller, imagePullPolicy: Never, command: [/manager, migrate]}],
  containers: [{name: manager, image: controller, command: [/manager]}, {name: sidecar, image: controller, imagePullPolicy: Never}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: webhook, namespace: same}, spec: {selector: {matchLabels: {app: webhook}}, template: {metadata: {labels: {app: webhook}}, spec: {
  containers: [{name: webhook, image: controller, imagePullPolicy: Never, command: [/manager]}]}}}}
`
	p.write("same/cmd/main.go", program)
	p.write("same/deploy/all.yaml", manifests)
	p.write(config.LocalFileName, "{}\n")
	p.write(config.FileName, "operator: {main: ./same/cmd}\nmanifests: [{files: same/deploy}]\n")
	wantWord := func(word string, containers ...string) {
		t.Helper()
		pods := p.kube().CoreV1().Pods("same")
		testenv.Eventually(t, "each container to say "+word, func() error {
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			must(t, err)
			var heard []string
			for _, pod := range list.Items {
				for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
					log, _ := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: c.Name}).DoRaw(t.Context())
					if strings.Contains(string(log), "says "+word) {
						heard = append(heard, c.Name)
					} else if c.Name == "webhook" && pod.DeletionTimestamp == nil && strings.Contains(string(log), "says ") {
						t.Fatalf("after the reload, the pod %s logs %s", pod.Name, log)
					}
				}
			}
			if slices.ContainsFunc(containers, func(name string) bool { return !slices.Contains(heard, name) }) {
				return fmt.Errorf("only %v do", heard)
			}
			return nil
		})
	}

	p.devloop("mode", "pod")
	wantWord("first", "migrate", "manager", "sidecar", "webhook")
	p.edit("same/cmd/main.go", "first", "second")
	p.devloop("reload")
	wantWord("second", "migrate", "manager", "sidecar", "webhook")
}
