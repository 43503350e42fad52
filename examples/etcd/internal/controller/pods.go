package controller

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/examples/etcd/api/v1alpha1"
)

// The names of volumes. Each is also a flag of cmd/member, which takes the volume's folder.
const (
	dataVolume = "data"
	clientTLS  = "client-tls"
	peerTLS    = "peer-tls"
	backupTLS  = "backup-tls"
)

// MemberLabels are on the members of every cluster.
var MemberLabels = labels.Set{"app.kubernetes.io/name": "etcd", "app.kubernetes.io/managed-by": "etcd-operator"}

func labelsOf(e *v1alpha1.Etcd) labels.Set {
	return labels.Merge(MemberLabels, labels.Set{"app.kubernetes.io/instance": e.Name})
}

// pod returns the template of a pod that runs a subcommand of cmd/member.
type pod struct{ corev1.PodTemplateSpec }

func newPod(image string, args ...string) *pod {
	return &pod{corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: "etcd", Image: image, Args: args,
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("20m")}},
		}},
		SecurityContext:               &corev1.PodSecurityContext{FSGroup: new(int64(65532))},
		AutomountServiceAccountToken:  new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
	}}}
}

func (p *pod) container() *corev1.Container { return &p.Spec.Containers[0] }

func (p *pod) flag(name, value string) {
	p.container().Args = append(p.container().Args, "--"+name+"="+value)
}

func (p *pod) mount(volume string) {
	p.container().VolumeMounts = append(p.container().VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: "/mnt/" + volume})
	p.flag(volume, "/mnt/"+volume)
}

func (p *pod) addVolume(name string, source corev1.VolumeSource) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	p.mount(name)
}

func (p *pod) addSecret(volume, secret string) {
	if secret != "" {
		p.addVolume(volume, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}})
	}
}

// addStore mounts a local store's volume, or a bucket's credentials.
func (p *pod) addStore(volume string, store v1alpha1.Store) {
	if store.S3 != nil {
		p.addSecret(volume, store.S3.SecretName)
		p.flag(volume+"-s3", store.S3.URL)
	} else {
		p.addVolume(volume, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: store.Local.ClaimName}})
	}
}

// secretOf returns the name of the Secret that addSecret mounted as a volume.
func secretOf(spec corev1.PodSpec, volume string) string {
	for _, v := range spec.Volumes {
		if v.Name == volume && v.Secret != nil {
			return v.Secret.SecretName
		}
	}
	return ""
}

// memberPod does not depend on the number of members, so scaling restarts none of them.
func memberPod(e *v1alpha1.Etcd, image string, founders int32) corev1.PodTemplateSpec {
	p := newPod(image, "serve")
	p.Labels = labelsOf(e)
	p.flag("domain", e.Domain())
	p.flag("founders", fmt.Sprint(founders))
	p.mount(dataVolume)
	p.addSecret(clientTLS, e.Spec.TLS.Client)
	p.addSecret(peerTLS, e.Spec.TLS.Peer)
	if e.Spec.Quota != nil {
		p.flag("quota", fmt.Sprint(e.Spec.Quota.Value()))
	}
	if backup := e.Spec.Backup; backup != nil {
		p.addStore("backup", backup.Store)
		p.addSecret(backupTLS, e.Spec.TLS.Backup)
		p.flag("backup-period", fmt.Sprint(backup.PeriodSeconds, "s"))
	}
	if e.Spec.RestoreFrom != nil {
		p.addStore("restore", *e.Spec.RestoreFrom)
	}
	p.container().Env = []corev1.EnvVar{{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}}}
	p.container().ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(v1alpha1.ProbePort)}},
		PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 5,
	}
	return p.PodTemplateSpec
}
