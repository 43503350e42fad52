package manifest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// kustomizeView is the disk as one kustomize run sees it. It records the inputs, cleans up their
// encoding, holds them to the limits and remembers their lines.
type kustomizeView struct {
	filesys.FileSystem
	// ctx is held because the methods of FileSystem take none.
	ctx context.Context
	top string

	files    []string
	lastRead string
	warnings []string
	mute     kustomizeMute
	// keepOrigins is set where the user's own kustomization asks for origin annotations.
	keepOrigins bool

	// kustomizations maps a folder to the file read in it.
	kustomizations map[string]string
	references     []fileReference
	// written holds the objects of each resource file, before any transformation.
	written map[string][]Object
	faults  []fileFault
	// refused is the first file that was kept from kustomize, which may misreport why.
	refused error
}

// fileReference is a kustomization's mention of a YAML file or of a folder.
type fileReference struct {
	path, source string
	resource     bool
}

type fileFault struct {
	file string
	err  error
}

func newKustomizeView(ctx context.Context, top string) *kustomizeView {
	return &kustomizeView{
		FileSystem: filesys.MakeFsOnDisk(), ctx: ctx, top: top,
		kustomizations: map[string]string{}, written: map[string][]Object{},
	}
}

func isKustomizationName(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

func kustomizationsIn(folder string) []string {
	var paths []string
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		paths = append(paths, filepath.Join(folder, name))
	}
	return paths
}

func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func (v *kustomizeView) kustomizationOf(folder string) string {
	if file, ok := v.kustomizations[folder]; ok {
		return file
	}
	return folder
}

// CleanedAbs is kustomize's first question about any path, and its only one about a missing path.
func (v *kustomizeView) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	folder, name, err := v.FileSystem.CleanedAbs(path)
	if err != nil || name != "" {
		v.files = append(v.files, filepath.Clean(path))
	}
	if err != nil && filepath.Ext(path) == "" && !isKustomizationName(path) {
		v.files = append(v.files, kustomizationsIn(path)...)
	}
	return folder, name, err
}

// RemoveAll is called only for kustomize's temporary clone of a remote base, which is no input.
func (v *kustomizeView) RemoveAll(path string) error {
	v.files = slices.DeleteFunc(v.files, func(file string) bool { return strings.HasPrefix(file, path+string(filepath.Separator)) })
	return v.FileSystem.RemoveAll(path)
}

// ReadFile leaves the data of ConfigMap and Secret generators byte for byte as it is.
func (v *kustomizeView) ReadFile(path string) ([]byte, error) {
	if err := v.ctx.Err(); err != nil {
		return nil, err
	}
	if v.IsDir(path) {
		return nil, fmt.Errorf("%s is a folder", path)
	}
	v.files, v.lastRead = append(v.files, path), path
	data, err := yamlfile.Read(path, maxManifestMiB)
	if err != nil {
		return nil, v.refuse(path, err)
	}
	at := slices.IndexFunc(v.references, func(ref fileReference) bool { return ref.path == path })
	if at < 0 && !isKustomizationName(path) {
		return data, nil
	}
	if data, err = yamlfile.Normalize(data); err != nil {
		return nil, v.refuse(path, err)
	}
	docs, err := yamlfile.Parse(data)
	if fault, ok := errors.AsType[*yamlfile.Error](err); ok && fault.OverLimit {
		return nil, v.refuse(path, err)
	}
	if err != nil {
		v.faults = append(v.faults, fileFault{path, inFile(path, err)})
	}
	if isKustomizationName(path) {
		return v.readKustomization(path, data, docs), nil
	}
	if v.references[at].resource {
		if v.written[path], err = decodeDocuments(path, docs); err != nil {
			v.faults = append(v.faults, fileFault{path, err})
		}
	}
	return data, nil
}

func (v *kustomizeView) refuse(path string, err error) error {
	if v.refused == nil {
		v.refused = inFile(path, err)
	}
	return v.refused
}

// offendingField finds the key in encoding/json's errors about an unknown field or a wrong type.
var offendingField = regexp.MustCompile(`unknown field "([^"]+)"|struct field \S*\.(\w+) of type`)

// readKustomization notes what a kustomization refers to, and returns what kustomize is to see.
func (v *kustomizeView) readKustomization(path string, data []byte, docs []*yaml.Node) []byte {
	folder := filepath.Dir(path)
	v.kustomizations[folder] = path
	var doc *yaml.Node
	if len(docs) > 0 {
		doc = docs[0]
		v.noteReferences(path, doc)
	}
	var k types.Kustomization
	if err := k.Unmarshal(data); err != nil {
		fault := &yamlfile.Error{Reason: err.Error() + "; correct the key or its value"}
		if match := offendingField.FindStringSubmatch(err.Error()); match != nil && doc != nil {
			fault.Line = lineOfKey(doc, match[1]+match[2])
		}
		v.faults = append(v.faults, fileFault{path, inFile(path, fault)})
		return data
	}
	for _, message := range *k.CheckDeprecatedFields() {
		v.mute.begin()
		if warning := path + ": " + strings.TrimPrefix(message, "# Warning: "); !slices.Contains(v.warnings, warning) {
			v.warnings = append(v.warnings, warning)
		}
	}
	if folder != v.top || k.CheckEmpty() != nil {
		return data
	}
	if v.keepOrigins = slices.Contains(k.BuildMetadata, types.OriginAnnotations); v.keepOrigins {
		return data
	}
	return withBuildMetadata(data, append(k.BuildMetadata, types.OriginAnnotations))
}

// withBuildMetadata sets one key of a kustomization. Where it cannot, objects only lose their lines.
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

func (v *kustomizeView) noteReferences(file string, doc *yaml.Node) {
	for _, key := range []string{
		"resources", "bases", "components", "patches", "patchesStrategicMerge", "patchesJson6902",
		"replacements", "configurations", "transformers", "generators", "validators",
	} {
		items := yamlfile.Get(doc, key)
		if items == nil {
			continue
		}
		for _, item := range items.Content {
			if item.Kind == yaml.MappingNode {
				item = yamlfile.Get(item, "path")
			}
			if yamlfile.IsNull(item) || item.Value == "" {
				continue
			}
			v.references = append(v.references, fileReference{
				path:     realPath(filepath.Join(filepath.Dir(file), item.Value)),
				source:   fmt.Sprintf("%s:%d", file, item.Line),
				resource: key == "resources" || key == "bases",
			})
		}
	}
}

// lineOfKey returns the line of the outermost key of that name, or 0.
func lineOfKey(doc *yaml.Node, key string) int {
	for queue := []*yaml.Node{doc}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		for i, child := range n.Content {
			if n.Kind == yaml.MappingNode && i%2 == 0 && child.Value == key {
				return child.Line
			}
			queue = append(queue, child)
		}
	}
	return 0
}
