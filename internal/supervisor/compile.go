// Package supervisor compiles and talks to the supervisor, a small program that runs and restarts the operator.
package supervisor

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/child"
)

// source is embedded because an installed devloop has no binary for the node's platform.
//
//go:embed mountns/*.go program/*.go wire/*.go
var source embed.FS

const goMod = "module github.com/devloop-k8s/devloop/internal/supervisor\n\ngo 1.22\n"

// Version identifies the supervisor's source.
var Version = sync.OnceValue(func() string {
	hash := sha256.New()
	names, _ := fs.Glob(source, "*/*.go")
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		content, _ := source.ReadFile(name)
		hash.Write(content)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
})

// Compile returns the supervisor for a platform, building it into cacheDir the first time.
func Compile(ctx context.Context, cacheDir string, env []string, goos, goarch string) (string, error) {
	dir := filepath.Join(cacheDir, "supervisor")
	path := filepath.Join(dir, Version()+"-"+goos+"-"+goarch)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(dir, "src-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.CopyFS(work, source); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(work, "go.mod"), []byte(goMod), 0o600); err != nil {
		return "", err
	}
	// An empty GOFLAGS would let the user's `go env -w` settings through, such as -mod=vendor.
	settings := []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-mod=mod", "GOTMPDIR=" + work}
	cmd := child.Group(ctx, work, nil, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "supervisor", "./program")
	cmd.Env = slices.Concat(env, settings)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compile devloop's supervisor, which needs Go 1.22 or later: %w\n%s", err, out)
	}
	return path, os.Rename(filepath.Join(work, "supervisor"), path)
}
