package manifest

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func isWorkload(object Object) bool {
	return object.Hook == nil && object.GetAPIVersion() == "apps/v1" && slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet"}, object.GetKind())
}

// asDeployment reads a Deployment, or makes one with the pod of a StatefulSet or DaemonSet.
func asDeployment(object Object) (*appsv1.Deployment, error) {
	// Strict, because a misspelt field would otherwise vanish before the API server saw it.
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
	if deployment.Namespace == "" {
		deployment.Namespace = corev1.NamespaceDefault
	}
	return deployment, nil
}

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// WithWorkload adds a Deployment called name to manifests that have nothing to run the operator,
// and says what it did. The operator runs as their ServiceAccount if they have just one, and
// otherwise with every permission, as it would from its author's terminal.
func WithWorkload(objects []Object, name string) (_ []Object, notice string) {
	if slices.ContainsFunc(objects, isWorkload) {
		return objects, ""
	}
	const source, preamble = "devloop", "the manifests hold no Deployment, so the operator runs in one of devloop's, "
	accounts := slices.DeleteFunc(slices.Clone(objects), func(o Object) bool { return o.GetKind() != rbacv1.ServiceAccountKind || o.Hook != nil })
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
				// What the restricted Pod Security level asks for.
				Containers: []corev1.Container{{Name: "manager", Image: "controller", SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), AllowPrivilegeEscalation: new(false),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				}}},
			}},
		},
	}, source)), notice
}
