package runner

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

var (
	missingFile  = regexp.MustCompile(`(?i)no such file|not exist|not found`)
	pathInLine   = regexp.MustCompile(`(?:^|[\s"'=\[])(/[^\s"':,\]\\]+)`)
	failedLookup = regexp.MustCompile(`\blookup ([\w.-]+?)\.?(?: on \S+)?: (?:no such host|server misbehaving|Temporary failure|i/o timeout|\w+ udp)`)
	failedDial   = regexp.MustCompile(`\bdial tcp (\S+): (?:connect: )?(?:i/o timeout|no route to host|network is unreachable)`)
	// serviceName matches NAME, and any name in the zone svc or cluster.local.
	serviceName = regexp.MustCompile(`^[^.]+$|\.svc(\.|$)|\.cluster\.local$`)
	// privateZones are reserved for names that are in no public zone, and are unlikely names for a namespace.
	privateZones = []string{"example", "internal", "invalid", "lan", "local", "localhost", "test"}
)

// advise returns the cause and the remedy if a line of the operator's output shows that it lacks something that
// its pod has. Otherwise it returns "".
func (s *surroundings) advise(line string) string {
	switch {
	case strings.Contains(line, "address already in use"):
		return "a port that it binds is taken on this machine, so free it, or pass another with " + s.hostSetting()
	case s.refusal == nil:
	case strings.Contains(line, "in-cluster configuration") || strings.Contains(line, "inClusterConfig"):
		return fmt.Sprintf("it looks for a pod's credentials, but %s; pass it a kubeconfig with %s, like "+
			"host: {args: [--kubeconfig=$(KUBECONFIG)]}, or %s", s.whyUnmounted(), s.hostSetting(), s.runInPod())
	case strings.Contains(line, "leader election namespace"):
		return fmt.Sprintf("it looks for a pod's namespace file, but %s; turn its leader election off, or give that a namespace, with %s",
			s.whyUnmounted(), s.hostSetting())
	}
	return cmp.Or(s.adviseOnDial(line), s.adviseOnFile(line))
}

func (s *surroundings) hostSetting() string {
	return s.spec.Settings.Key("host") + " in " + config.FileName
}

func (s *surroundings) runInPod() string {
	if s.pod == nil {
		return "run it in a pod, as with `--cluster kind`"
	} else if settings := s.spec.Settings; !settings.IsFirst() {
		return "run `devloop mode pod --operator " + settings.Name + "`"
	}
	return "run `devloop mode pod`"
}

// adviseOnDial explains a failed connection to the cluster. One through the proxy would have failed in other words.
func (s *surroundings) adviseOnDial(line string) string {
	var target string
	if name := failedLookup.FindStringSubmatch(line); name != nil && s.isClusterName(name[1]) {
		target = name[1]
	} else if dial := failedDial.FindStringSubmatch(line); dial != nil && isPrivate(dial[1]) {
		target = dial[1] + ", which may be in the cluster,"
	} else {
		return ""
	}
	why := "with a client that ignores HTTP_PROXY and HTTPS_PROXY, which are the only way from this machine to the cluster's addresses"
	if s.pod == nil {
		why = "but has no pod through which to reach the cluster's addresses"
	}
	return fmt.Sprintf("it dials %s %s; %s, or pass it another address with %s", target, why, s.runInPod(), s.hostSetting())
}

// isClusterName reports whether a name is likely to be one that only a pod can look up, such as SERVICE.NAMESPACE.
func (s *surroundings) isClusterName(name string) bool {
	zone := name[strings.LastIndex(name, ".")+1:]
	_, public := publicsuffix.PublicSuffix(zone)
	return serviceName.MatchString(name) || zone == s.operator.Deployment.Namespace || !public && !slices.Contains(privateZones, zone)
}

func isPrivate(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsPrivate()
}

// adviseOnFile explains a missing file that the pod would have had in one of its volumes.
func (s *surroundings) adviseOnFile(line string) string {
	if !missingFile.MatchString(line) {
		return ""
	}
	for _, match := range pathInLine.FindAllStringSubmatch(line, -1) {
		path, rewritten := strings.CutPrefix(match[1], s.root)
		mount, found := s.innermostMount(path)
		// A mount at /tmp may hold the project, whose files are not the pod's.
		if !found || !rewritten && mountns.Within(s.spec.Dir, path) {
			continue
		}
		if filler := s.fillerOf(mount); filler != "" {
			return fmt.Sprintf("it opens %s in the volume %s, which starts empty on this machine, because %s; %s, or pass it another path with %s",
				path, mount.Name, filler, s.runInPod(), s.hostSetting())
		} else if !rewritten && !withinAny(s.mounted, path) {
			return fmt.Sprintf("it opens %s, which on this machine is at %s, because %s; pass it that path with %s, or %s",
				path, s.root+path, s.whyUnmounted(), s.hostSetting(), s.runInPod())
		}
	}
	return ""
}

func (s *surroundings) innermostMount(path string) (innermost corev1.VolumeMount, found bool) {
	for _, mount := range s.operator.Container().VolumeMounts {
		if mountns.Within(mountPath(mount), path) && len(mountPath(mount)) >= len(mountPath(innermost)) {
			innermost, found = mount, true
		}
	}
	return innermost, found
}

// fillerOf says what fills a mount's volume in the pod but not on this machine, or returns "" if nothing does.
func (s *surroundings) fillerOf(mount corev1.VolumeMount) string {
	v, _ := volumeOf(s.operator, mount)
	if manifest.Projections(v) != nil {
		return ""
	} else if v.EmptyDir == nil && v.VolumeSource != (corev1.VolumeSource{}) {
		return "only a node has its files"
	}
	pod := s.operator.Deployment.Spec.Template.Spec
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		shares := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == mount.Name })
		if shares && c.Name != s.operator.Container().Name {
			return "the container " + c.Name + " runs only in the pod"
		}
	}
	return ""
}

func (s *surroundings) whyUnmounted() string {
	switch {
	case s.refusal == nil:
		return "a mount there would hide files that it needs"
	case runtime.GOOS != "linux":
		return "only Linux lets devloop mount a pod's files"
	}
	return fmt.Sprintf("this system does not let devloop mount a pod's files (%v; on Ubuntu, "+
		"`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` allows that for the next loop)", s.refusal)
}
