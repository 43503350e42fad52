package manifest

import (
	"fmt"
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

// OperatorPod is the Workload of the operator's init containers and sidecars.
const OperatorPod = "the operator's pod"

// Container says what one container of the manifests runs.
type Container struct {
	// Workload is the kind and name of the object that has the container. Source is that object's Source.
	Workload, Source string
	Name, Image      string
	Command, Args    []string
}

func (c Container) String() string { return fmt.Sprintf("container %s of %s", c.Name, c.Workload) }

// Matches reports whether name is the container's image, as operator.image is matched.
func (c Container) Matches(name string) bool { return sameImage(c.Image, name) }

// HasImage reports whether the container has exactly this image, tag included.
func (c Container) HasImage(image string) bool {
	return strings.TrimSuffix(c.Image, ":latest") == strings.TrimSuffix(image, ":latest")
}

// Program is the name of the file that the container starts. It is empty if the container uses its image's
// entrypoint.
func (c Container) Program() string {
	if len(c.Command) == 0 {
		return ""
	}
	return path.Base(c.Command[0])
}

// UsesLauncher reports whether the container starts a shell, or another program that starts the real one.
func (c Container) UsesLauncher() bool { return isLauncher(c.Program()) }

// Replacement is a built image that takes the place of one in the manifests. The zero value replaces nothing.
type Replacement struct{ Image, Entrypoint string }

// command returns a container's command with the program's path replaced by the new image's entrypoint.
func (r Replacement) command(old []string) []string {
	if len(old) == 0 || isLauncher(old[0]) {
		return old
	}
	return append([]string{r.Entrypoint}, old[1:]...)
}

// containersOf returns the containers of a pod, or of an object with a pod template. Changing them changes the
// object.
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

func (o Object) describe(container map[string]any) Container {
	c := Container{Workload: o.GetKind() + " " + o.GetName(), Source: o.Source}
	c.Name, _ = container["name"].(string)
	c.Image, _ = container["image"].(string)
	c.Command, _, _ = unstructured.NestedStringSlice(container, "command")
	c.Args, _, _ = unstructured.NestedStringSlice(container, "args")
	return c
}

// Containers lists the object's containers, init containers included.
func (o Object) Containers() []Container {
	var containers []Container
	for _, container := range containersOf(o) {
		containers = append(containers, o.describe(container))
	}
	return containers
}

// Replace changes the object in place: each container gets the image that choose returns for it.
func (o Object) Replace(choose func(Container) Replacement) {
	for _, container := range containersOf(o) {
		c := o.describe(container)
		r := choose(c)
		if r.Image == "" {
			continue
		}
		container["image"], container["imagePullPolicy"] = r.Image, string(corev1.PullIfNotPresent)
		if len(c.Command) > 0 {
			_ = unstructured.SetNestedStringSlice(container, r.command(c.Command), "command")
		}
	}
}

// others returns pointers to the init containers and sidecars of the operator's pod.
func (o Operator) others() []*corev1.Container {
	return slices.DeleteFunc(allContainers(&o.Deployment.Spec.Template.Spec), func(c *corev1.Container) bool { return c == o.Container() })
}

// Sidecars returns the containers that run beside the operator's for as long as its pod does.
func (o Operator) Sidecars() []corev1.Container {
	pod := o.Deployment.Spec.Template.Spec
	lasting := slices.DeleteFunc(slices.Clone(pod.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	return slices.Concat(lasting, pod.Containers[:o.container], pod.Containers[o.container+1:])
}

func allContainers(pod *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			all = append(all, &containers[i])
		}
	}
	return all
}

func (o Operator) describe(c *corev1.Container) Container {
	return Container{Workload: OperatorPod, Source: o.Source, Name: c.Name, Image: c.Image, Command: c.Command, Args: c.Args}
}

// OtherContainers lists the init containers and sidecars of the operator's pod.
func (o Operator) OtherContainers() []Container {
	var containers []Container
	for _, c := range o.others() {
		containers = append(containers, o.describe(c))
	}
	return containers
}

// Replacing returns a copy of the operator in which each init container and sidecar has the image that choose
// returns for it.
func (o Operator) Replacing(choose func(Container) Replacement) Operator {
	o.Deployment = o.Deployment.DeepCopy()
	for _, c := range o.others() {
		if r := choose(o.describe(c)); r.Image != "" {
			c.Image, c.ImagePullPolicy, c.Command = r.Image, corev1.PullIfNotPresent, r.command(c.Command)
		}
	}
	return o
}

// ImageSettings names the operator's variables and flags whose value is its own image. An operator that has one
// starts pods of that image.
func (o Operator) ImageSettings() (names []string) {
	c := o.Container()
	if !strings.ContainsAny(c.Image, ":/") {
		// A plain word, such as "controller", may just as well be a subcommand or a name.
		return nil
	}
	for _, variable := range c.Env {
		if variable.Value == c.Image {
			names = append(names, variable.Name)
		}
	}
	for i, arg := range c.Args {
		if flag, value, _ := strings.Cut(arg, "="); value == c.Image {
			names = append(names, flag)
		} else if arg == c.Image && i > 0 {
			names = append(names, c.Args[i-1])
		}
	}
	return names
}

// WithImageSettings returns a copy of the operator in which the named ones of its ImageSettings have image as their value.
func (o Operator) WithImageSettings(names []string, image string) Operator {
	o.Deployment = o.Deployment.DeepCopy()
	c := o.Container()
	for i, variable := range c.Env {
		if variable.Value == c.Image && slices.Contains(names, variable.Name) {
			c.Env[i].Value = image
		}
	}
	for i, arg := range c.Args {
		if flag, value, _ := strings.Cut(arg, "="); value == c.Image && slices.Contains(names, flag) {
			c.Args[i] = flag + "=" + image
		} else if arg == c.Image && i > 0 && slices.Contains(names, c.Args[i-1]) {
			c.Args[i] = image
		}
	}
	return o
}
