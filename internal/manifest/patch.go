package manifest

import (
	"maps"
	"path"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// electionSwitch matches the usual spellings of the flag that turns leader election on.
var electionSwitch = regexp.MustCompile(`^--?(enable-)?leader-elect(ion)?(-enabled?)?(=|$)`)

// withoutElection drops a bare switch, whose default must be off, and turns off one that has a
// value, whose default may be on.
func withoutElection(args []string) []string {
	var kept []string
	for i := 0; i < len(args); i++ {
		switch flag := electionSwitch.FindString(args[i]); {
		case flag == "":
			kept = append(kept, args[i])
		case flag[len(flag)-1] == '=':
			kept = append(kept, flag+"false")
		case i+1 < len(args) && (args[i+1] == "true" || args[i+1] == "false"):
			kept = append(kept, flag+"=false")
			i++
		}
	}
	return kept
}

// WithoutElection returns the operator with its leader election flags off.
func (o Operator) WithoutElection() Operator {
	o.Deployment = o.Deployment.DeepCopy()
	c := o.Container()
	c.Command, c.Args = withoutElection(c.Command), withoutElection(c.Args)
	return o
}

// With returns the operator with further arguments, and with variables added or replaced.
func (o Operator) With(settings config.Settings) Operator {
	o.Deployment = o.Deployment.DeepCopy()
	c := o.Container()
	c.Args = append(c.Args, settings.Args...)
	for _, name := range slices.Sorted(maps.Keys(settings.Env)) {
		variable := corev1.EnvVar{Name: name, Value: settings.Env[name]}
		if i := slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name }); i >= 0 {
			c.Env[i] = variable
		} else {
			c.Env = append(c.Env, variable)
		}
	}
	return o
}

// Command is the container's command without its arguments. Where the manifest leaves that to
// the image, it is entrypoint.
func (o Operator) Command(entrypoint string) []string {
	if command := o.Container().Command; len(command) > 0 {
		return command
	}
	return []string{path.Base(entrypoint)}
}

// Supervision says how to run the operator under the supervisor.
type Supervision struct {
	Image string
	// Entrypoint is the operator's binary in Image.
	Entrypoint string
	// Secret holds the supervisor's environment.
	Secret string
	// Swap prepares the pod to outlive many operator processes, or to have none.
	Swap bool
	// Tap has the operator trust the CAs under TrustKey in Secret. It needs CanTap.
	Tap bool
	// Labels are added to the pod.
	Labels map[string]string
}

// Supervised returns the Deployment with one replica, whose operator container runs the
// supervisor. Other containers and every securityContext stay as they were written.
func (o Operator) Supervised(s Supervision) *appsv1.Deployment {
	o.Deployment = o.Deployment.DeepCopy()
	spec, c := &o.Deployment.Spec, o.Container()

	// With no surge the old pod is told to go before the new one is made, but is not waited for.
	spec.Replicas, spec.MinReadySeconds, spec.Paused = new(int32(1)), 0, false
	spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
		MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}}
	spec.RevisionHistoryLimit = new(int32(1))
	if spec.Template.Labels == nil {
		spec.Template.Labels = map[string]string{}
	}
	maps.Copy(spec.Template.Labels, s.Labels)

	c.Image, c.ImagePullPolicy = s.Image, corev1.PullNever
	c.Command = append([]string{wire.PodExecutable, "pod", s.Entrypoint}, o.Command(s.Entrypoint)...)
	variables := []string{wire.EnvToken, wire.EnvWant, wire.EnvAway}
	if s.Tap {
		variables = append(variables, wire.EnvTap)
		o.trustTap(s.Secret)
	}
	for _, name := range variables {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.Secret}, Key: name}}})
	}

	if !s.Swap {
		if p := c.ReadinessProbe; p != nil {
			p.InitialDelaySeconds, p.PeriodSeconds, p.SuccessThreshold = 0, 1, 1
		}
		c.StartupProbe = quicken(c.StartupProbe)
		return o.Deployment
	}
	// A probe would take a swap, or a relay, for a failure; and delivered binaries count as memory.
	c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.Resources.Limits = nil, nil, nil, nil
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: wire.PodVolume, MountPath: wire.PodStore})
	spec.Template.Spec.Volumes = append(spec.Template.Spec.Volumes, emptyDir(wire.PodVolume))
	return o.Deployment
}

// TrustKey is the key, in the supervisor's Secret, of the CAs that a tapped operator trusts.
const TrustKey = "ca.crt"

const serviceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// CanTap reports whether the container gets its credentials in the usual way, for which the tap can stand in.
func (o Operator) CanTap() bool {
	automatic := o.Deployment.Spec.Template.Spec.AutomountServiceAccountToken
	return (automatic == nil || *automatic) &&
		!slices.ContainsFunc(o.Container().VolumeMounts, func(m corev1.VolumeMount) bool { return path.Clean(m.MountPath) == serviceAccountPath })
}

// trustTap mounts what the API server would have mounted, with the tap's CA beside the cluster's.
func (o Operator) trustTap(secret string) {
	const volume = "devloop-api-access"
	pod, c := &o.Deployment.Spec.Template.Spec, o.Container()
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: serviceAccountPath, ReadOnly: true})
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
		{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Items: []corev1.KeyToPath{{Key: TrustKey, Path: "ca.crt"}}}},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}}}},
	}}}})
}

// quicken makes a startup probe ask every second, and allow as long as it did before.
func quicken(p *corev1.Probe) *corev1.Probe {
	if p == nil {
		return nil
	}
	const defaultPeriod, defaultFailures = 10, 3
	p.FailureThreshold = p.InitialDelaySeconds + max(p.PeriodSeconds, defaultPeriod)*max(p.FailureThreshold, defaultFailures)
	p.InitialDelaySeconds, p.PeriodSeconds = 0, 1
	return p
}
