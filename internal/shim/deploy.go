package shim

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const (
	reasonDeployed = "devloop deploys the operator and its CRDs"
	certManager    = "cert-manager"
)

var certManagerReasons = map[api.CertManager]string{
	api.CertManagerInstalled: "the cluster has cert-manager, and keeps it",
	api.CertManagerReplaced:  "devloop issues the manifests' certificates itself; if the tests need cert-manager, add it to `dependencies`",
}

var (
	certManagerURL = regexp.MustCompile(`^https?://.*/cert-manager/releases/.*/cert-manager[\w.-]*\.yaml$`)
	sourceFlag     = regexp.MustCompile(`^(-[fk]|--filename|--kustomize)`)
	writesObjects  = oneOf("apply create replace delete")
	writesRelease  = oneOf("install upgrade uninstall delete del un")
	// removes matches a step that would have removed the operator.
	removes = regexp.MustCompile(`^\S+ (\S*[-_])?(un|del|remove|destroy|clean|down|teardown)`)
)

// isManifests reports whether a path, as a command in dir sees it, is one from which devloop deploys the operator.
func (r rules) isManifests(dir, path string) bool {
	return path != "" && slices.Contains(r.Manifests, r.original(disk.Resolve(dir, path)))
}

func parseKubectl(args []string) arguments {
	return parse(args, oneOf("n namespace f filename k kustomize context kubeconfig cluster user as s server token v o output l selector "+
		"for timeout request-timeout field-manager grace-period"))
}

func (r rules) decideKubectl(a arguments) decision {
	command, files, folder := a.word(0), a.all("f", "filename"), a.last("k", "kustomize")
	switch {
	case a.all("dry-run") != nil:
	case writesObjects(command) && r.isManifests(r.cwd, folder):
		return decision{words: []string{command, "-k", folder}, reason: reasonDeployed}
	case writesObjects(command) && every(files, certManagerURL.MatchString):
		return decision{[]string{command, "-f", path.Base(files[0])}, certManagerReasons[r.CertManager], made{CertManager: true}}
	// An installed cert-manager answers these itself.
	case r.CertManager == api.CertManagerReplaced && r.made.CertManager && oneOf("wait rollout get")(command) && a.last("n", "namespace") == certManager:
		return decision{words: a.words[:min(2, len(a.words))], reason: certManagerReasons[r.CertManager]}
	}
	return decision{}
}

func runKubectl(ctx context.Context, c *call) error {
	a := parseKubectl(c.args)
	name := a.last("context")
	if a.word(0) == "config" && a.word(1) == "use-context" {
		name = a.word(2)
	}
	if err := c.provideContext(ctx, name); err != nil {
		return err
	}
	if d := c.decideKubectl(a); d.reason != "" {
		return c.skip(d)
	}
	sources := a.all("f", "filename", "k", "kustomize")
	if c.CertManager == api.CertManagerReplaced && writesObjects(a.word(0)) && len(sources) == 1 {
		return c.runWithoutCertManager(ctx, a, sources[0])
	}
	return c.pass()
}

// runWithoutCertManager runs kubectl on the manifests in source, without those that need cert-manager's CRDs.
func (c *call) runWithoutCertManager(ctx context.Context, a arguments, source string) error {
	// If the manifests cannot be read here, kubectl reads them itself, and reports any error.
	var manifests []byte
	switch info, err := os.Stat(source); {
	case source == "-":
		manifests, _ = io.ReadAll(c.stdin)
		c.stdin = bytes.NewReader(manifests)
	case err != nil:
	case a.all("k", "kustomize") != nil:
		manifests, _ = child.Guarded(exec.CommandContext(ctx, c.path, "kustomize", source)).Output()
	case info.Mode().IsRegular():
		manifests, _ = os.ReadFile(source)
	}
	rest, dropped := withoutCertManager(manifests)
	at := slices.IndexFunc(c.args, sourceFlag.MatchString)
	if dropped == nil || at < 0 {
		return c.run()
	}
	end := at + 1
	if sourceFlag.FindString(c.args[at]) == c.args[at] {
		end++
	}
	c.args, c.stdin = slices.Replace(c.args, at, end, "-f", "-"), bytes.NewReader(rest)
	return cmp.Or(c.skip(decision{words: append([]string{a.word(0)}, dropped...), reason: certManagerReasons[c.CertManager]}), c.run())
}

// withoutCertManager returns manifests as JSON without cert-manager's objects, and the names of those. It drops none
// unless the manifests also have a Deployment, so that a test of a Certificate itself does not seem to succeed.
func withoutCertManager(manifests []byte) (rest []byte, dropped []string) {
	if !bytes.Contains(manifests, []byte("cert-manager.io/")) {
		return nil, nil
	}
	documents, _ := yamlfile.ParseLastWins(manifests)
	hasDeployment := false
	for _, document := range documents {
		var o metav1.PartialObjectMetadata
		_ = json.Unmarshal(document.JSON, &o)
		hasDeployment = hasDeployment || o.Kind == "Deployment"
		if o.GroupVersionKind().Group == "cert-manager.io" {
			dropped = append(dropped, o.Kind+"/"+o.Name)
		} else {
			rest = append(append(rest, document.JSON...), '\n')
		}
	}
	if !hasDeployment {
		return nil, nil
	}
	return rest, dropped
}

func parseHelm(args []string) arguments {
	return parse(args, noneOf("i install wait wait-for-jobs atomic rollback-on-failure create-namespace debug force force-conflicts force-replace "+
		"g generate-name dependency-update devel no-hooks skip-crds reuse-values reset-values reset-then-reuse-values cleanup-on-fail "+
		"take-ownership replace keep-history ignore-not-found dry-run"))
}

func (r rules) decideHelm(a arguments) decision {
	command, release, chart := a.word(0), a.word(1), a.word(2)
	if a.all("g", "generate-name") != nil {
		chart = release
	}
	switch {
	case !writesRelease(command) || a.all("dry-run") != nil:
		return decision{}
	case r.CertManager != "" && (release == certManager || path.Base(chart) == certManager):
		return decision{[]string{command, release}, certManagerReasons[r.CertManager], made{CertManager: true, Releases: []string{release}}}
	case r.isManifests(r.cwd, chart) || slices.Contains(r.Releases, release) || slices.Contains(r.made.Releases, release):
		return decision{[]string{command, release}, reasonDeployed, made{Releases: []string{release}}}
	}
	return decision{}
}

func runHelm(ctx context.Context, c *call) error {
	a := parseHelm(c.args)
	if err := c.provideContext(ctx, a.last("kube-context")); err != nil {
		return err
	}
	if d := c.decideHelm(a); d.reason != "" {
		return c.skip(d)
	}
	return c.pass()
}
