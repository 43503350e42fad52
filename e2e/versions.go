package e2e

import (
	"fmt"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Version of the operator is a git ref, a name under `versions` in .devloop.yaml, or one of the
// constants.
type Version string

const (
	// Working is the code on disk.
	Working Version = ""
	// Previous is the version that `devloop test --upgrade-from` names. Without that flag, a scenario that asks
	// for Previous is skipped.
	Previous Version = ":previous"
)

// StartOn runs the scenario [Alone], with that version of the operator and its own CRDs and RBAC.
// The working version comes back when the scenario ends.
func StartOn(version Version) Option {
	return func(s *settings) { s.alone, s.version = true, version }
}

// versionName returns the version's name for the loop. It skips the test if Previous stands for no version.
func (s *Scenario) versionName(version Version) string {
	s.t.Helper()
	if version != Previous {
		return string(version)
	}
	name := os.Getenv(envUpgradeFrom)
	if name == "" {
		s.skip("needs a version to upgrade from: pass --upgrade-from to `devloop test`, or set " + envUpgradeFrom)
	}
	return name
}

// SwitchTo upgrades or downgrades the operator, with its CRDs and RBAC, and returns when it is
// ready. The scenario must run [Alone]. A version's first build is bounded only by the scenario's
// [Timeout].
//
// The switch is refused, and nothing changes, if the version's CRDs would strip fields from objects in kept
// namespaces or from objects made by hand. The scenario's own objects are not protected. In debug mode, another
// version runs on the host without Delve, and the switch ends the editor's session.
func (s *Scenario) SwitchTo(version Version) {
	s.t.Helper()
	if !s.settings.alone {
		s.fatalf("SwitchTo would disturb other scenarios: pass e2e.Alone() or e2e.StartOn to e2e.New or e2e.Join")
	}
	body, err := postAs(s.ctx, s.hold, pathSwitch, switchRequest{Version: s.versionName(version)})
	s.check(err)
	_ = body.Close()
}

// WithoutRestarts lets the operator settle before and after step. It fails the test if a pod in the namespace
// was replaced or restarted meanwhile, or if a workload's pod template changed, so that one soon will be.
// The pods of Jobs do not count.
func (s *Scenario) WithoutRestarts(step func()) {
	s.t.Helper()
	s.Settle()
	before := s.workloads()
	step()
	s.Settle()
	if disturbed := disturbances(before, s.workloads()); len(disturbed) > 0 {
		s.fatalf("no pod should have restarted, but:\n  %s", strings.Join(disturbed, "\n  "))
	}
}

func disturbances(before, after map[string]workload) (disturbed []string) {
	for _, name := range sortedKeys(before) {
		switch was, now := before[name], after[name]; {
		case was.phase == corev1.PodSucceeded || was.phase == corev1.PodFailed:
			// A pod that has finished may be deleted.
		case now.uid != was.uid:
			disturbed = append(disturbed, name+" was deleted or replaced")
		case now.phase == corev1.PodFailed:
			disturbed = append(disturbed, name+" failed")
		case now.restarts != was.restarts:
			disturbed = append(disturbed, name+" restarted")
		case !equality.Semantic.DeepEqual(was.template, now.template):
			disturbed = append(disturbed, name+" has another pod template")
		}
	}
	return disturbed
}

// workload is a pod, or something that makes pods.
type workload struct {
	uid      string
	phase    corev1.PodPhase
	restarts int32
	template corev1.PodTemplateSpec
}

func (s *Scenario) workloads() map[string]workload {
	s.t.Helper()
	var (
		pods         corev1.PodList
		deployments  appsv1.DeploymentList
		statefulSets appsv1.StatefulSetList
		daemonSets   appsv1.DaemonSetList
	)
	for _, list := range []client.ObjectList{&pods, &deployments, &statefulSets, &daemonSets} {
		s.check(s.Client.List(s.ctx, list))
	}
	found := map[string]workload{}
	add := func(kind string, object client.Object, w workload) {
		w.uid = string(object.GetUID())
		if object.GetDeletionTimestamp() == nil {
			found[fmt.Sprintf("%s/%s", kind, object.GetName())] = w
		}
	}
	for _, pod := range pods.Items {
		w := workload{phase: pod.Status.Phase}
		for _, c := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
			w.restarts += c.RestartCount
		}
		// A Job's pod may finish and be cleared away at any time.
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "Job" {
			add("Pod", &pod, w)
		}
	}
	for _, d := range deployments.Items {
		add("Deployment", &d, workload{template: d.Spec.Template})
	}
	for _, set := range statefulSets.Items {
		add("StatefulSet", &set, workload{template: set.Spec.Template})
	}
	for _, set := range daemonSets.Items {
		add("DaemonSet", &set, workload{template: set.Spec.Template})
	}
	return found
}
