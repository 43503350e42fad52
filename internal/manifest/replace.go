package manifest

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// sameImage reports whether name is an image, its repository, or the last part of that.
func sameImage(image, name string) bool {
	return image == name || Repository(image) == name || path.Base(Repository(image)) == name
}

// Replacement is a built image that takes the place of one in the manifests.
type Replacement struct {
	// Name is matched as operator.image is.
	Name              string
	Image, Entrypoint string
}

// command returns a container's command for the new image, in which the program is elsewhere.
func (r Replacement) command(old []string) []string {
	if len(old) == 0 || isLauncher(old[0]) {
		return old
	}
	return append([]string{r.Entrypoint}, old[1:]...)
}

// containersOf returns, not as copies, the containers of a pod or of whatever has a pod template.
func containersOf(object Object) []map[string]any {
	var containers []map[string]any
	for _, pod := range []string{"spec", "spec.template.spec", "spec.jobTemplate.spec.template.spec"} {
		for _, list := range []string{"initContainers", "containers"} {
			value, _, _ := unstructured.NestedFieldNoCopy(object.Object, append(strings.Split(pod, "."), list)...)
			items, _ := value.([]any)
			for _, item := range items {
				if container, ok := item.(map[string]any); ok {
					containers = append(containers, container)
				}
			}
		}
	}
	return containers
}

// Runs reports whether one of the object's containers runs the named image.
func (o Object) Runs(name string) bool {
	return slices.ContainsFunc(containersOf(o), func(container map[string]any) bool {
		image, _ := container["image"].(string)
		return sameImage(image, name)
	})
}

// Replace changes the object's containers in place.
func (o Object) Replace(r Replacement) {
	for _, container := range containersOf(o) {
		if image, _ := container["image"].(string); !sameImage(image, r.Name) {
			continue
		}
		container["image"], container["imagePullPolicy"] = r.Image, string(corev1.PullIfNotPresent)
		if command, given, _ := unstructured.NestedStringSlice(container, "command"); given {
			_ = unstructured.SetNestedStringSlice(container, r.command(command), "command")
		}
	}
}

// Replacing returns the operator with the image replaced in the other containers of its pod, and
// whether any ran it.
func (o Operator) Replacing(r Replacement) (_ Operator, replaced bool) {
	o.Deployment = o.Deployment.DeepCopy()
	pod := &o.Deployment.Spec.Template.Spec
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			if c := &containers[i]; c != o.Container() && sameImage(c.Image, r.Name) {
				c.Image, c.ImagePullPolicy, c.Command, replaced = r.Image, corev1.PullIfNotPresent, r.command(c.Command), true
			}
		}
	}
	return o, replaced
}
