package deploy

import (
	"context"
	"fmt"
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/manifest"
)

// launch is what the kubelet would have given the operator's container, for a process on this machine.
type launch struct {
	Command, Env []string
	// Files are by their path in the container. A nil content is a folder.
	Files map[string][]byte
}

// inherited are the only variables that the operator takes from devloop's environment, so that
// it does not come to depend on something that its pod lacks.
var inherited = []string{"PATH", "HOME", "USER", "LANG", "TZ"}

// mountRoot stands for the container's root folder.
func (d *Deployer) mountRoot() string { return filepath.Join(d.hostDir(), "root") }

func (d *Deployer) resolveLaunch(ctx context.Context, p *plan) (launch, error) {
	env := map[string]string{}
	for _, entry := range d.Env {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(inherited, name) {
			env[name] = value
		}
	}
	env["KUBECONFIG"], env["KO_DATA_PATH"] = d.hostKubeconfig(), p.Operator.Recipe.Kodata
	// controller-runtime looks for its webhook certificate below the temporary folder.
	env["TMPDIR"] = filepath.Join(d.mountRoot(), "tmp")
	if d.host.proxy != nil {
		env["HTTP_PROXY"], env["HTTPS_PROXY"] = d.host.proxy.url, d.host.proxy.url
	}
	r := resolver{operator: p.onHost, root: d.mountRoot(), pod: p.operator.Deployment.Name + "-host", read: func(kind, name string) (map[string][]byte, error) {
		return d.readData(ctx, kind, p.operator.Deployment.Namespace, name)
	}}
	l, err := r.resolve(p.onHost.Command(p.Operator.Recipe.Entrypoint()), env)
	if err != nil {
		return l, fmt.Errorf("%s: container %s: %w", p.operator.Source, p.operator.Container().Name, err)
	}
	return l, nil
}

func (d *Deployer) readData(ctx context.Context, kind, namespace, name string) (map[string][]byte, error) {
	if kind == "Secret" {
		secret, err := d.kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		return secret.Data, err
	}
	configMap, err := d.kube.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, err
}

// resolver works out a container's command, environment and files as the kubelet does.
type resolver struct {
	operator  manifest.Operator
	root, pod string
	// read returns the data of a "Secret" or a "ConfigMap".
	read func(kind, name string) (map[string][]byte, error)
}

// resolve adds the container's variables to env.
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
			env[source.Prefix+key] = r.relocate(string(value))
		}
	}
	for _, variable := range c.Env {
		value, set, err := r.value(variable, env)
		if err != nil {
			return launch{}, fmt.Errorf("variable %s: %w", variable.Name, err)
		} else if set {
			env[variable.Name] = r.relocate(value)
		}
	}
	l := launch{Command: command[:1:1]}
	for _, arg := range slices.Concat(command[1:], c.Args) {
		l.Command = append(l.Command, r.relocate(expand(arg, env)))
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		l.Env = append(l.Env, name+"="+env[name])
	}
	var err error
	l.Files, err = r.files()
	r.relocateIn(l)
	return l, err
}

var pathInFile = regexp.MustCompile(`(^|[\s"'=,\[])/[^\s"',\]]+`)

