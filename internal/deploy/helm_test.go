package deploy

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	helmkube "helm.sh/helm/v4/pkg/kube"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// writeChart makes the documents the only template of the chart "app", and returns its folder.
func (c *checkout) writeChart(documents ...string) string {
	c.t.Helper()
	dir := filepath.Join(c.options.Project.Dir, "chart")
	noError(c.t, os.MkdirAll(filepath.Join(dir, "templates"), 0o700))
	noError(c.t, os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 1.0.0}"), 0o600))
	template := strings.ReplaceAll("---\n"+strings.Join(documents, "\n---\n"), "namespace: $ID", "namespace: {{ .Release.Namespace }} ")
	noError(c.t, os.WriteFile(filepath.Join(dir, "templates", "all.yaml"), []byte(c.expand(template)), 0o600))
	return dir
}

func (c *checkout) renderChart(documents ...string) manifest.Rendered {
	c.t.Helper()
	return c.renderWith(manifest.Options{}, nil, documents...)
}

// renderWith renders the earlier sources, and then a chart of the documents.
func (c *checkout) renderWith(o manifest.Options, earlier []config.Manifest, documents ...string) manifest.Rendered {
	c.t.Helper()
	o.Cluster = func(context.Context) (string, error) { return c.options.Cluster.Info().Kubeconfig, nil }
	sources := append(earlier, config.Manifest{Helm: &config.Helm{Chart: c.writeChart(documents...), Namespace: c.id}})
	rendered, err := manifest.Render(c.t.Context(), sources, o)
	noError(c.t, err)
	return rendered
}

// charted returns a release whose manifests are the operator, and a chart of the documents.
func (c *checkout) charted(documents ...string) *release.Release {
	c.t.Helper()
	return c.releaseWith(c.renderChart(documents...))
}

func (c *checkout) releaseWith(rendered manifest.Rendered) *release.Release {
	c.t.Helper()
	r := c.release()
	r.Objects, r.Charts = append(r.Objects, rendered.Objects...), rendered.Charts
	return r
}

// dependent returns a release that has a chart of the documents as its dependency.
func (c *checkout) dependent(documents ...string) *release.Release {
	c.t.Helper()
	r, rendered := c.release(), c.renderChart(documents...)
	r.Dependencies = []release.Dependency{{Name: "app", Inputs: rendered.Charts[0].Digest, Objects: rendered.Objects, Charts: rendered.Charts}}
	return r
}

func (c *checkout) deploy(r *release.Release) {
	c.t.Helper()
	noError(c.t, c.converge(r, ConvergeOptions{}))
}

// plainHelm returns Helm as its command sets it up.
func (c *checkout) plainHelm(namespace string) *action.Configuration {
	c.t.Helper()
	flags := genericclioptions.NewConfigFlags(true)
	flags.KubeConfig, flags.Namespace = new(c.options.Cluster.Info().Kubeconfig), &namespace
	flags.CacheDir = new(filepath.Join(c.options.Project.Dir, "cache"))
	flags.WrapConfigFn = func(*rest.Config) *rest.Config { return rest.CopyConfig(c.kube.Config) }
	cfg := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	noError(c.t, cfg.Init(flags, namespace, "secret"))
	return cfg
}

// helmUpgradeInstall does what `helm upgrade --install` does with the chart that was last written.
func (c *checkout) helmUpgradeInstall(namespace string, serverSide bool) error {
	c.t.Helper()
	chart, err := loader.Load(filepath.Join(c.options.Project.Dir, "chart"))
	noError(c.t, err)
	cfg := c.plainHelm(namespace)
	if history, _ := cfg.Releases.History("app"); len(history) == 0 {
		install := action.NewInstall(cfg)
		install.ReleaseName, install.Namespace, install.CreateNamespace = "app", namespace, true
		install.ServerSideApply, install.WaitStrategy, install.Timeout = serverSide, helmkube.HookOnlyStrategy, apply.SettleTimeout
		_, err = install.Run(chart, nil)
		return err
	}
	upgrade := action.NewUpgrade(cfg)
	upgrade.Namespace, upgrade.WaitStrategy, upgrade.Timeout = namespace, helmkube.HookOnlyStrategy, apply.SettleTimeout
	_, err = upgrade.Run("app", chart, nil)
	return err
}

