package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Extract copies into the store the program that a container with this image and command would run. It looks for
// the image in the container engine, and then in its registry.
func (b *Builder) Extract(ctx context.Context, image string, command []string, p Platform) (Binary, error) {
	w, err := b.store.newScratchDir()
	if err != nil {
		return Binary{}, err
	}
	defer w.remove()
	source := imageSource{engine: b.opts.Engine, cacheDir: b.opts.CacheDir, tempDir: w.dir, platform: p}
	content, err := source.get(ctx, image)
	if err != nil {
		return Binary{}, fmt.Errorf("get the image %s for %s: %w", image, p, err)
	}
	config, err := content.ConfigFile()
	if err != nil {
		return Binary{}, err
	}
	if len(command) == 0 {
		command = append(config.Config.Entrypoint, config.Config.Cmd...)
	}
	if len(command) == 0 {
		return Binary{}, fmt.Errorf("cannot find the program in %s: neither the image nor the manifests give a command", image)
	}
	out := w.path("program")
	for _, candidate := range searchPaths(command[0], config.Config) {
		err = copyOut(content, candidate, out)
		if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return Binary{}, fmt.Errorf("extract %s from the image %s: %w", command[0], image, err)
	}
	binary, err := b.store.add(w, out, nameFor("extracted", image), path.Base(command[0]))
	binary.Platform = p
	return binary, err
}

// searchPaths returns the paths at which a container runtime would look for a program.
func searchPaths(program string, config v1.Config) []string {
	if path.IsAbs(program) {
		return []string{program}
	}
	found := []string{path.Join("/", config.WorkingDir, program)}
	if !strings.Contains(program, "/") {
		for _, dir := range filepath.SplitList(child.Getenv(config.Env, "PATH")) {
			found = append(found, path.Join("/", dir, program))
		}
	}
	return found
}

// copyOut writes one file of an image to out. It follows a short chain of links.
func copyOut(image v1.Image, name, out string) error {
	for range 8 {
		target, err := copyOrFollow(image, name, out)
		if err != nil || target == "" {
			return err
		}
		name = target
	}
	return errors.New("too many links")
}

// copyOrFollow writes the named file to out or, if the file is a link, returns its target.
func copyOrFollow(image v1.Image, name, out string) (link string, err error) {
	flat := mutate.Extract(image)
	defer func() { _ = flat.Close() }()
	for files := tar.NewReader(flat); ; {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return "", os.ErrNotExist
		case err != nil:
			return "", err
		case path.Join("/", header.Name) != path.Clean(name) || header.Typeflag == tar.TypeDir:
		case header.Typeflag == tar.TypeSymlink && !path.IsAbs(header.Linkname):
			return path.Join(path.Dir(name), header.Linkname), nil
		case header.Linkname != "":
			return path.Join("/", header.Linkname), nil
		default:
			f, err := os.OpenFile(out, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
			if err != nil {
				return "", err
			}
			_, err = io.Copy(f, files)
			return "", errors.Join(err, f.Close())
		}
	}
}
