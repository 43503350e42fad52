package cluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/disk"
)

func TestScratchModule(t *testing.T) {
	got, err := scratchModule([]byte(`module k8s.io/kubernetes
go 1.26.0
godebug default=go1.26
require k8s.io/api v0.0.0
replace (
	k8s.io/api => ./staging/src/k8s.io/api
	example.test/a => example.test/b v1.2.3
)`), "v1.37.2")
	checkError(t, err, "")
	want := `module controlplane go 1.26.0 require k8s.io/kubernetes v1.37.2 godebug default=go1.26 ` +
		`replace k8s.io/api => k8s.io/api v0.37.2 replace example.test/a => example.test/b v1.2.3`
	if diff := cmp.Diff(want, strings.Join(strings.Fields(string(got)), " ")); diff != "" {
		t.Error(diff)
	}
	_, err = scratchModule([]byte("module k8s.io/kubernetes"), "v1.37.2")
	checkError(t, err, "no Go version")
}

func TestFillCache(t *testing.T) {
	dir, names := filepath.Join(t.TempDir(), "cache"), []string{"a", "b"}
	err := fillCache(t.Context(), Options{}, dir, names, func(_ context.Context, scratch, name string) error {
		if name == "a" {
			return os.WriteFile(filepath.Join(scratch, name), []byte("whole"), 0o755)
		}
		return errors.Join(os.WriteFile(filepath.Join(scratch, name), []byte("half"), 0o755), errors.New("interrupted"))
	})
	checkError(t, err, "interrupted")
	if disk.Exists(filepath.Join(dir, "b")) {
		t.Fatal("half a program is in the cache")
	}

	// A devloop that was killed leaves its scratch folder.
	writeFile(t, filepath.Join(dir, "scratch", "b"), "half")
	var builds atomic.Int32
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			return fillCache(t.Context(), Options{}, dir, names, func(_ context.Context, scratch, name string) error {
				builds.Add(1)
				if disk.Exists(filepath.Join(scratch, name)) {
					return errors.New("the scratch folder was not emptied")
				}
				return os.WriteFile(filepath.Join(scratch, name), []byte("whole"), 0o755)
			})
		})
	}
	checkError(t, group.Wait(), "")
	if builds.Load() != 1 {
		t.Errorf("%d builds, want one of b", builds.Load())
	}
	for _, name := range names {
		if content, _ := os.ReadFile(filepath.Join(dir, name)); string(content) != "whole" {
			t.Errorf("%s holds %q", name, content)
		}
	}
}

func TestFindPrograms(t *testing.T) {
	o, assets := withEngines(t, nil), t.TempDir()
	o.Env = append(o.Env, assetsVariable+"="+assets)
	writeFile(t, filepath.Join(assets, etcd), "#!/bin/sh\n")
	writeFile(t, filepath.Join(assets, apiServer), "#!/bin/sh\necho Kubernetes v1.33.4\n")
	_, err := findPrograms(t.Context(), o)
	checkError(t, err, `compile kube-controller-manager: exec: "go"`)

	cached := filepath.Join(o.CacheDir, "controlplane", "v1.33.4-"+runtime.GOOS+"-"+runtime.GOARCH, controllerManager)
	writeFile(t, cached, "")
	got, err := findPrograms(t.Context(), o)
	checkError(t, err, "")
	want := map[string]string{etcd: filepath.Join(assets, etcd), apiServer: filepath.Join(assets, apiServer), controllerManager: cached}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	checkError(t, os.Chmod(want[etcd], 0o644), "")
	_, err = findPrograms(t.Context(), o)
	checkError(t, err, "make it executable")
	checkError(t, os.RemoveAll(assets), "")
	_, err = findPrograms(t.Context(), o)
	checkError(t, err, "does not exist")
}

func TestFollowBuild(t *testing.T) {
	var modules, packages int
	stderr := strings.NewReader("go: downloading a v1.0.0\na/b\na/c\n# a/c\nc.go:1:2: undefined: x\n")
	rest := followBuild(stderr, 0, func(m, p int) { modules, packages = m, p })
	if modules != 1 || packages != 2 || rest != "# a/c\nc.go:1:2: undefined: x" {
		t.Errorf("%d modules, %d packages, and %q", modules, packages, rest)
	}
}