// helmList returns what `helm list` shows of a namespace.
func (c *checkout) helmList(namespace string) string {
	c.t.Helper()
	list := action.NewList(c.plainHelm(namespace))
	list.StateMask = action.ListAll
	releases, err := list.Run()
	noError(c.t, err)
	var lines []string
	for _, listed := range releases {
		r := listed.(*helmrelease.Release)
		lines = append(lines, fmt.Sprint(r.Name, " ", r.Version, " ", r.Info.Status))
	}
	return strings.Join(lines, "\n")
}

func (c *checkout) wantListed(want string) {
	c.t.Helper()
	wantEqual(c.t, "helm list", c.helmList(c.id), want)
}

// hook is a ConfigMap that is a hook for the events. annotations are further ones.
func hook(name, events, annotations string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {" + name + `, namespace: $ID, annotations: {helm.sh/hook: "` + events + `", ` + annotations + "} }\n" +
		`data: {revision: "{{ .Release.Revision }}"}`
}

// lifecycle are documents whose result depends on what Helm does in which order. Each «a|b» is a choice.
var lifecycle = []string{
	hook("name: installed", "pre-install", ""), hook("name: welcomed", "post-install", ""),
	hook("name: a-weighted", "pre-install,pre-upgrade", `helm.sh/hook-weight: "«-1|1»"`), hook("name: b-weighted", "pre-install,pre-upgrade", ""),
	hook("name: moved", "«pre-upgrade|post-upgrade|post-install,pre-upgrade|pre-install,post-install,post-upgrade|test|pre-delete»", ""),
	hook("name: fleeting", "pre-install,post-upgrade", "helm.sh/hook-delete-policy: «hook-succeeded|'before-hook-creation,hook-succeeded'»"),
	hook("generateName: each-", "post-install,post-upgrade", "helm.sh/hook-delete-policy: hook-failed"),
	coreObject("ConfigMap", "revision", "", `data: {number: "{{ .Release.Revision }}", upgrade: "{{ .Release.IsUpgrade }}",
  previous: "{{ dig "data" "number" "none" (lookup "v1" "ConfigMap" .Release.Namespace "revision") }}",
  served: "{{ .Capabilities.APIVersions.Has "$ID.test/v1/Thing" }} {{ .Capabilities.KubeVersion }}"}`),
	"{{ if .Release.IsInstall }}\n" + coreObject("ConfigMap", "at-first", "", "") + "\n{{ end }}",
	"{{ if «true|false» }}\n" + coreObject("ServiceAccount", "optional", "", "") + "\n{{ end }}",
	`{{ if not (lookup "v1" "Secret" .Release.Namespace "kept") }}` + "\n" +
		coreObject("Secret", "kept", "annotations: {helm.sh/resource-policy: keep}", `stringData: {since: "{{ .Release.Revision }}"}`) + "\n{{ end }}",
	`{apiVersion: apps/v1, kind: Deployment, metadata: {name: twice, namespace: $ID}, spec: {replicas: 0, selector: {matchLabels: {app: twice}},
  «|strategy: {type: Recreate},» template: {metadata: {labels: {app: twice}},
    spec: {containers: [{name: web, image: "web:«1|2»", env: [{name: A, value: a}, {name: A, value: b}]}]}}}}`,
}

// writtenAt orders objects by their last write. All kinds share the counter of the embedded cluster's etcd.
func writtenAt(o unstructured.Unstructured) int {
	version, _ := strconv.Atoi(o.GetResourceVersion())
	return version
}

