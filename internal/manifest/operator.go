package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/kube"
)

// Operator is the Deployment that runs the operator. Its methods never change it.
type Operator struct {
	Deployment *appsv1.Deployment
	Source     string
	container  int
	// object is the workload in the manifests.
	object *unstructured.Unstructured
}

// Container is the operator's own container.
func (o Operator) Container() *corev1.Container {
	return &o.Deployment.Spec.Template.Spec.Containers[o.container]
}

// FindOperator returns the first operator's workload, and the other objects. If the settings have a Deployment, only the
// workload of that name is considered. The operator's container is the one that runs their image. Without one, it is the
// one that follows kubebuilder's or ko's conventions, or else the only one. Where that leaves several, it is the one
// that is named after the main package. Deployments are preferred to other workloads.
func FindOperator(objects []Object, settings config.Operator) (Operator, []Object, error) {
	name, image := settings.Deployment, settings.Image
	type candidate struct {
		Operator
		object int
	}
	var all []candidate
	var names []string
	for i, object := range objects {
		if !isWorkload(object) {
			continue
		}
		names = append(names, object.GetName())
		if name != "" && object.GetName() != name {
			continue
		}
		deployment, err := asDeployment(object)
		if err != nil {
			return Operator{}, nil, err
		}
		for c := range deployment.Spec.Template.Spec.Containers {
			all = append(all, candidate{Operator{deployment, object.Source, c, object.Unstructured}, i})
		}
	}
	if len(all) == 0 && name != "" {
		return Operator{}, nil, fmt.Errorf("the manifests hold no Deployment %s; set operator.deployment in .devloop.yaml to one of: %s",
			name, strings.Join(names, ", "))
	} else if len(all) == 0 {
		return Operator{}, nil, errors.New("the manifests hold no Deployment with a container to run the operator; " +
			"list its folder under `manifests` in .devloop.yaml")
	}

	take := func(c candidate) (Operator, []Object, error) {
		return c.Operator, slices.Delete(slices.Clone(objects), c.object, c.object+1), c.check()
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
	groups := [][]candidate{deployments}
	// Where there is a Deployment, another kind of workload is taken only if the user names its image.
	if len(deployments) == 0 || image != "" {
		groups = append(groups, all)
	}
	for _, among := range groups {
		for _, rule := range rules {
			found := slices.DeleteFunc(slices.Clone(among), func(c candidate) bool { return !rule(c.Container()) })
			if len(found) == 1 {
				return take(found[0])
			}
		}
	}
	// No setting can distinguish containers of one pod that share an image, so take the one called manager, or else
	// the first.
	matching := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return image != "" && !runs(image)(c.Container()) })
	if len(matching) > 1 && !slices.ContainsFunc(matching, func(c candidate) bool {
		return c.object != matching[0].object || c.Container().Image != matching[0].Container().Image
	}) {
		return take(matching[max(0, slices.IndexFunc(matching, func(c candidate) bool { return c.Container().Name == "manager" }))])
	}
	for _, isProgram := range config.NameTests(settings.Main) {
		found := slices.DeleteFunc(slices.Clone(matching), func(c candidate) bool {
			return len(deployments) > 0 && objects[c.object].GetKind() != "Deployment" || !slices.ContainsFunc(namesOf(c.Container()), isProgram)
		})
		if len(found) == 1 {
			return take(found[0])
		}
	}
	var choices strings.Builder
	for _, c := range all {
		fmt.Fprintf(&choices, "\n  %s (container %s of %s %s)",
			Repository(c.Container().Image), c.Container().Name, objects[c.object].GetKind(), c.Deployment.Name)
	}
	return Operator{}, nil, fmt.Errorf("cannot tell which container is the operator; "+
		"set operator.image in .devloop.yaml to the image that it alone runs, or operator.deployment to its Deployment:%s", &choices)
}

// namesOf returns the names of a container, of its image and of its program.
func namesOf(c *corev1.Container) []string {
	names := []string{c.Name, path.Base(Repository(c.Image))}
	if len(c.Command) > 0 {
		names = append(names, path.Base(c.Command[0]))
	}
	return names
}

func (o Operator) check() error {
	if command := o.Container().Command; len(command) > 0 && isLauncher(command[0]) {
		return fmt.Errorf("%s: container %s starts the operator through %s, but devloop runs the binary itself; "+
			"use a manifest whose command is the operator",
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

// Reads reports whether the operator's pod uses a ConfigMap or Secret: as a volume, as environment, or by its name
// in an argument or a variable.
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

// Projections returns a Secret, ConfigMap, downward API or projected volume as a list of projections, so that
// callers handle one form. It returns nil for any other volume.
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
	return goenv.FlagValue(args, name), goenv.HasFlag(args, name)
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

// ScaledBy reports whether an object would change the number of the operator's pods, or evict them.
// It reads the fields that autoscalers share: scaleTargetRef in a HorizontalPodAutoscaler, KEDA's
// ScaledObject and similar kinds, and targetRef in a VerticalPodAutoscaler.
func (o Operator) ScaledBy(object *unstructured.Unstructured) bool {
	field := "scaleTargetRef"
	if kube.Text(object.Object, "spec", field, "name") == "" && strings.HasSuffix(object.GetKind(), "Autoscaler") {
		field = "targetRef"
	}
	return cmp.Or(object.GetNamespace(), corev1.NamespaceDefault) == o.Deployment.Namespace &&
		kube.Text(object.Object, "spec", field, "name") == o.Deployment.Name &&
		cmp.Or(kube.Text(object.Object, "spec", field, "kind"), "Deployment") == "Deployment" &&
		kube.Text(object.Object, "spec", "updatePolicy", "updateMode") != "Off"
}
