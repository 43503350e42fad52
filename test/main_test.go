// Package test drives the real devloop binary, as a user would, against real clusters.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/devloop-k8s/devloop/internal/testenv"
)

// The tools that the tests install, at the versions that a kubebuilder project and the example share.
const (
	kubebuilderPackage   = "sigs.k8s.io/kubebuilder/v4@v4.16.0"
	controllerGenPackage = "sigs.k8s.io/controller-tools/cmd/controller-gen@v0.22.0"
)

// repository is the root of this checkout, and binDir holds the devloop under test.
var repository, binDir string

func TestMain(m *testing.M) {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	repository, err = filepath.Abs("..")
	if err != nil {
		return 0, err
	}
	binDir, err = os.MkdirTemp("", "devloop-test-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	// devloop builds without cgo; anything else here would fill a second build cache.
	if err := os.Setenv("CGO_ENABLED", "0"); err != nil {
		return 0, err
	}
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binDir, "../cmd/devloop").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build devloop: %w\n%s", err, out)
	}
	if _, err := testenv.ControlPlane(); err != nil {
		return 0, err
	}
	code = m.Run()
	return code, closeArena()
}

func devloopPath() string { return filepath.Join(binDir, "devloop") }

var installing sync.Mutex

// tool installs a Go program below bin/, once, and returns its path.
func tool(t testing.TB, name, pkg string) string {
	t.Helper()
	installing.Lock()
	defer installing.Unlock()
	dir := filepath.Join(repository, "bin", "tools", filepath.Base(pkg))
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		install := exec.Command("go", "install", pkg)
		install.Env = append(os.Environ(), "GOBIN="+dir)
		if out, err := install.CombinedOutput(); err != nil {
			t.Fatalf("install %s: %v\n%s", pkg, err, out)
		}
	}
	return path
}
