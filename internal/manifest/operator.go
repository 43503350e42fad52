package manifest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// Operator is the Deployment that runs the operator. Its methods never change it.
type Operator struct {
	Deployment *appsv1.Deployment
	Source     string
	container  int
}

// Container is the operator's own container.
func (o Operator) Container() *corev1.Container {
	return &o.Deployment.Spec.Template.Spec.Containers[o.container]
}

// FindOperator takes the operator's workload out of objects, looking only at the one called name
// if that is given. Its container is the one that runs image, or, where that is empty, the one
// that kubebuilder would have written, or the only one. A Deployment goes before other workloads.
func FindOperator(objects []Object, name, image string) (Operator, []Object, error) {
	type candidate struct {
		Operator
		object int
	}
	var all []candidate
	var names []string
	for i, object := range objects {
		if !isWorkload(object) {
			continue
		} else if names = append(names, object.GetName()); name != "" && object.GetName() != name {
			continue
		}
		deployment, err := asDeployment(object)
		if err != nil {
			return Operator{}, nil, err
		}
		for c := range deployment.Spec.Template.Spec.Containers {
			all = append(all, candidate{Operator{deployment, object.Source, c}, i})
		}
	}
	if len(all) == 0 && name != "" {
		return Operator{}, nil, fmt.Errorf("the manifests hold no Deployment %s; set operator.deployment in .devloop.yaml to one of: %s", name, strings.Join(names, ", "))
	} else if len(all) == 0 {
		return Operator{}, nil, errors.New("the manifests hold no Deployment with a container to run the operator; list its folder under `manifests` in .devloop.yaml")
	}

	runs := func(name string) func(*corev1.Container) bool {
		return func(c *corev1.Container) bool { return sameImage(c.Image, name) }
	}
	rules := []func(*corev1.Container) bool{runs(image)}
	if image == "" {
		rules = []func(*corev1.Container) bool{
			runs("controller"),
			func(c *corev1.Container) bool { return strings.HasPrefix(c.Image, "ko://") },
			func(c *corev1.Container) bool { return c.Name == "manager" },
			func(*corev1.Container) bool { return true },
		}
	}
	deployments := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return objects[c.object].GetKind() != "Deployment" })
	for _, among := range [][]candidate{deployments, all} {
		for _, rule := range rules {
			found := slices.DeleteFunc(slices.Clone(among), func(c candidate) bool { return !rule(c.Container()) })
			if len(found) == 1 && (len(among) == len(deployments) || len(deployments) == 0 || image != "") {
				rest := slices.Delete(slices.Clone(objects), found[0].object, found[0].object+1)
				return found[0].Operator, rest, found[0].check()
			}
		}
	}
	var choices strings.Builder
	for _, c := range all {
		fmt.Fprintf(&choices, "\n  %s (container %s of %s %s)", Repository(c.Container().Image), c.Container().Name, objects[c.object].GetKind(), c.Deployment.Name)
	}
	return Operator{}, nil, fmt.Errorf("cannot tell which container is the operator; set operator.image in .devloop.yaml to the image that it alone runs, or operator.deployment to its Deployment:%s", &choices)
}

func (o Operator) check() error {
	if command := o.Container().Command; len(command) > 0 && isLauncher(command[0]) {
		return fmt.Errorf("%s: container %s starts the operator through %s, but devloop runs the binary itself; use a manifest whose command is the operator",
			o.Source, o.Container().Name, command[0])
	}
	return nil
}

// isLauncher reports whether a program is one that starts another.
func isLauncher(program string) bool {
	return slices.Contains([]string{"sh", "bash", "ash", "env", "tini", "dumb-init"}, path.Base(program))
}

// Repository is an image name without its tag and digest.
func Repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon]
	}
	return image
}

// Reads reports whether the operator's pod takes a ConfigMap or Secret as a volume or as
// environment, or is given its name in an argument or a variable.
func (o Operator) Reads(object Object) bool {
	kind, name := object.GetKind(), object.GetName()
	if object.GetAPIVersion() != "v1" || kind != "ConfigMap" && kind != "Secret" || object.GetNamespace() != o.Deployment.Namespace {
		return false
	}
	read := map[string][]string{}
	note := func(kind, name string) { read[kind] = append(read[kind], name) }
	pod, c := o.Deployment.Spec.Template.Spec, o.Container()
	for _, volume := range pod.Volumes {
		for _, source := range Projections(volume) {
			if source.ConfigMap != nil {
				note("ConfigMap", source.ConfigMap.Name)
			}
			if source.Secret != nil {
				note("Secret", source.Secret.Name)
			}
		}
	}
	for _, source := range c.EnvFrom {
		if source.ConfigMapRef != nil {
			note("ConfigMap", source.ConfigMapRef.Name)
		}
		if source.SecretRef != nil {
			note("Secret", source.SecretRef.Name)
		}
	}
	words := slices.Concat(c.Command, c.Args)
	for _, variable := range c.Env {
		words = append(words, variable.Value)
		if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			note("ConfigMap", from.ConfigMapKeyRef.Name)
		} else if from != nil && from.SecretKeyRef != nil {
			note("Secret", from.SecretKeyRef.Name)
		}
	}
	return slices.Contains(read[kind], name) || slices.ContainsFunc(words, func(word string) bool {
		value := word[strings.LastIndex(word, "=")+1:]
		return value == name || value == object.GetNamespace()+"/"+name
	})
}

// Projections describes a Secret, ConfigMap, downward API or projected volume in the one form
// that covers them all. Any other volume has none.
func Projections(v corev1.Volume) []corev1.VolumeProjection {
	switch {
	case v.Projected != nil:
		return v.Projected.Sources
	case v.ConfigMap != nil:
		return []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: v.ConfigMap.LocalObjectReference, Items: v.ConfigMap.Items, Optional: v.ConfigMap.Optional}}}
	case v.Secret != nil:
		return []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: v.Secret.SecretName}, Items: v.Secret.Items, Optional: v.Secret.Optional}}}
	case v.DownwardAPI != nil:
		return []corev1.VolumeProjection{{DownwardAPI: &corev1.DownwardAPIProjection{Items: v.DownwardAPI.Items}}}
	}
	return nil
}

// Flag returns the last value that the container gives a flag.
func (o Operator) Flag(name string) (value string, given bool) {
	args := slices.Concat(o.Container().Command, o.Container().Args)
	for i, arg := range args {
		flag, joined, isJoined := strings.Cut(arg, "=")
		if flag != "-"+name && flag != "--"+name {
			continue
		}
		if value, given = joined, true; !isJoined && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value, given
}

// Port resolves a port that a probe or a Service names. It is 0 if the container has no such port.
func (o Operator) Port(name string) int {
	for _, port := range o.Container().Ports {
		if port.Name == name {
			return int(port.ContainerPort)
		}
	}
	return 0
}
