package doctor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func healthy() facts {
	return facts{
		os: "linux", arch: "arm64", root: "/operator", project: &config.Project{}, provider: config.ProviderAuto,
		golang:  goFacts{installed: "go1.26.3", setting: "local", arch: "arm64", needed: "go1.25.0"},
		delve:   delveFacts{oldest: "go1.25", newest: "go1.27"},
		engine:  engineFacts{name: "docker"},
		inotify: inotifyFacts{watches: kindWatches, instances: kindInstances, folders: 100},
		ports:   []port{{address: "127.0.0.1:2345", key: "operator.debug.port", needed: true}},
		mac:     macFacts{debugserver: "/debugserver", developerMode: true, appleSilicon: true},
		disks:   []space{{"/operator", 100 * gib}, {"/cache", 50 * gib}},
	}
}

func TestJudge(t *testing.T) {
	silent := func(reason string) engineFacts {
		return engineFacts{err: errors.New(reason), silent: true, installed: reason != "none"}
	}
	for _, c := range []struct {
		name   string
		change func(*facts)
		// want lists the checks that are not OK, and says is a part of their details and remedies.
		want, says string
	}{
		{"healthy", func(*facts) {}, "", ""},
		{"a healthy Mac", func(f *facts) { f.os, f.inotify = "darwin", inotifyFacts{} }, "", ""},
		{"no project", func(f *facts) { f.root = "" }, "configuration warning", "-C"},
		{"several at once", func(f *facts) {
			f.configErr, f.golang, f.disks[1].free = errors.New("line 3"), goFacts{err: errors.New("no go")}, gib/2
		}, "configuration failed, go failed, disk failed", "0.5 GiB are free for /cache"},
		{"an old Go", func(f *facts) { f.golang.needed = "go1.26.10" }, "go failed", "GOTOOLCHAIN=auto"},
		{"an old Go that switches", func(f *facts) { f.golang.needed, f.golang.setting = "go1.27", "auto" }, "", ""},
		{"a pinned Go", func(f *facts) { f.golang.needed, f.golang.setting = "go1.26.0", "go1.25.1" }, "go failed", "keeps the go command at go1.25.1"},
		{"a broken go.mod", func(f *facts) { f.golang.modErr = errors.New("go.mod:3") }, "go failed", "go.mod:3"},
		{"Delve's newest Go", func(f *facts) { f.golang.installed = "go1.27.9" }, "", ""},
		{"a toolchain beyond Delve", func(f *facts) { f.golang.preferred, f.golang.setting = "go1.28rc1", "auto" }, "delve warning", "upgrade devloop"},
		{"a Go before Delve, in debug mode", func(f *facts) {
			f.golang.installed, f.golang.needed, f.project.Operator.Mode = "go1.24.5", "", config.ModeDebug
		}, "delve failed", "upgrade Go"},
		{"the check is skipped", func(f *facts) { f.golang.installed, f.project.Operator.Debug.SkipGoVersionCheck = "go1.28", true }, "", ""},
		{"an own dlv", func(f *facts) {
			f.golang.installed, f.project.Operator.Debug.Dlv, f.delve.own = "go1.28", "dlv", "/dlv"
		}, "", ""},
		{"a missing dlv", func(f *facts) { f.project.Operator.Debug.Dlv = "dlv" }, "delve warning", "install it"},
		{"no engine", func(f *facts) { f.engine = silent("none") }, "engine warning", "install Docker, Podman or nerdctl. Without one"},
		{"a stopped engine", func(f *facts) { f.engine = silent("refused") }, "engine failed", "--cluster embedded"},
		{"cgroup v1", func(f *facts) { f.engine.cgroupV1 = true }, "engine failed", "cgroup v2"},
		{"cgroup v1 and a chosen node image", func(f *facts) { f.engine.cgroupV1, f.project.Cluster.Image = true, "node:old" },
			"engine warning", "1.34"},
		{"cgroup v1 and no kind", func(f *facts) { f.engine.cgroupV1, f.provider = true, config.ProviderEmbedded }, "", ""},
		{"no engine for kind", func(f *facts) { f.engine, f.provider = silent("refused"), config.ProviderKind }, "engine failed", "systemctl"},
		{"no engine, and no need", func(f *facts) { f.engine, f.provider = silent("none"), config.ProviderEmbedded }, "", ""},
		{"no permission", func(f *facts) { f.engine = silent("Permission denied") }, "engine failed", "usermod"},
		{"a stopped engine on a Mac", func(f *facts) { f.os, f.engine = "darwin", silent("refused") }, "engine failed", "Docker Desktop"},
		{"a wrong engine", func(f *facts) { f.engine = engineFacts{err: errors.New("dokcer")} }, "engine failed", "dokcer"},
		{"few instances for kind", func(f *facts) { f.inotify.watches, f.inotify.instances = 1000000, 128 },
			"inotify warning", "watches=1000000 fs.inotify.max_user_instances=512"},
		{"few instances, and no kind", func(f *facts) { f.inotify.instances, f.provider = 128, config.ProviderEmbedded }, "", ""},
		{"a vast project", func(f *facts) { f.inotify.folders = 300000 }, "inotify warning", "watches=1200000"},
		{"no instance left", func(f *facts) { f.inotify.refusal = errors.New("the limit") }, "inotify warning", "instances=1024"},
		{"a taken port", func(f *facts) { f.ports[0].err = syscall.EADDRINUSE }, "port failed", "lsof"},
		{"a privileged port", func(f *facts) { f.ports[0].err = syscall.EACCES }, "port failed", "operator.debug.port"},
		{"little room", func(f *facts) { f.disks[0].free = 2 * gib }, "disk warning", "/operator"},
		{"a new Mac", func(f *facts) { f.os, f.mac = "darwin", macFacts{} }, "debugserver warning, developer mode warning", "xcode-select --install"},
		{"devloop under Rosetta", func(f *facts) { f.os, f.arch = "darwin", "amd64" }, "rosetta warning", "darwin-arm64 archive"},
		{"Go under Rosetta", func(f *facts) { f.os, f.golang.arch = "darwin", "amd64" }, "rosetta warning", "install Go for darwin-arm64"},
		{"an Intel Mac", func(f *facts) { f.os, f.arch, f.golang.arch, f.mac.appleSilicon = "darwin", "amd64", "amd64", false }, "", ""},
	} {
		f := healthy()
		c.change(&f)
		report, said := judge(f), ""
		var got []string
		for _, check := range report.Checks {
			if (check.Status == OK) != (check.Remedy == "") {
				t.Errorf("%s: a remedy is for just what is not OK: %+v", c.name, check)
			} else if check.Status != OK {
				got, said = append(got, check.Name+" "+string(check.Status)), said+check.Detail+"\n"+check.Remedy+"\n"
			}
		}
		if strings.Join(got, ", ") != c.want || !strings.Contains(said, c.says) || report.OK == strings.Contains(c.want, "failed") {
			t.Errorf("%s: got %q, OK %v and\n%swant %q and %q", c.name, got, report.OK, said, c.want, c.says)
		}
	}
}

