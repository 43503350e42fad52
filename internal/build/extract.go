package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// Extract stores the program that a container with this image and command would run. The image
// is found as a base image is.
func (b *Builder) Extract(ctx context.Context, image string, command []string, p Platform) (Binary, error) {
	w, err := b.store.newWorkspace()
	if err != nil {
		return Binary{}, err
	}
	defer w.remove()
	job := koJob{Recipe: Recipe{Base: image}, Image: &ImageRequest{Binary: Binary{Platform: p}}, Workspace: w.dir, CacheDir: b.opts.CacheDir, Engine: b.opts.Engine}
	content, err := job.named(ctx)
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
		return Binary{}, fmt.Errorf("neither the image %s nor its container in the manifests has a command", image)
	}
	out := w.path("program")
	for _, candidate := range places(command[0], config.Config) {
		if err = copyOut(content, candidate, out); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return Binary{}, fmt.Errorf("take %s out of the image %s: %w", command[0], image, err)
	}
	binary := Binary{Platform: p}
	binary.Path, binary.Sum, err = b.store.add(w, out, nameFor("extracted", image), path.Base(command[0]))
	return binary, err
}

// places lists where a container's runtime would look for a program.
func places(program string, config v1.Config) []string {
	if path.IsAbs(program) {
		return []string{program}
	}
	found := []string{path.Join("/", config.WorkingDir, program)}
	for _, variable := range config.Env {
		if dirs, ok := strings.CutPrefix(variable, "PATH="); ok && !strings.Contains(program, "/") {
			for dir := range strings.SplitSeq(dirs, ":") {
				found = append(found, path.Join("/", dir, program))
			}
		}
	}
	return found
}

// copyOut writes one file of an image to out, following a few links.
func copyOut(image v1.Image, name, out string) (err error) {
	for hops := 0; hops < 8 && name != "" && err == nil; hops++ {
		name, err = copyOrFollow(image, name, out)
	}
	if err == nil && name != "" {
		return errors.New("too many links")
	}
	return err
}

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
