package shim

import (
	"context"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	reasonDeployed = "devloop deploys the operator and its CRDs"
	reasonTracked  = "devloop lets no test change a tracked file"
	certManager    = "cert-manager"
)

var certManagerReasons = map[api.CertManager]string{
	api.CertManagerInstalled: "the cluster has cert-manager, and keeps it",
	api.CertManagerReplaced:  "devloop issues the manifests' certificates itself; if the tests need cert-manager, add it to `dependencies`",
}

var (
	certManagerURL = regexp.MustCompile(`^https?://.*/cert-manager/releases/.*/cert-manager[\w.-]*\.yaml$`)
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
		return decision{words: a.words, reason: certManagerReasons[r.CertManager]}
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
	return c.act(c.rules().decideKubectl(a))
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
	return c.act(c.rules().decideHelm(a))
}

func runKustomize(ctx context.Context, c *call) error {
	isTracked := func(name string) bool { return c.isTracked(ctx, filepath.Join(c.cwd, name)) }
	if len(c.args) > 0 && c.args[0] == "edit" && slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), isTracked) {
		words := slices.DeleteFunc(slices.Clone(c.args[:min(3, len(c.args))]), func(arg string) bool { return strings.Contains(arg, "=") })
		return c.skip(decision{words: words, reason: reasonTracked})
	}
	return c.pass()
}