// relocateIn rewrites the paths of mounted files in the configuration files that the operator is
// pointed at. Other paths there may be meant for its operands, and stay.
func (r resolver) relocateIn(l launch) {
	mounted := func(path string) bool {
		for name, content := range l.Files {
			if content != nil && (name == path || filepath.Dir(name) == strings.TrimSuffix(path, "/")) {
				return true
			}
		}
		return false
	}
	for name, content := range l.Files {
		if content == nil || !utf8.Valid(content) || !slices.ContainsFunc(slices.Concat(l.Command, l.Env), func(word string) bool { return strings.HasSuffix(word, r.root+name) }) {
			continue
		}
		l.Files[name] = []byte(pathInFile.ReplaceAllStringFunc(string(content), func(match string) string {
			if start := strings.Index(match, "/"); mounted(match[start:]) {
				return match[:start] + r.root + match[start:]
			}
			return match
		}))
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
		return expand(variable.Value, env), true, nil
	case from.ConfigMapKeyRef != nil:
		return key("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return key("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	default:
		value, err := r.downward(from.FieldRef, from.ResourceFieldRef)
		return value, true, err
	}
}

// data reads a Secret or ConfigMap: the given items by their paths, or else every key.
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
		return "", fmt.Errorf("its source has no meaning outside a pod; give it a value in operator.host.env")
	}
	template := r.operator.Deployment.Spec.Template
	path, key, keyed := strings.Cut(strings.TrimSuffix(field.FieldPath, "']"), "['")
	switch path {
	case "metadata.name":
		return r.pod, nil
	case "metadata.namespace":
		return r.operator.Deployment.Namespace, nil
	case "metadata.uid":
		return "00000000-0000-0000-0000-000000000000", nil
	case "spec.serviceAccountName":
		return serviceAccount(r.operator), nil
	case "spec.nodeName":
		return "localhost", nil
	case "status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs":
		return "127.0.0.1", nil
	case "metadata.labels", "metadata.annotations":
		values := template.Labels
		if path == "metadata.annotations" {
			values = template.Annotations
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

// amount is a request or a limit, in divisors, rounded up.
func (r resolver) amount(selector *corev1.ResourceFieldSelector) string {
	list, name, _ := strings.Cut(selector.Resource, ".")
	resources := r.operator.Container().Resources
	quantity := resources.Requests[corev1.ResourceName(name)]
	if list == "limits" {
		// In a pod, a limit that is not set reads as what the node has.
		if quantity = resources.Limits[corev1.ResourceName(name)]; quantity.IsZero() && name == "cpu" {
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

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) as Kubernetes does: an unknown name stays, and $$ is a dollar.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		} else if value, ok := env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

var absolutePath = regexp.MustCompile(`(^|[=,:])/[^=,:]*`)

// relocate rewrites each path that lies in one of the container's mounts.
func (r resolver) relocate(text string) string {
	return absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		start := strings.Index(match, "/")
		path := match[start:]
		// A project below /tmp must not have its own files taken for those of a mount there.
		if strings.HasPrefix(path, filepath.Dir(r.root)) {
			return match
		}
		for _, mount := range r.operator.Container().VolumeMounts {
			if strings.HasPrefix(path+"/", strings.TrimSuffix(mount.MountPath, "/")+"/") {
				return match[:start] + r.root + path
			}
		}
		return match
	})
}

func (r resolver) files() (map[string][]byte, error) {
	files := map[string][]byte{"/tmp": nil}
	volumes := r.operator.Deployment.Spec.Template.Spec.Volumes
	for _, mount := range r.operator.Container().VolumeMounts {
		i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if i < 0 {
			return nil, fmt.Errorf("it mounts the volume %s, which its pod does not have", mount.Name)
		}
		files[filepath.Clean(mount.MountPath)] = nil
		for _, source := range manifest.Projections(volumes[i]) {
			content, err := r.project(source)
			if err != nil {
				return nil, fmt.Errorf("volume %s: %w", mount.Name, err)
			}
			for name, data := range content {
				if below, err := filepath.Rel(filepath.Clean(mount.SubPath), name); err == nil && filepath.IsLocal(below) {
					files[filepath.Join(mount.MountPath, below)] = append([]byte{}, data...)
				}
			}
		}
	}
	return files, nil
}

func (r resolver) project(source corev1.VolumeProjection) (map[string][]byte, error) {
	if from := source.ConfigMap; from != nil {
		return r.data("ConfigMap", from.Name, from.Items, from.Optional)
	} else if from := source.Secret; from != nil {
		return r.data("Secret", from.Name, from.Items, from.Optional)
	}
	content := map[string][]byte{}
	if source.DownwardAPI != nil {
		for _, item := range source.DownwardAPI.Items {
			value, err := r.downward(item.FieldRef, item.ResourceFieldRef)
			if err != nil {
				return nil, err
			}
			content[item.Path] = []byte(value)
		}
	}
	return content, nil
}

// writeFiles replaces everything below root.
func (l launch) writeFiles(root string) error {
	if err := os.RemoveAll(root); err != nil {
		return err
	}
	for name, content := range l.Files {
		// Cleaned as an absolute path first, so that ".." cannot lead out of root.
		path := filepath.Join(root, filepath.Clean("/"+name))
		dir := path
		if content != nil {
			dir = filepath.Dir(path)
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if content != nil {
			if err := os.WriteFile(path, content, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}
