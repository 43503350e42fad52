package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	runningEngine = "#!/bin/sh\ncase $1 in version|info) echo aarch64;; esac\n"
	stoppedCLI    = "#!/bin/sh\necho Cannot connect to the daemon >&2\nexit 1\n"
)

// withEngines returns options whose PATH holds only the given scripts.
func withEngines(t *testing.T, scripts map[string]string) Options {
	t.Helper()
	bin := t.TempDir()
	for name, script := range scripts {
		writeFile(t, filepath.Join(bin, name), script)
	}
	return Options{Checkout: "/src/op", CheckoutID: "1234", StateDir: t.TempDir(), CacheDir: t.TempDir(), Env: []string{"PATH=" + bin}}
}

func TestOpen(t *testing.T) {
	const auto, kind, embedded = config.ProviderAuto, config.ProviderKind, config.ProviderEmbedded
	both := map[string]string{"docker": runningEngine, "podman": runningEngine}
	stopped := map[string]string{"docker": stoppedCLI}
	onlyPodman := map[string]string{"docker": stoppedCLI, "podman": runningEngine}
	onDocker := Info{Name: "op", Provider: kind, Engine: "docker"}
	for _, tt := range []struct {
		what                  string
		provider              config.Provider
		engines               map[string]string
		variable, file        string
		recorded              Info
		engine, progress, err string
	}{
		{what: "auto with engines", provider: auto, engines: both, engine: "docker", progress: "using kind"},
		{what: "auto passes a stopped engine", provider: auto, engines: onlyPodman, engine: "podman"},
		{what: "auto with a stopped engine", provider: auto, engines: stopped, err: "--cluster embedded"},
		{what: "auto with no engine", provider: auto, progress: "using the embedded cluster"},
		{what: "embedded", provider: embedded, engines: both},
		{what: "kind with no engine", provider: kind, err: "--cluster embedded"},
		{what: "kind with a stopped engine", provider: kind, engines: stopped, err: "Cannot connect"},
		{what: "unknown provider", provider: "minikube", err: "use auto, kind, embedded or existing"},
		{what: "chosen engine", provider: auto, engines: both, variable: "podman", engine: "podman"},
		{what: "unknown engine", provider: auto, engines: both, variable: "rkt", err: engineVariable},
		{what: "recorded engine", provider: auto, engines: both, variable: "podman", recorded: onDocker, engine: "docker"},
		{what: "recorded engine stopped", provider: auto, engines: onlyPodman, recorded: onDocker, err: "lives in docker"},
		{what: "recorded embedded", provider: auto, engines: both, recorded: Info{Name: "op", Provider: embedded}},
		{what: "another provider", provider: embedded, engines: both, recorded: onDocker, err: "devloop down"},
		{what: "another name", provider: auto, engines: both, recorded: Info{Name: "old", Provider: embedded}, err: "devloop down"},
		{what: "damaged record", provider: auto, engines: both, file: "{", engine: "docker"},
		{what: "damaged record and a stopped engine", provider: auto, engines: stopped, file: "{", err: "Cannot connect"},
		{what: "newer record", provider: auto, engines: both, file: `{"version": 2, "name": []}`, err: "upgrade devloop"},
	} {
		t.Run(tt.what, func(t *testing.T) {
			o, progress := withEngines(t, tt.engines), ""
			o.Config = config.Cluster{Provider: tt.provider, Name: "op"}
			o.Env = append(o.Env, engineVariable+"="+tt.variable)
			o.Progress = func(step string) { progress += step }
			if tt.file != "" {
				writeFile(t, recordPath(o.StateDir), tt.file)
			}
			if tt.recorded.Name != "" {
				checkError(t, writeRecord(o.StateDir, record{Info: tt.recorded}), "")
			}
			c, err := Open(t.Context(), o)
			checkError(t, err, tt.err)
			if err != nil {
				return
			}
			info := c.Info()
			if info.Engine != tt.engine || (info.Provider == kind) != (tt.engine != "") || info.Provider == kind && info.Arch != "arm64" {
				t.Errorf("info = %+v, want the engine %q", info, tt.engine)
			}
			if !strings.Contains(progress, tt.progress) {
				t.Errorf("progress %q, want %q", progress, tt.progress)
			}
		})
	}
}