// contentOf returns a namespace's objects that a chart may have made, and the order in which its ConfigMaps were last written.
func (c *checkout) contentOf(namespace string) (objects map[string]map[string]any, order []string) {
	c.t.Helper()
	var all []unstructured.Unstructured
	for _, kind := range []string{"v1, kind: ConfigMap", "v1, kind: Secret", "v1, kind: Service", "v1, kind: ServiceAccount", "apps/v1, kind: Deployment",
		"rbac.authorization.k8s.io/v1, kind: Role", "$ID.test/v1, kind: Thing"} {
		resource, _ := c.locate("{apiVersion: " + kind + ", metadata: {name: any, namespace: " + namespace + "}}")
		list, err := resource.List(c.t.Context(), metav1.ListOptions{LabelSelector: "owner!=helm," + kube.LabelRole + "!=" + kube.RoleRecord})
		noError(c.t, err)
		all = append(all, list.Items...)
	}
	slices.SortFunc(all, func(a, b unstructured.Unstructured) int { return cmp.Compare(writtenAt(a), writtenAt(b)) })
	objects = map[string]map[string]any{}
	for _, live := range all {
		if kube.InEveryNamespace(live.GetKind(), live.GetName()) {
			continue
		}
		name := live.GetKind() + " " + live.GetName()
		if prefix := live.GetGenerateName(); prefix != "" {
			name = prefix + kube.Text(live.Object, "data", "revision")
		}
		if live.GetAnnotations()[helmrelease.HookAnnotation] != "" || live.GetName() == "revision" {
			order = append(order, name)
		}
		labels := live.GetLabels()
		delete(labels, kube.LabelRole)
		live.SetLabels(labels)
		objects[name] = comparablePart(&live)
		objects[name]["metadata"] = strings.ReplaceAll(fmt.Sprint(objects[name]["metadata"]), namespace, "NAMESPACE")
	}
	return objects, order
}

func TestEditsLeaveWhatHelmLeaves(t *testing.T) {
	t.Parallel()
	for seed, use := range []func(*checkout, ...string) *release.Release{(*checkout).charted, (*checkout).dependent} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := newCheckout(t)
			c.mustReload(openThings)
			random, theirs := rand.New(rand.NewPCG(uint64(seed), 1)), c.id+"-helm"
			for step := range 6 {
				documents := append(draw(random, editable), draw(random, lifecycle)...)
				// Client-side, Helm adds and drops a key with no value by turns. TestKeyWithNoValue covers that key.
				documents[2] = strings.Replace(documents[2], "a: null, ", "", 1)
				r := use(c, documents...)
				helmErr, err := c.helmUpgradeInstall(theirs, false), c.converge(r, ConvergeOptions{})
				if helmErr != nil || err != nil {
					t.Fatalf("step %d:\nHelm: %v\ndevloop: %v", step, helmErr, err)
				}
				want, wantOrder := c.contentOf(theirs)
				got, order := c.contentOf(c.id)
				wantEqual(t, "the objects", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
				wantEqual(t, "their content", got, want)
				wantEqual(t, "the order of the hooks", order, wantOrder)
				c.wantListed(c.helmList(theirs))
				if t.Failed() {
					t.Fatalf("at step %d:\n%s", step, strings.Join(documents, "\n"))
				}
				if step%2 == 1 {
					c.endLoop()
				}
			}
		})
	}
}

func TestKeyWithNoValue(t *testing.T) {
	c := newCheckout(t)
	for _, text := range []string{"a", "b"} {
		c.deploy(c.charted(note(text + ", empty: {{ .Values.absent }} ")))
		noError(t, c.helmUpgradeInstall(c.id+"-helm", true))
		wantEqual(t, "the data", c.get(configMap("note")).Object["data"], c.get(inNamespace("$ID-helm", configMap("note"))).Object["data"])
	}
}

func TestHelmCanUninstallWhatDevloopInstalled(t *testing.T) {
	c := newCheckout(t)
	settings, farewell := coreObject("ConfigMap", "settings", "", ""), coreObject("ConfigMap", "farewell", "", "")
	documents := []string{settings, hook("name: farewell", "post-delete", ""), "{apiVersion: absent.test/v1, kind: Monitor, metadata: {name: skipped}}"}
	c.deploy(c.charted(documents...))
	uninstall := action.NewUninstall(c.plainHelm(c.id))
	uninstall.WaitStrategy, uninstall.Timeout = helmkube.HookOnlyStrategy, apply.SettleTimeout
	_, err := uninstall.Run("app")
	noError(t, err)
	c.wantGone(settings)
	if c.get(farewell) == nil {
		t.Error("the hook of the uninstall has not run")
	}
	noError(t, c.converge(c.charted(documents...), ConvergeOptions{Reapply: true}))
	c.wantListed("app 1 deployed")
	if c.get(settings) == nil {
		t.Error("a reload has not installed the chart again")
	}
}
