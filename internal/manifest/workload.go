package manifest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/devloop-k8s/devloop/internal/config"
)

func isWorkload(object Object) bool {
	return !object.Hook && object.GetAPIVersion() == "apps/v1" &&
		slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet"}, object.GetKind())
}

// asDeployment decodes a Deployment. For a StatefulSet or DaemonSet it returns a Deployment with the same pod
// template.
func asDeployment(object Object) (*appsv1.Deployment, error) {
	// Decode strictly: a misspelt field would otherwise be dropped before the API server could refuse it.
	read := func(into runtime.Object) error {
		return runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, into, true)
	}
	deployment := &appsv1.Deployment{}
	var err error
	switch spec := &deployment.Spec; object.GetKind() {
	case "StatefulSet":
		var set appsv1.StatefulSet
		err = read(&set)
		deployment.ObjectMeta, spec.Selector, spec.Template = set.ObjectMeta, set.Spec.Selector, set.Spec.Template
		for _, claim := range set.Spec.VolumeClaimTemplates {
			spec.Template.Spec.Volumes = append(spec.Template.Spec.Volumes, emptyDir(claim.Name))
		}
	case "DaemonSet":
		var set appsv1.DaemonSet
		err = read(&set)
		deployment.ObjectMeta, spec.Selector, spec.Template = set.ObjectMeta, set.Spec.Selector, set.Spec.Template
	default:
		err = read(deployment)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s %s: %w", object.Source, object.GetKind(), object.GetName(), err)
	}
	deployment.Namespace = cmp.Or(deployment.Namespace, corev1.NamespaceDefault)
	for _, c := range allContainers(&deployment.Spec.Template.Spec) {
		c.Env = withoutRepeats(c.Env)
	}
	return deployment, nil
}

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// WithWorkloads is WithWorkload for each operator. It returns their settings with the names of the added Deployments.
func WithWorkloads(objects []Object, name string, operators []config.Operator) (_ []Object, _ []config.Operator, notice string) {
	all, operators := slices.Clone(objects), slices.Clone(operators)
	for i, o := range operators {
		own := config.OwnName(name, o.Name)
		var with []Object
		with, notice = WithWorkload(objects, own)
		if len(with) > len(objects) {
			all, operators[i].Deployment = append(all, with[len(objects):]...), cmp.Or(o.Deployment, own)
		}
	}
	return all, operators, notice
}

// WithWorkload adds a Deployment called name if the objects have no workload that could run the operator, and
// returns a notice for the user. The operator runs as the objects' ServiceAccount if there is exactly one, and
// otherwise as cluster-admin, as it would from its author's terminal.
func WithWorkload(objects []Object, name string) (_ []Object, notice string) {
	if slices.ContainsFunc(objects, isWorkload) {
		return objects, ""
	}
	const source, preamble = "devloop", "the manifests hold no Deployment, so the operator runs in one that devloop adds, "
	accounts := slices.DeleteFunc(slices.Clone(objects), func(o Object) bool {
		return o.GetKind() != rbacv1.ServiceAccountKind || o.Hook
	})
	objects = slices.Clone(objects)
	account := metav1.ObjectMeta{Namespace: name, Name: name}
	if len(accounts) == 1 {
		account = metav1.ObjectMeta{Namespace: accounts[0].GetNamespace(), Name: accounts[0].GetName()}
		notice = preamble + "as their ServiceAccount " + account.Name
	} else {
		notice = preamble + "as cluster-admin; add a ServiceAccount and its roles to have its permissions checked"
		objects = append(objects, FromTyped(&corev1.ServiceAccount{ObjectMeta: account}, source), FromTyped(&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: name, Name: name}},
		}, source))
	}
	labels := map[string]string{"app.kubernetes.io/name": name}
	return append(objects, FromTyped(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: account.Namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				ServiceAccountName: account.Name,
				// These are the settings that the restricted Pod Security level requires.
				Containers: []corev1.Container{{Name: "manager", Image: "controller", SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), AllowPrivilegeEscalation: new(false),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				}}},
			}},
		},
	}, source)), notice
}

// variableReference matches $(NAME), and the $$ that escapes one.
var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// withoutRepeats returns env with each name once, keeping the last value, as the kubelet does. An override would
// otherwise change only the first. If a later variable refers to an earlier
// value with $(NAME), that value is kept under a new name.
func withoutRepeats(env []corev1.EnvVar) []corev1.EnvVar {
	env = slices.Clone(env)
	var unique []corev1.EnvVar
	for i, variable := range env {
		later := env[i+1:]
		next := slices.IndexFunc(later, func(v corev1.EnvVar) bool { return v.Name == variable.Name })
		if next < 0 {
			unique = append(unique, variable)
			continue
		}
		alias, used := fmt.Sprintf("DEVLOOP_EARLIER_%d_%s", i, variable.Name), false
		for j := range later[:next+1] {
			later[j].Value = variableReference.ReplaceAllStringFunc(later[j].Value, func(match string) string {
				if match != "$("+variable.Name+")" {
					return match
				}
				used = true
				return "$(" + alias + ")"
			})
		}
		if used {
			variable.Name = alias
			unique = append(unique, variable)
		}
	}
	return unique
}
