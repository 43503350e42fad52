package manifest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resource"
)

// kustomizeTurn serialises runs, since each sets kustomize's global OpenAPI schema.
var kustomizeTurn = make(chan struct{}, 1)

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
		return fmt.Errorf("%s: is not a kustomization's folder; in .devloop.yaml, name a single manifest with files", folder)
	}
	select {
	case kustomizeTurn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}

	// The download of a remote base cannot be cancelled. An abandoned run ends at its next read,
	// and shares nothing with the caller.
	view := newKustomizeView(ctx, top)
	var objects []Object
	done := make(chan error, 1)
	go func() {
		defer func() { <-kustomizeTurn }()
		var err error
		objects, err = view.build()
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	r.Objects = append(r.Objects, objects...)
	r.Files = append(r.Files, view.files...)
	r.Warnings = append(r.Warnings, view.warnings...)
	return err
}

func (v *kustomizeView) build() (objects []Object, err error) {
	defer func() {
		v.warnings = append(v.warnings, v.mute.end()...)
		// Kustomize panics on some incomplete input, such as a JSON patch with no target.
		if cause := recover(); cause != nil {
			objects, err = nil, v.explain(fmt.Errorf("kustomize crashed: %v", cause))
		}
	}()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(v, v.top)
	if err != nil {
		return nil, v.explain(err)
	}
	for _, res := range resources.Resources() {
		object, err := v.object(res)
		if err != nil {
			return nil, v.explain(err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func (v *kustomizeView) object(res *resource.Resource) (Object, error) {
	o := Object{Unstructured: &unstructured.Unstructured{}, Source: v.source(res)}
	if !v.keepOrigins {
		if err := res.SetOrigin(nil); err != nil {
			return o, err
		}
	}
	data, err := res.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(data, &o.Object)
	}
	if err != nil {
		return o, fmt.Errorf("%s: %w", o.Source, err)
	}
	if o.GetAPIVersion() == "" || o.GetName() == "" {
		return o, fmt.Errorf("%s: the object has no apiVersion, or no metadata.name that is text", o.Source)
	}
	return o, nil
}

// source finds where a resource was written.
func (v *kustomizeView) source(res *resource.Resource) string {
	origin, err := res.GetOrigin()
	if err != nil || origin == nil || origin.Repo != "" || strings.Contains(origin.Path, ":/") {
		return v.kustomizationOf(v.top)
	}
	if origin.Path == "" {
		return filepath.Join(v.top, origin.ConfiguredIn)
	}
	file := realPath(filepath.Join(v.top, origin.Path))
	// Prefixes and suffixes leave the written name inside the final one.
	var ofKind []Object
	var best Object
	for _, written := range v.written[file] {
		if written.GetKind() != res.GetKind() {
			continue
		}
		ofKind = append(ofKind, written)
		if strings.Contains(res.GetName(), written.GetName()) && (best.Source == "" || closerTo(res, written, best)) {
			best = written
		}
	}
	switch {
	case best.Source != "":
		return best.Source
	case len(ofKind) == 1:
		return ofKind[0].Source
	}
	return file
}

func closerTo(res *resource.Resource, a, b Object) bool {
	if a.GetName() == b.GetName() {
		return a.GetNamespace() == res.GetNamespace()
	}
	return len(a.GetName()) > len(b.GetName())
}

// nestedBuild matches the wrapping that each level of bases adds to an error.
var nestedBuild = regexp.MustCompile(`(?s)^.*(?:recursed accumulation of path|recursed merging from path|couldn't make target for path) '([^']*)': `)

// explain turns kustomize's error, which seldom has a line and often no file, into one with both.
func (v *kustomizeView) explain(err error) error {
	if v.refused != nil {
		return v.refused
	}
	message, folder := err.Error(), v.top
	if match := nestedBuild.FindStringSubmatch(message); match != nil {
		message, folder = message[len(match[0]):], match[1]
	}
	// Kustomize stops at the first file that it cannot use, but tolerates some faults, so a fault
	// explains the error only in the last file read or in one that the error names.
	for _, fault := range v.faults {
		if fault.file == v.lastRead || strings.Contains(message, fault.file) {
			return fault.err
		}
	}
	for _, ref := range v.references {
		if _, statErr := os.Stat(ref.path); errors.Is(statErr, fs.ErrNotExist) && strings.Contains(message, ref.path) {
			return fmt.Errorf("%s: %s does not exist; create it, or remove it from the kustomization", ref.source, ref.path)
		}
	}
	if strings.Contains(message, "already registered id") {
		var all []Object
		for _, ref := range v.references {
			for _, o := range v.written[ref.path] {
				if strings.Contains(message, o.GetKind()+".") && strings.Contains(message, "/"+o.GetName()+".") {
					all = append(all, o)
				}
			}
		}
		if duplicate := refuseDuplicates(all); duplicate != nil {
			return duplicate
		}
	}
	file := v.kustomizationOf(folder)
	if file == folder && strings.Contains(message, "unable to find one of") {
		return fmt.Errorf("%s: holds no kustomization.yaml; add one, or name a folder of plain manifests with files in .devloop.yaml", folder)
	}
	return fmt.Errorf("%s: %s", file, strings.TrimSpace(message))
}
