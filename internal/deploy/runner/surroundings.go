package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

// inherited are the only variables that the operator takes from devloop's environment, so that
// it does not come to depend on something that its pod lacks.
var inherited = []string{"PATH", "USER", "LANG", "TZ"}

// surroundings take the place of the pod for one run of the operator on this machine.
type surroundings struct {
	kube *kube.Client
	spec *Spec
	// operator is spec.OnHost, with the volume that Kubernetes adds for the ServiceAccount.
	operator manifest.Operator
	// pod is the one that relays for the operator, or nil if the cluster has none.
	pod *corev1.Pod
	// root is the folder on this machine that holds the container's volumes, each below its own path.
	root string
	// env is the operator's environment before the container's own variables are added.
	env    map[string]string
	tokens *tokens
	// trust verifies the API server as the operator reaches it.
	trust []byte
	// mounted lists the container's mounts that the operator finds at their own paths. Paths in the others are rewritten.
	mounted []string
	// refusal says why this system allows no mounts, or is nil.
	refusal error
}

// surroundingsFor decides what the operator will see. It starts and changes nothing that a running operator uses.
func (h *host) surroundingsFor(ctx context.Context, spec *Spec, pod *corev1.Pod) (*surroundings, error) {
	s := &surroundings{kube: h.Kube, spec: spec, operator: withAPIAccess(spec.OnHost), pod: pod, root: h.mountRoot(), env: map[string]string{}}
	s.tokens = &tokens{accounts: h.Kube.CoreV1().ServiceAccounts(spec.Workload.Deployment.Namespace), account: serviceAccount(spec.Workload),
		pod: pod, issued: map[tokenKind]issuedToken{}}
	names := inherited
	if spec.Settings.Mode == config.ModeDebug {
		// Delve has the operator's environment, and on macOS looks there for debugserver.
		names = append(slices.Clip(names), "DELVE_DEBUGSERVER_PATH")
	}
	for _, entry := range h.Env {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(names, name) {
			s.env[name] = value
		}
	}
	s.env["KUBECONFIG"], s.env["KO_DATA_PATH"] = h.kubeconfig(), spec.Recipe.Kodata
	s.env["HOME"] = filepath.Join(s.root, containerHome)
	// controller-runtime looks for its webhook certificate below the temporary folder.
	s.env["TMPDIR"] = filepath.Join(s.root, "tmp")
	if h.proxy != nil {
		s.env["HTTP_PROXY"], s.env["HTTPS_PROXY"] = h.proxy.url, h.proxy.url
	}
	s.env["HOSTNAME"] = s.hostname()
	s.trust = h.Kube.Config.CAData
	if spec.Tap.enabled() {
		s.trust = spec.Tap.Trust
	}

	// No mount may hide what the operator or Delve needs of this machine. One at /tmp would, for a project below /tmp.
	needed := []string{"/proc", "/dev/null", "/bin/sh", "/etc/resolv.conf", h.dir, h.Self, spec.Dir, disk.Resolve(spec.Dir, spec.Settings.Debug.Dlv)}
	mounted := mountable(s.operator.Container().VolumeMounts, needed)
	s.refusal = h.tryMounts(ctx, mounted, spec.Dir)
	if s.refusal == nil {
		s.mounted = mounted
	}
	return s, ctx.Err()
}

// ownPod returns the pod that the operator takes for its own. If the cluster has none, it is one that only has a name.
func (s *surroundings) ownPod() *corev1.Pod {
	if s.pod != nil {
		return s.pod
	}
	pod := &corev1.Pod{ObjectMeta: s.operator.Deployment.Spec.Template.ObjectMeta, Spec: corev1.PodSpec{NodeName: "localhost"}}
	// A host name has at most 63 characters.
	pod.Name, pod.UID = fmt.Sprintf("%.58s-host", s.operator.Deployment.Name), "00000000-0000-0000-0000-000000000000"
	return pod
}

func (s *surroundings) hostname() string {
	return cmp.Or(s.operator.Deployment.Spec.Template.Spec.Hostname, s.ownPod().Name)
}

// mountable returns the paths of the mounts that hide nothing that is needed. It leaves out a mount that lies in
// another, whose folder holds it already.
func mountable(mounts []corev1.VolumeMount, needed []string) []string {
	var all, outermost []string
	for _, mount := range mounts {
		all = append(all, mountPath(mount))
	}
	slices.Sort(all)
	for _, path := range all {
		if !withinAny(outermost, path) && !slices.ContainsFunc(needed, func(file string) bool { return mountns.Hides(path, file) }) {
			outermost = append(outermost, path)
		}
	}
	return outermost
}

func withinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return mountns.Within(dir, path) })
}

// tryMounts returns why a program in dir cannot have mounts at these paths, or nil. It remembers its last answer.
func (h *host) tryMounts(ctx context.Context, paths []string, dir string) error {
	key := apply.Digest([]string{apply.Digest(paths), dir})
	if key == h.tried {
		return h.refusal
	}
	view, empty := h.emptyView("trial"), filepath.Join(h.dir, "trial")
	defer func() { _ = os.RemoveAll(empty) }()
	for _, path := range paths {
		view.Mounts = append(view.Mounts, mountns.Mount{Source: empty, Target: path})
	}
	if err := errors.Join(os.MkdirAll(view.Stage, 0o700), os.MkdirAll(empty, 0o700)); err != nil {
		return err
	}
	err := view.Try(ctx, dir)
	if ctx.Err() == nil {
		h.tried, h.refusal = key, err
		slog.Info("tried the operator's mounts", "paths", paths, "error", err)
	}
	return err
}

