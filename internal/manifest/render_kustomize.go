package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resource"
)

// kustomizeLock allows one run at a time, since each run sets kustomize's global OpenAPI schema.
var kustomizeLock = make(chan struct{}, 1)

// addKustomization adds what `kustomize build` gives for a folder.
func (r *Rendered) addKustomization(ctx context.Context, folder string) error {
	if isKustomizationName(folder) {
		folder = filepath.Dir(folder)
	}
	r.Files = append(r.Files, kustomizationsIn(folder)...)
	top, err := filepath.EvalSymlinks(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return missingSource(folder)
	}
	if err != nil {
		return inFile(folder, err)
	}
	if info, err := os.Stat(top); err == nil && !info.IsDir() {
		return fmt.Errorf("%s: is a file, not a kustomization's folder; in .devloop.yaml, list a single manifest under files", folder)
	}
	select {
	case kustomizeLock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}

	// Kustomize's download of a remote base cannot be cancelled. After a cancellation, kustomize runs on until its
	// next read, so disk must not be used here any more.
	disk := newRecordingFS(ctx, top)
	objects, err := untilCancelled(ctx, func() ([]Object, error) {
		defer func() { <-kustomizeLock }()
		return runKustomize(disk)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.Objects = append(r.Objects, objects...)
	r.Files = append(r.Files, disk.files...)
	r.Warnings = append(r.Warnings, disk.warnings...)
	return err
}

// runKustomize builds the top folder of disk.
func runKustomize(disk *recordingFS) (objects []Object, err error) {
	defer func() {
		// Kustomize panics on some incomplete input, such as a JSON patch with no target.
		if cause := recover(); cause != nil {
			objects, err = nil, disk.explain(fmt.Errorf("kustomize crashed: %v", cause))
		}
	}()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(disk, disk.top)
	if err != nil {
		return nil, disk.explain(err)
	}
	for _, res := range resources.Resources() {
		o := Object{Unstructured: &unstructured.Unstructured{}, Source: disk.sourceOf(res)}
		if err := convertResource(res, o.Unstructured, disk.keepOrigins); err != nil {
			return nil, fmt.Errorf("%s: %w", o.Source, err)
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func convertResource(res *resource.Resource, into *unstructured.Unstructured, keepOrigin bool) error {
	if !keepOrigin {
		if err := res.SetOrigin(nil); err != nil {
			return err
		}
	}
	data, err := res.MarshalJSON()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &into.Object); err != nil {
		return err
	}
	if into.GetAPIVersion() == "" || into.GetName() == "" {
		return errors.New("the object has no apiVersion, or no metadata.name that is text; give it both")
	}
	return nil
}

// sourceOf returns the local file in which a resource was written or its generator is configured.
// For a remote resource it returns the top kustomization.
func (f *recordingFS) sourceOf(res *resource.Resource) string {
	origin, err := res.GetOrigin()
	switch {
	case err != nil || origin == nil || origin.Repo != "" || strings.Contains(origin.Path, ":/"):
		return f.topFile
	case origin.Path == "":
		return filepath.Join(f.top, origin.ConfiguredIn)
	}
	return realPath(filepath.Join(f.top, origin.Path))
}

// nestedBuild matches the text that each level of bases puts before an error. It captures the innermost folder.
var nestedBuild = regexp.MustCompile(
	`(?s)^.*(?:recursed accumulation of path|recursed merging from path|couldn't make target for path) '([^']*)': `)

// explain adds the folder and the last file read to kustomize's error, which often names no file.
// Kustomize stops at the first file that it cannot use, so that file is usually the cause.
func (f *recordingFS) explain(err error) error {
	if cause := cmp.Or(f.readErr, f.syntaxErr); cause != nil {
		return cause
	}
	message, folder := strings.TrimSpace(err.Error()), f.top
	if match := nestedBuild.FindStringSubmatch(message); match != nil {
		message, folder = message[len(match[0]):], match[1]
	}
	if strings.Contains(message, "unable to find one of") {
		return fmt.Errorf("%s: holds no kustomization.yaml; add one, or list plain manifests under files in .devloop.yaml", folder)
	}
	return fmt.Errorf("%s: kustomize failed: %s; check the kustomization, and the last file that it read, %s", folder, message, f.lastRead)
}

func isKustomizationName(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

// kustomizationsIn returns the paths that a folder's kustomization may have, whether or not they exist.
func kustomizationsIn(folder string) []string {
	var paths []string
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		paths = append(paths, filepath.Join(folder, name))
	}
	return paths
}

// realPath resolves symbolic links, and returns the path unchanged if that fails.
func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
