package manifest

import (
	"maps"
	"path"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// electionFlag matches the usual spellings of the flag that turns leader election on.
var electionFlag = regexp.MustCompile(`^--?(enable-)?leader-elect(ion)?(-enabled?)?(=|$)`)

// withoutElection turns leader election off in args. A flag without a value is removed, since its default must be
// off. A flag with a value is set to false, since its default may be on.
func withoutElection(args []string) []string {
	var kept []string
	for i := 0; i < len(args); i++ {
		switch flag := electionFlag.FindString(args[i]); {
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

// ReportingRaces returns the operator with a GORACE that sends reports to its output, where devloop looks for them. It
// keeps the other options of a GORACE that the container sets as a value.
func (o Operator) ReportingRaces() Operator {
	options := "log_path=stderr"
	for _, variable := range o.Container().Env {
		if variable.Name == "GORACE" {
			options = variable.Value + " log_path=stderr"
		}
	}
	return o.With(config.Settings{Env: map[string]string{"GORACE": options}})
}

// Command returns the container's command, without its args. If the manifest sets none, it returns the base name
// of entrypoint.
func (o Operator) Command(entrypoint string) []string {
	if command := o.Container().Command; len(command) > 0 {
		return command
	}
	return []string{path.Base(entrypoint)}
}

// swapMemory is added to the memory limit when binaries are swapped in the running pod. It makes room for the
// supervisor, and for a binary that is being uploaded.
var swapMemory = resource.MustParse("64Mi")

// Supervision says how to run the operator under the supervisor.
type Supervision struct {
	Image string
	// Entrypoint is the operator's binary in Image.
	Entrypoint string
	// Secret holds the supervisor's environment.
	Secret string
	// Swap prepares the pod to keep running while the operator process is restarted, or runs on the host.
	Swap bool
	// KeepLimits leaves the container's limits as they were written, which Swap would otherwise lift.
	KeepLimits bool
	// Debug goes with Swap, and makes room for Delve or the race detector: it removes the memory limits, unless KeepLimits is set.
	Debug bool
	// Writable gives the container the supervisor's volume, as Swap does.
	Writable bool
	// Resources, where set, replace those of the container.
	Resources *corev1.ResourceRequirements
	// Tap makes the operator trust the CAs under TrustKey in Secret, so that it can use devloop's API proxy. Set it
	// only if CanTap is true.
	Tap bool
	// Labels are added to the pod.
	Labels map[string]string
}

// Supervised returns the Deployment with one replica, whose operator container runs the
// supervisor. Other containers and every securityContext stay as they were written.
func (o Operator) Supervised(s Supervision) *appsv1.Deployment {
	o.Deployment = o.Deployment.DeepCopy()
	spec, c := &o.Deployment.Spec, o.Container()

	// With maxSurge 0, the old pod is deleted before the new one is created, but nothing waits for it to exit.
	spec.Replicas, spec.MinReadySeconds, spec.Paused = new(int32(1)), 0, false
	spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
		MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}}
	spec.RevisionHistoryLimit = new(int32(1))
	spec.Template.Labels = labels.Merge(spec.Template.Labels, s.Labels)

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

	if s.Swap || s.Writable {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: wire.PodVolume, MountPath: wire.PodStore})
		spec.Template.Spec.Volumes = append(spec.Template.Spec.Volumes, emptyDir(wire.PodVolume))
	}
	if !s.Swap {
		if p := c.ReadinessProbe; p != nil {
			p.InitialDelaySeconds, p.PeriodSeconds, p.SuccessThreshold = 0, 1, 1
		}
		if p := c.StartupProbe; p != nil {
			// Probe every second, while allowing at least as much time as before.
			const defaultPeriod, defaultFailures = 10, 3
			p.FailureThreshold = p.InitialDelaySeconds + max(p.PeriodSeconds, defaultPeriod)*max(p.FailureThreshold, defaultFailures)
			p.InitialDelaySeconds, p.PeriodSeconds = 0, 1
		}
		return o.Deployment
	}
	// Probes would fail while the binary is swapped, or while the pod relays traffic to the host.
	c.LivenessProbe, c.ReadinessProbe, c.StartupProbe = nil, nil, nil
	if !s.KeepLimits {
		liftLimits(c.Resources.Limits)
	}
	if s.Debug && !s.KeepLimits {
		delete(c.Resources.Limits, corev1.ResourceMemory)
		if whole := spec.Template.Spec.Resources; whole != nil {
			delete(whole.Limits, corev1.ResourceMemory)
		}
	}
	if s.Resources != nil {
		c.Resources = *s.Resources
	}
	return o.Deployment
}

// liftLimits makes room in a container for swapping binaries.
func liftLimits(limits corev1.ResourceList) {
	// A CPU limit would slow every start.
	delete(limits, corev1.ResourceCPU)
	// Uploaded binaries are written to the pod's ephemeral storage.
	delete(limits, corev1.ResourceEphemeralStorage)
	if limit, limited := limits[corev1.ResourceMemory]; limited {
		limit.Add(swapMemory)
		limits[corev1.ResourceMemory] = limit
	}
}

// TrustKey is the key, in the supervisor's Secret, of the CAs that a tapped operator trusts.
const TrustKey = "ca.crt"

// ServiceAccountPath is where a container finds the token, the CA and the namespace of its ServiceAccount.
const ServiceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// CanTap reports whether the container uses the automatically mounted service account token. The tap needs that,
// because devloop replaces the mount with one that has the tap's CA.
func (o Operator) CanTap() bool {
	automatic := o.Deployment.Spec.Template.Spec.AutomountServiceAccountToken
	replacesToken := func(m corev1.VolumeMount) bool { return path.Clean(m.MountPath) == ServiceAccountPath }
	return (automatic == nil || *automatic) && !slices.ContainsFunc(o.Container().VolumeMounts, replacesToken)
}

// trustTap mounts the usual service account volume, but with the tap's CA beside the cluster's.
func (o Operator) trustTap(secret string) {
	const volume = "devloop-api-access"
	pod, c := &o.Deployment.Spec.Template.Spec, o.Container()
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: ServiceAccountPath, ReadOnly: true})
	authorities := &corev1.SecretProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: secret},
		Items:                []corev1.KeyToPath{{Key: TrustKey, Path: "ca.crt"}},
	}
	namespace := corev1.DownwardAPIVolumeFile{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}
	// The API server extends a token's life only if it was requested for exactly this long, as the usual volume's is.
	const tokenSeconds = 3607
	projected := &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(tokenSeconds))}},
		{Secret: authorities},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{namespace}}},
	}}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{Projected: projected}})
}