func TestDeleteWithAStoppedEngine(t *testing.T) {
	o, progress := withEngines(t, map[string]string{"docker": stoppedCLI}), ""
	o.Progress = func(step string) { progress += step }
	info := Info{Name: "op", Provider: config.ProviderKind, Engine: "docker"}
	check := func(wantErr string, wantRecord bool) {
		t.Helper()
		deleted, err := Delete(t.Context(), o)
		checkError(t, err, wantErr)
		if deleted != "" || disk.Exists(recordPath(o.StateDir)) != wantRecord {
			t.Errorf("deleted %q; want the record kept: %v", deleted, wantRecord)
		}
	}
	check("", false)
	checkError(t, writeRecord(o.StateDir, record{Info: info}), "")
	check("start it and try again", true)
	writeFile(t, recordPath(o.StateDir), "{")
	check("start it and try again", true)
	checkError(t, writeRecord(o.StateDir, record{Info: info, ByHand: true}), "")
	check("", false)
	if !strings.Contains(progress, "leaving the kind cluster op in place") {
		t.Errorf("progress %q", progress)
	}
}

func TestACopiedRecordIsIgnored(t *testing.T) {
	original, copied := t.TempDir(), t.TempDir()
	checkError(t, writeRecord(original, record{Info: Info{Name: "op", Provider: config.ProviderEmbedded}}), "")
	checkError(t, os.CopyFS(copied, os.DirFS(original)), "")
	if info, ok := Recorded(original); !ok || info.Kubeconfig != KubeconfigPath(original) {
		t.Errorf("the original has %+v, %v", info, ok)
	}
	if info, ok := Recorded(copied); ok {
		t.Errorf("the copy has %+v", info)
	}
}

func TestSeveralControlPlanesShortenTheName(t *testing.T) {
	o := withEngines(t, map[string]string{"docker": runningEngine})
	o.Checkout = "/src/" + strings.Repeat("long", 10)
	o.Config.KindConfig = filepath.Join(t.TempDir(), "kind.yaml")
	open := func(nodes string) Cluster {
		t.Helper()
		writeFile(t, o.Config.KindConfig, "{kind: Cluster, apiVersion: "+kindAPIVersion+", nodes: "+nodes+"}")
		c, err := Open(t.Context(), o)
		checkError(t, err, "")
		return c
	}
	const one, two = "[{}, {role: worker}]", "[{}, {role: control-plane}]"
	if name := open(one).Info().Name; name != o.defaultName() {
		t.Errorf("with one control plane the name is %s", name)
	}
	short := open(two).Info()
	if len(short.Name+"-external-load-balancer") > 63 || !strings.HasSuffix(short.Name, o.CheckoutID) {
		t.Errorf("with two control planes the name is %s", short.Name)
	}
	checkError(t, writeRecord(o.StateDir, record{Info: short}), "")
	if name := open(one).Info().Name; name != short.Name {
		t.Errorf("the recorded cluster %s has become %s", short.Name, name)
	}

	o.StateDir, o.Config.Name = t.TempDir(), strings.Repeat("n", 41)
	checkError(t, open(two).Ensure(t.Context()), "shorten or remove cluster.name")
}

func TestNodesAreListedAgainIfOneGoes(t *testing.T) {
	// Like nerdctl, this fake engine describes no container if one is missing.
	o := withEngines(t, map[string]string{"nerdctl": `#!/bin/sh
case "$*" in
info*) echo x86_64;;
ps*) [ -e "$0.listed" ] || echo going; : >"$0.listed"; echo staying;;
*going*) echo no such container going >&2; exit 1;;
*) echo '[{"Name": "staying"}]';;
esac
`})
	e, err := findEngine(t.Context(), o.Env, "")
	checkError(t, err, "")
	if nodes, err := e.nodes(t.Context(), ""); err != nil || len(nodes) != 1 || nodes[0].Name != "staying" {
		t.Errorf("nodes = %+v, %v", nodes, err)
	}
}
