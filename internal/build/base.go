package build

import (
	"archive/zip"
	"context"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	builtinBaseName = "devloop.local/base:builtin"
	nonRootID       = 65532
	certFile        = "/etc/ssl/certs/ca-certificates.crt"

	passwd = `root:x:0:0:root:/root:/sbin/nologin
nonroot:x:65532:65532:nonroot:/home/nonroot:/sbin/nologin
nobody:x:65534:65534:nobody:/nonexistent:/sbin/nologin
`
	group = "root:x:0:\nnonroot:x:65532:\nnobody:x:65534:\n"
)

// builtinBase returns an image like distroless/static:nonroot, made without a registry.
func builtinBase(ctx context.Context, p Platform, goTool string) (v1.Image, error) {
	zones, err := zoneFiles(ctx, goTool)
	if err != nil {
		return nil, fmt.Errorf("read Go's time zone data: %w", err)
	}
	image, err := emptyImage(p)
	if err != nil {
		return nil, err
	}
	image, err = mutate.Config(image, v1.Config{
		User:       "65532:65532",
		WorkingDir: "/",
		Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "SSL_CERT_FILE=" + certFile},
	})
	if err != nil {
		return nil, err
	}
	return withLayer(image, append([]layerFile{
		{path: "/etc/passwd", mode: 0o644, data: []byte(passwd)},
		{path: "/etc/group", mode: 0o644, data: []byte(group)},
		{path: "/etc/nsswitch.conf", mode: 0o644, data: []byte("hosts: files dns\n")},
		{path: certFile, mode: 0o644, data: caRoots()},
		{path: "/home/nonroot", mode: 0o700, dir: true, owner: nonRootID},
		{path: "/tmp", mode: 0o1777, dir: true},
	}, zones...), false)
}

func emptyImage(p Platform) (v1.Image, error) {
	return mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: p.OS, Architecture: p.Arch, RootFS: v1.RootFS{Type: "layers"}})
}

// caRoots returns Mozilla's root certificates, except those with trust constraints, which PEM cannot express.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// zoneFiles returns the time zone data that comes with Go, or nothing if the distribution leaves it out.
func zoneFiles(ctx context.Context, goTool string) ([]layerFile, error) {
	root, _ := exec.CommandContext(ctx, goTool, "env", "GOROOT").Output()
	file := filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip")
	if !disk.Exists(file) {
		return nil, nil
	}
	archive, err := zip.OpenReader(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = archive.Close() }()
	var files []layerFile
	for _, zone := range archive.File {
		if zone.FileInfo().IsDir() {
			continue
		}
		data, err := fs.ReadFile(archive, zone.Name)
		if err != nil {
			return nil, err
		}
		files = append(files, layerFile{path: "/usr/share/zoneinfo/" + zone.Name, mode: 0o644, data: data})
	}
	return files, nil
}
