package manifest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// recordingFS is the disk as one kustomize run sees it. It records which files kustomize reads or
// looks for, so that they can be watched. It also converts YAML files to UTF-8 and enforces their limits.
type recordingFS struct {
	filesys.FileSystem
	// ctx is a field because the methods of FileSystem take none.
	ctx context.Context
	// top is the folder that is being built.
	top string

	files    []string
	warnings []string
	// yamlFiles holds the paths that a kustomization lists as YAML. Any other file, such as the data of a
	// ConfigMap generator, must reach kustomize byte for byte.
	yamlFiles map[string]bool
	// topFile is the kustomization file in top.
	topFile string
	// keepOrigins says that the user's own kustomization asks for origin annotations.
	keepOrigins bool

	// lastRead is the file that kustomize read last, and syntaxErr says why that file is not valid YAML.
	lastRead  string
	syntaxErr error
	// readErr is the first error that ReadFile returned for a file. Kustomize may report another cause.
	readErr error
}

func newRecordingFS(ctx context.Context, top string) *recordingFS {
	return &recordingFS{FileSystem: filesys.MakeFsOnDisk(), ctx: ctx, top: top, topFile: top, yamlFiles: map[string]bool{}}
}

// CleanedAbs records files that do not exist too: kustomize calls it first for every path, and never
// calls ReadFile for a missing one.
func (f *recordingFS) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	folder, name, err := f.FileSystem.CleanedAbs(path)
	if err != nil || name != "" {
		f.files = append(f.files, filepath.Clean(path))
	}
	if err != nil && filepath.Ext(path) == "" && !isKustomizationName(path) {
		f.files = append(f.files, kustomizationsIn(path)...)
	}
	return folder, name, err
}

// RemoveAll forgets the files below path. Kustomize calls it only for its temporary clone of a remote base.
func (f *recordingFS) RemoveAll(path string) error {
	f.files = slices.DeleteFunc(f.files, func(file string) bool { return strings.HasPrefix(file, path+string(filepath.Separator)) })
	return f.FileSystem.RemoveAll(path)
}

// ReadFile records the file and returns its content.
func (f *recordingFS) ReadFile(path string) ([]byte, error) {
	if err := f.ctx.Err(); err != nil {
		return nil, err
	}
	if f.IsDir(path) {
		return nil, fmt.Errorf("%s is a folder", path)
	}
	f.files = append(f.files, path)
	f.lastRead, f.syntaxErr = path, nil
	data, err := yamlfile.Read(path, maxManifestMiB)
	if err == nil && (f.yamlFiles[path] || isKustomizationName(path)) {
		data, err = f.checkYAML(path, data)
	}
	if err != nil {
		f.readErr = cmp.Or(f.readErr, inFile(path, err))
		return nil, f.readErr
	}
	if isKustomizationName(path) {
		return f.readKustomization(path, data), nil
	}
	return data, nil
}

// checkYAML returns the text as UTF-8. It refuses a file that is over the limits, because an alias that
// contains itself would overflow kustomize's stack. It only notes other errors, since kustomize tolerates some.
func (f *recordingFS) checkYAML(path string, data []byte) ([]byte, error) {
	data, err := yamlfile.Normalize(data)
	if err != nil {
		return nil, err
	}
	_, err = yamlfile.Parse(data)
	if invalid, ok := errors.AsType[*yamlfile.Error](err); ok && invalid.OverLimit {
		return nil, err
	}
	if err != nil {
		f.syntaxErr = inFile(path, err)
	}
	return data, nil
}

// readKustomization notes a kustomization's YAML files and deprecated fields. It returns the text for
// kustomize, which for the top folder asks for origin annotations: they give each object its Source.
func (f *recordingFS) readKustomization(path string, data []byte) []byte {
	var k types.Kustomization
	if k.Unmarshal(data) != nil {
		return data // Kustomize reports the error.
	}
	folder := filepath.Dir(path)
	for _, name := range yamlFilesOf(k) {
		f.yamlFiles[realPath(filepath.Join(folder, name))] = true
	}
	// Kustomize prints these warnings too, but to standard error, which in the loop is a log file.
	for _, message := range *k.CheckDeprecatedFields() {
		if warning := path + ": " + strings.TrimPrefix(message, "# Warning: "); !slices.Contains(f.warnings, warning) {
			f.warnings = append(f.warnings, warning)
		}
	}
	if folder != f.top || k.CheckEmpty() != nil {
		return data
	}
	f.topFile = path
	f.keepOrigins = slices.Contains(k.BuildMetadata, types.OriginAnnotations)
	if f.keepOrigins {
		return data
	}
	return withBuildMetadata(data, append(k.BuildMetadata, types.OriginAnnotations))
}

// yamlFilesOf returns the entries of a kustomization that may name a YAML file.
func yamlFilesOf(k types.Kustomization) []string {
	k.FixKustomization() // Moves the deprecated bases to Resources.
	names := slices.Concat(k.Resources, k.Configurations, k.Transformers, k.Generators, k.Validators)
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { // Projects still use the field.
		names = append(names, patch.Path)
	}
	for _, patch := range k.PatchesStrategicMerge { // Projects still use the field.
		names = append(names, string(patch))
	}
	for _, replacement := range k.Replacements {
		names = append(names, replacement.Path)
	}
	return names
}

// withBuildMetadata sets buildMetadata in a kustomization's text. If that fails it returns the text
// unchanged, and errors then name the kustomization instead of an object's own file.
func withBuildMetadata(data []byte, options []string) []byte {
	var keys map[string]json.RawMessage
	list, err := json.Marshal(options)
	if err != nil || k8syaml.Unmarshal(data, &keys) != nil || keys == nil {
		return data
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool { return strings.EqualFold(key, "buildMetadata") })
	keys["buildMetadata"] = list
	out, err := json.Marshal(keys)
	if err != nil {
		return data
	}
	return out
}
