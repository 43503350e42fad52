package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

// readValues lays values over each other, as repeated --values flags do.
func (r *Rendered) readValues(layers []config.Values) (common.Values, error) {
	for _, layer := range layers {
		if layer.File != "" {
			r.Files = append(r.Files, layer.File)
		}
	}
	merged := common.Values{}
	for _, layer := range layers {
		name, data := "values in "+config.FileName, []byte(layer.Inline)
		var err error
		if layer.File != "" {
			name = layer.File
			if data, err = yamlfile.Read(name, maxManifestMiB); errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s: does not exist; create it, or correct values in %s", name, config.FileName)
			} else if err != nil {
				return nil, inFile(name, err)
			}
		}
		if data, err = helmYAML(name, data); err != nil {
			return nil, err
		}
		values, err := loader.LoadValues(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w; correct the values", name, err)
		}
		merged = loader.MergeMaps(merged, values)
	}
	return merged, nil
}

// helmYAML returns a file of maps in the form that Helm's parser reads, once it is known to be
// sound and within the limits.
func helmYAML(file string, data []byte) ([]byte, error) {
	docs, err := yamlfile.ParseLastWins(data)
	if err != nil {
		return nil, inFile(file, err)
	}
	for _, doc := range docs {
		if doc.Kind != yaml.MappingNode {
			return nil, inFile(file, faultAt(doc, "this is not a map; write it like key: value"))
		}
	}
	return yamlfile.Normalize(data)
}