func TestPortsOfTheOwnLoop(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	taken := listener.Addr().(*net.TCPAddr).Port
	project := &config.Project{Root: "/operator", Operator: config.Operator{Debug: config.Debug{Port: taken}}, Forward: []config.Forward{{Local: taken}}}
	for want, status := range map[string]api.Status{
		"failed failed": {},
		"failed ok":     {Running: true},
		"ok ok":         {Running: true, Debug: api.Debug{Address: listener.Addr().String()}},
	} {
		ports := findPorts(project, status)
		if got := fmt.Sprint(ports[0].check().Status, " ", ports[2].check().Status); got != want {
			t.Errorf("with %+v the debugger's port and the forward's are %s; want %s", status, got, want)
		}
	}
}

func TestFindMac(t *testing.T) {
	dir := t.TempDir()
	debugserver := "Xcode.app/Contents/SharedFrameworks/LLDB.framework/Versions/A/Resources/debugserver"
	for name, says := range map[string]string{
		"xcode-select": dir + "/Xcode.app/Contents/Developer", "DevToolsSecurity": "Developer mode is currently disabled.",
		"sysctl": "1", debugserver: "",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("#!/bin/sh\necho '"+says+"'\n"), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	// A real Mac has another debugserver, which comes first.
	if got := (machine{[]string{"PATH=" + dir}}).findMac(t.Context()); got.debugserver == "" || got.developerMode || !got.appleSilicon {
		t.Errorf("found %+v", got)
	}
	if got := (machine{[]string{"PATH=" + dir, "DELVE_DEBUGSERVER_PATH=" + dir + "/missing"}}).findMac(t.Context()); got.debugserver != "" {
		t.Errorf("found %s, which Delve would not take", got.debugserver)
	}
}
