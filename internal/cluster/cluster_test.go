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
		what              string
		provider          config.Provider
		engines           map[string]string
		variable, file    string
		recorded          Info
		engine, said, err string
	}{
		{what: "auto with engines", provider: auto, engines: both, engine: "docker", said: "using kind"},
		{what: "auto passes a stopped engine", provider: auto, engines: onlyPodman, engine: "podman"},
		{what: "auto with a stopped engine", provider: auto, engines: stopped, said: "Cannot connect"},
		{what: "auto with no engine", provider: auto, said: "using the embedded cluster"},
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
			o, said := withEngines(t, tt.engines), ""
			o.Config = config.Cluster{Provider: tt.provider, Name: "op"}
			o.Env = append(o.Env, engineVariable+"="+tt.variable)
			o.Progress = func(step string) { said += step }
			if tt.file != "" {
				writeFile(t, recordPath(o.StateDir), tt.file)
			}
			if tt.recorded.Name != "" {
				checkError(t, writeRecord(o.StateDir, record{Info: tt.recorded}), "")
			}
			c, err := Open(t.Context(), o)
			if checkError(t, err, tt.err); err != nil {
				return
			}
			info := c.Info()
			if info.Engine != tt.engine || (info.Provider == kind) != (tt.engine != "") || info.Provider == kind && info.Arch != "arm64" {
				t.Errorf("info = %+v, want the engine %q", info, tt.engine)
			}
			if !strings.Contains(said, tt.said) {
				t.Errorf("said %q, want %q", said, tt.said)
			}
		})
	}
}

func TestDeleteWithAStoppedEngine(t *testing.T) {
	o, said := withEngines(t, map[string]string{"docker": stoppedCLI}), ""
	o.Progress = func(step string) { said += step }
	info := Info{Name: "op", Provider: config.ProviderKind, Engine: "docker"}
	check := func(wantErr string, wantRecord bool) {
		t.Helper()
		_, ok, err := Delete(t.Context(), o)
		checkError(t, err, wantErr)
		if ok || disk.Exists(recordPath(o.StateDir)) != wantRecord {
			t.Errorf("deleted: %v; want the record kept: %v", ok, wantRecord)
		}
	}
	check("", false)
	checkError(t, writeRecord(o.StateDir, record{Info: info}), "")
	check("start it and try again", true)
	writeFile(t, recordPath(o.StateDir), "{")
	check("start it and try again", true)
	checkError(t, writeRecord(o.StateDir, record{Info: info, ByHand: true}), "")
	check("", false)
	if !strings.Contains(said, "leaving the kind cluster op in place") {
		t.Errorf("said %q", said)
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
