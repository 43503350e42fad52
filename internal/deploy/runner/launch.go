package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

// launch is what the kubelet would have given the operator's container, for a process on this machine.
type launch struct {
	Command, Env []string
	// Volumes has an entry for each of the container's mounts, in their order.
	Volumes []volume
	// Home is the operator's home folder below the mount root. It is empty if the user has set HOME in operator.host.env.
	Home string
}

// containerHome is the home folder in kubebuilder's base image. On the host it is placed below the mount root,
// since the operator would find the user's kubeconfig and cloud credentials in the real one.
const containerHome = "/home/nonroot"

// makeHome gives the operator a home folder, in which the default kubeconfig is its own.
func (l launch) makeHome(kubeconfig string) error {
	if l.Home == "" {
		return nil
	}
	path := filepath.Join(l.Home, ".kube", "config")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Keep a kubeconfig that the pod mounts at this path.
	if err := os.Symlink(kubeconfig, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// resolver works out a container's command, environment and files as the kubelet does.
type resolver struct {
	operator manifest.Operator
	pod      *corev1.Pod
	// root, mounted and trust are those of the surroundings.
	root    string
	mounted []string
	trust   []byte
	// userHome is set if operator.host.env sets HOME, which then names a real folder of this machine.
	userHome bool
	// read returns the data of a "Secret" or a "ConfigMap".
	read  func(kind, name string) (map[string][]byte, error)
	token func(corev1.ServiceAccountTokenProjection) ([]byte, error)
}

// resolve returns the launch of command. It adds the container's variables to env.
func (r resolver) resolve(command []string, env map[string]string) (launch, error) {
	c := r.operator.Container()
	for _, source := range c.EnvFrom {
		var data map[string][]byte
		var err error
		if from := source.ConfigMapRef; from != nil {
			data, err = r.data("ConfigMap", from.Name, nil, from.Optional)
		} else if from := source.SecretRef; from != nil {
			data, err = r.data("Secret", from.Name, nil, from.Optional)
		}
		if err != nil {
			return launch{}, err
		}
		for key, value := range data {
			env[source.Prefix+key] = r.onHost(source.Prefix+key, string(value))
		}
	}
	for _, variable := range c.Env {
		value, set, err := r.value(variable, env)
		if err != nil {
			return launch{}, fmt.Errorf("variable %s: %w", variable.Name, err)
		} else if set {
			env[variable.Name] = r.onHost(variable.Name, value)
		}
	}
	l := launch{Command: command[:1:1], Env: child.Environ(env)}
	if !r.userHome {
		l.Home = env["HOME"]
	}
	for _, arg := range slices.Concat(command[1:], c.Args) {
		l.Command = append(l.Command, r.relocate(child.Expand(arg, env)))
	}
	for _, mount := range c.VolumeMounts {
		mount.SubPath = cmp.Or(mount.SubPath, child.Expand(mount.SubPathExpr, env))
		v, err := r.volume(mount)
		if err != nil {
			return launch{}, err
		}
		l.Volumes = append(l.Volumes, v)
	}
	for i, arg := range l.Command[1:] {
		l.Command[i+1] = r.anchor(arg, l.Volumes)
	}
	r.relocateIn(l)
	return l, nil
}

// anchor rewrites an argument that names a mounted file relative to the container's working folder, since the
// operator runs in the project's folder. A plain word is left alone, since it may mean something else.
func (r resolver) anchor(arg string, volumes []volume) string {
	start := strings.LastIndex(arg, "=") + 1
	if filepath.IsAbs(arg[start:]) || !strings.ContainsAny(arg[start:], "./") {
		return arg
	}
	path := filepath.Join("/", r.operator.Container().WorkingDir, arg[start:])
	for _, v := range volumes {
		if name, err := filepath.Rel(v.Path, path); err == nil && v.Files[name] != nil {
			return arg[:start] + r.relocate(path)
		}
	}
	return arg
}

// onHost returns the value of a container's variable with its paths moved below the root. HOME is moved even if
// nothing is mounted there, since a folder such as /root may be the user's own.
func (r resolver) onHost(name, value string) string {
	if name == "HOME" && !r.userHome {
		return filepath.Join(r.root, filepath.Clean("/"+value))
	}
	return r.relocate(value)
}

var pathInFile = regexp.MustCompile(`(^|[\s"'=,\[])/[^\s"',\]]+`)

// relocateIn rewrites the paths of mounted files inside the configuration files that the operator's arguments or
// variables name. It leaves other paths, which may be meant for the workloads that the operator creates.
func (r resolver) relocateIn(l launch) {
	moved := map[string]bool{}
	for _, v := range l.Volumes {
		for name := range v.Files {
			if path := filepath.Join(v.Path, name); !withinAny(r.mounted, path) {
				moved[path], moved[filepath.Dir(path)] = true, true
			}
		}
	}
	for _, v := range l.Volumes {
		for name, content := range v.Files {
			names := func(word string) bool { return strings.HasSuffix(word, r.relocate(filepath.Join(v.Path, name))) }
			if len(moved) == 0 || !utf8.Valid(content) || !slices.ContainsFunc(slices.Concat(l.Command, l.Env), names) {
				continue
			}
			v.Files[name] = []byte(pathInFile.ReplaceAllStringFunc(string(content), func(match string) string {
				if start := strings.Index(match, "/"); moved[strings.TrimSuffix(match[start:], "/")] {
					return match[:start] + r.root + match[start:]
				}
				return match
			}))
		}
	}
}

func (r resolver) value(variable corev1.EnvVar, env map[string]string) (value string, set bool, err error) {
	key := func(kind, name, key string, optional *bool) (string, bool, error) {
		data, err := r.data(kind, name, []corev1.KeyToPath{{Key: key, Path: key}}, optional)
		content, set := data[key]
		return string(content), set, err
	}
	switch from := variable.ValueFrom; {
	case from == nil:
		return child.Expand(variable.Value, env), true, nil
	case from.ConfigMapKeyRef != nil:
		return key("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return key("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	default:
		value, err := r.downward(from.FieldRef, from.ResourceFieldRef)
		return value, true, err
	}
}

// data reads a Secret or ConfigMap. It returns the given items under their paths or, without items, every key.
func (r resolver) data(kind, name string, items []corev1.KeyToPath, optional *bool) (map[string][]byte, error) {
	required := optional == nil || !*optional
	all, err := r.read(kind, name)
	if apierrors.IsNotFound(err) && !required {
		return nil, nil
	} else if err != nil || len(items) == 0 {
		return all, err
	}
	chosen := map[string][]byte{}
	for _, item := range items {
		if content, ok := all[item.Key]; ok {
			chosen[item.Path] = content
		} else if required {
			return nil, fmt.Errorf("%s %s has no key %q", kind, name, item.Key)
		}
	}
	return chosen, nil
}

func (r resolver) downward(field *corev1.ObjectFieldSelector, amount *corev1.ResourceFieldSelector) (string, error) {
	if amount != nil {
		return r.amount(amount), nil
	} else if field == nil {
		return "", fmt.Errorf("its source has no meaning outside a pod; give it a value in the operator's host.env")
	}
	path, key, keyed := strings.Cut(strings.TrimSuffix(field.FieldPath, "']"), "['")
	switch path {
	case "metadata.name":
		return r.pod.Name, nil
	case "metadata.namespace":
		return r.operator.Deployment.Namespace, nil
	case "metadata.uid":
		return string(r.pod.UID), nil
	case "spec.serviceAccountName":
		return serviceAccount(r.operator), nil
	case "spec.nodeName":
		return r.pod.Spec.NodeName, nil
	case "status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs":
		return "127.0.0.1", nil
	case "metadata.labels", "metadata.annotations":
		values := r.pod.Labels
		if path == "metadata.annotations" {
			values = r.pod.Annotations
		}
		if keyed {
			return values[key], nil
		}
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(values)) {
			lines = append(lines, fmt.Sprintf("%s=%q", name, values[name]))
		}
		return strings.Join(lines, "\n"), nil
	}
	return "", fmt.Errorf("the downward API has no field %q", field.FieldPath)
}

// amount returns a resource request or limit in units of the selector's divisor, rounded up.
func (r resolver) amount(selector *corev1.ResourceFieldSelector) string {
	list, name, _ := strings.Cut(selector.Resource, ".")
	pod, resources := r.operator.Deployment.Spec.Template.Spec, r.operator.Container().Resources
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if c.Name == selector.ContainerName {
			resources = c.Resources
		}
	}
	// A request that is not set is the limit.
	quantity := resources.Limits[corev1.ResourceName(name)]
	if request, set := resources.Requests[corev1.ResourceName(name)]; set && list == "requests" {
		quantity = request
	} else if list == "limits" {
		// In a pod, a limit that is not set reads as what the node has.
		if quantity.IsZero() && name == "cpu" {
			quantity = *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI)
		} else if quantity.IsZero() {
			quantity = resource.MustParse("1Ti")
		}
	}
	divisor := int64(1000)
	if !selector.Divisor.IsZero() {
		divisor = selector.Divisor.MilliValue()
	}
	return fmt.Sprint((quantity.MilliValue() + divisor - 1) / divisor)
}

var absolutePath = regexp.MustCompile(`(^|[=,:])/[^=,:]*`)

// relocate rewrites each path that lies in one of the container's mounts, unless the operator finds that at its own path.
func (r resolver) relocate(text string) string {
	return absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		start := strings.Index(match, "/")
		path := match[start:]
		// Leave devloop's own files alone. If the project is below /tmp, they could be mistaken for files of a mount at /tmp.
		if strings.HasPrefix(path, filepath.Dir(r.root)) || withinAny(r.mounted, path) {
			return match
		}
		for _, mount := range r.operator.Container().VolumeMounts {
			if mountns.Within(mountPath(mount), path) {
				return match[:start] + r.root + path
			}
		}
		return match
	})
}
