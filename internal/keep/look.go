package keep

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Look returns a namespace as it is now, redacted as evidence is. gaps say what could not be read.
func (c *Cluster) Look(ctx context.Context, namespace string) (objects []*unstructured.Unstructured, events, gaps []string) {
	s := c.snapshot(ctx, namespace, newRedactor(namespace), false)
	for _, line := range s.events {
		events = append(events, s.secrets.text(line))
	}
	return s.objects, events, s.gaps
}

// EventsOf returns the events of the object with this UID, oldest first, redacted as evidence is.
func (c *Cluster) EventsOf(ctx context.Context, namespace, uid string) (lines []string, err error) {
	secrets := newRedactor(namespace)
	a, err := c.connect()
	if err == nil {
		err = c.learnSecrets(ctx, namespace, secrets)
	}
	if err != nil {
		return nil, err
	}
	list, err := a.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + uid})
	if err != nil {
		return nil, err
	}
	for _, event := range list.Items {
		lines = append(lines, secrets.text(eventLine(&event)))
	}
	slices.Sort(lines)
	return lines, nil
}