func (h *host) emptyView(hostname string) *mountns.View {
	return &mountns.View{Helper: h.executable, Stage: filepath.Join(h.dir, "stage"), Hostname: hostname}
}

// viewOf returns the file system that the operator sees, or nil if the system allows no mounts.
func (h *host) viewOf(s *surroundings) (*mountns.View, error) {
	if s.refusal != nil {
		return nil, nil
	}
	view := h.emptyView(s.hostname())
	for _, path := range s.mounted {
		view.Mounts = append(view.Mounts, mountns.Mount{Source: filepath.Join(s.root, path), Target: path})
	}
	for path, content := range s.nameFiles() {
		// Covering a file that this machine lacks would mean mirroring all of /etc.
		if withinAny(s.mounted, path) || !disk.Exists(path) {
			continue
		}
		own := filepath.Join(h.dir, filepath.Base(path))
		if err := disk.WritePrivate(own, content); err != nil {
			return nil, err
		}
		view.Mounts = append(view.Mounts, mountns.Mount{Source: own, Target: path})
	}
	return view, os.MkdirAll(view.Stage, 0o700)
}

// nameFiles returns, by path, the files in which a pod finds its own name and its hostAliases. The machine's hosts stay,
// since the API server may be among them.
func (s *surroundings) nameFiles() map[string][]byte {
	hosts, _ := os.ReadFile("/etc/hosts")
	hosts = fmt.Appendf(hosts, "\n127.0.0.1 %s\n", s.hostname())
	for _, alias := range s.operator.Deployment.Spec.Template.Spec.HostAliases {
		hosts = fmt.Appendln(hosts, alias.IP, strings.Join(alias.Hostnames, " "))
	}
	return map[string][]byte{"/etc/hosts": hosts, "/etc/hostname": fmt.Appendln(nil, s.hostname())}
}

// withAPIAccess adds the volume from which rest.InClusterConfig reads, as the API server does for a pod. If the pod
// has turned that off, the folder is empty, and so still hides the account of a machine that is itself a pod.
func withAPIAccess(operator manifest.Operator) manifest.Operator {
	operator.Deployment = operator.Deployment.DeepCopy()
	pod, c := &operator.Deployment.Spec.Template.Spec, operator.Container()
	if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return mountPath(m) == manifest.ServiceAccountPath }) {
		return operator
	}
	access := corev1.Volume{Name: "devloop-api-access"}
	if ptr.Deref(pod.AutomountServiceAccountToken, true) {
		namespace := corev1.DownwardAPIVolumeFile{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}
		access.Projected = &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &defaultToken},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: kube.RootCAConfigMap}}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{namespace}}},
		}}
	}
	pod.Volumes = append(pod.Volumes, access)
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: access.Name, MountPath: manifest.ServiceAccountPath})
	return operator
}

// pointAt sets the variables from which rest.InClusterConfig takes the server's address. It sets none if that
// function could not find its files, since they would make other code believe that it runs in a pod.
func (s *surroundings) pointAt(server *clientcmdapi.Cluster) error {
	address, err := url.Parse(server.Server)
	if err == nil && withinAny(s.mounted, manifest.ServiceAccountPath) {
		s.env["KUBERNETES_SERVICE_HOST"], s.env["KUBERNETES_SERVICE_PORT"] = address.Hostname(), cmp.Or(address.Port(), "443")
	}
	return err
}

// resolver returns a resolver that asks the cluster for each Secret and ConfigMap once.
func (s *surroundings) resolver(ctx context.Context) resolver {
	r := resolver{operator: s.operator, root: s.root, mounted: s.mounted, trust: s.trust, pod: s.ownPod()}
	_, r.userHome = s.spec.Settings.Host.Env["HOME"]
	r.token = func(p corev1.ServiceAccountTokenProjection) ([]byte, error) { return s.tokens.get(ctx, p) }
	reads := map[[2]string]func() (map[string][]byte, error){}
	r.read = func(kind, name string) (map[string][]byte, error) {
		key := [2]string{kind, name}
		if reads[key] == nil {
			reads[key] = sync.OnceValues(func() (map[string][]byte, error) { return s.readData(ctx, kind, name) })
		}
		return reads[key]()
	}
	return r
}

// launch returns the operator's launch, as r resolves it.
func (s *surroundings) launch(r resolver) (launch, error) {
	l, err := r.resolve(s.operator.Command(s.spec.Recipe.Entrypoint()), maps.Clone(s.env))
	if err != nil {
		return l, fmt.Errorf("%s: container %s: %w", s.spec.Workload.Source, s.operator.Container().Name, err)
	}
	return l, nil
}

func (s *surroundings) readData(ctx context.Context, kind, name string) (map[string][]byte, error) {
	namespace := s.spec.Workload.Deployment.Namespace
	if kind == "Secret" {
		secret, err := s.kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		return secret.Data, err
	} else if name == kube.RootCAConfigMap {
		// The cluster's own copy would not verify the tap.
		return map[string][]byte{manifest.TrustKey: s.trust}, nil
	}
	configMap, err := s.kube.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, err
}
