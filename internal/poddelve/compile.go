// Package poddelve compiles the Delve that runs in an operator's pod.
package poddelve

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// source is embedded because an installed devloop has no binary for the node's platform.
//
//go:embed server/main.go
var source []byte

// sums are the lines of devloop's own go.sum for the modules that source needs. So the pod gets the Delve that devloop
// embeds, and a Go that has built devloop only has to link it.
//
//go:embed modules.sum
var sums string

// goVersion is the oldest Go that those modules accept.
const goVersion = "1.26.0"

// goMod returns a go.mod that requires the modules in sums.
func goMod() []byte {
	text := []byte("module delve\n\ngo " + goVersion + "\n\n")
	for line := range strings.Lines(sums) {
		if fields := strings.Fields(line); !strings.HasSuffix(fields[1], "/go.mod") {
			text = fmt.Appendf(text, "require %s %s\n", fields[0], fields[1])
		}
	}
	return text
}

// Compile returns Delve's server for Linux on goarch. The file's name differs for each source and architecture. If
// cacheDir lacks it, Compile calls announce and builds it.
func Compile(ctx context.Context, cacheDir string, env []string, goarch string, announce func()) (string, error) {
	dir, digest := filepath.Join(cacheDir, "delve"), sha256.Sum256(append([]byte(sums), source...))
	path := filepath.Join(dir, fmt.Sprintf("%x-linux-%s", digest[:6], goarch))
	if disk.Exists(path) {
		return path, nil
	}
	announce()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(dir, "src-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	write := func(name string, content []byte) error {
		return os.WriteFile(filepath.Join(work, name), content, 0o600)
	}
	if err := errors.Join(write("main.go", source), write("go.mod", goMod()), write("go.sum", []byte(sums))); err != nil {
		return "", err
	}
	// An empty GOFLAGS would let the user's `go env -w` settings through, such as -mod=vendor.
	settings := []string{"GOOS=linux", "GOARCH=" + goarch, "CGO_ENABLED=0", "GO111MODULE=on", "GOWORK=off", "GOFLAGS=-mod=readonly", "GOTMPDIR=" + work}
	cmd := child.Group(ctx, work, nil, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "delve", ".")
	cmd.Env = slices.Concat(env, settings)
	if out, err := cmd.CombinedOutput(); ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		return "", fmt.Errorf("compile Delve for the pod: %w\n%sThat needs Go %s or later, and Go's module proxy; "+
			"`devloop mode debug` without --pod needs neither", err, out, goVersion)
	}
	return path, os.Rename(filepath.Join(work, "delve"), path)
}
