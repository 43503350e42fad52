package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// addFiles adds a file, or the files below a folder in the order of their names.
func (r *Rendered) addFiles(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		// Watch the path as both, since it may be created as a file or as a folder.
		r.Files, r.Dirs = append(r.Files, path), append(r.Dirs, path)
		return missingSource(path)
	}
	before := len(r.Objects)
	if err == nil && info.IsDir() {
		err = r.addFolder(ctx, path, map[string]bool{})
	} else {
		err = r.addFile(path)
	}
	if err == nil && len(r.Objects) == before {
		r.Warnings = append(r.Warnings, path+": holds no objects")
	}
	return err
}

func missingSource(path string) error {
	return fmt.Errorf("%s: does not exist; create it, or correct manifests in .devloop.yaml", path)
}

// addFolder follows symbolic links, and enters each real folder once. It returns the first error, but continues
// after it so that every input is recorded.
func (r *Rendered) addFolder(ctx context.Context, folder string, entered map[string]bool) error {
	if target, err := filepath.EvalSymlinks(folder); err == nil {
		if entered[target] {
			return nil
		}
		entered[target] = true
	}
	r.Dirs = append(r.Dirs, folder)
	entries, err := os.ReadDir(folder)
	if err != nil {
		return inFile(folder, err)
	}
	var first error
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			first = cmp.Or(first, r.addFolder(ctx, path, entered))
		} else if config.IsManifestName(path) {
			first = cmp.Or(first, r.addFile(path))
		}
	}
	return first
}

func (r *Rendered) addFile(path string) error {
	r.Files = append(r.Files, path)
	if isKustomizationName(path) {
		return fmt.Errorf("%s: is a kustomization, not a manifest; in .devloop.yaml, name its folder with kustomize instead of files", path)
	}
	data, err := yamlfile.Read(path, maxManifestMiB)
	if err != nil {
		return inFile(path, err)
	}
	objects, err := Decode(path, data)
	r.Objects = append(r.Objects, objects...)
	return err
}
