package config

import (
	"cmp"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const (
	// Version is the newest format of the configuration files that is understood.
	Version = 1
	// DefaultDebugPort is where Delve listens unless operator.debug.port says otherwise.
	DefaultDebugPort = 2345
	// DefaultKeepMax is how many namespaces are kept unless keep.max says otherwise.
	DefaultKeepMax = 10

	maxFileMiB = 1
)

// Overrides come from flags and the environment, and win over the files. An empty field
// overrides nothing.
type Overrides struct {
	Provider  Provider
	Mode      Mode
	Reload    Reload
	NodeImage string
}

// Load reads the project's configuration files, where it has any, and detects what they leave
// out. Its errors are of type *Error.
func Load(root Root, o Overrides) (*Project, error) {
	p, err := readFiles(root)
	if err != nil {
		return nil, err
	}
	if err := detect(p); err != nil {
		return nil, err
	}
	p.Cluster.Provider = cmp.Or(o.Provider, p.Cluster.Provider)
	if err := p.Cluster.checkOverride(); err != nil {
		return nil, err
	}
	p.Cluster.Image = cmp.Or(o.NodeImage, p.Cluster.Image)
	p.Operator.Mode = cmp.Or(o.Mode, p.Operator.Mode)
	p.Operator.Reload = cmp.Or(o.Reload, p.Operator.Reload)
	return p, nil
}

func readFiles(root Root) (*Project, error) {
	d := newDecoder(root)
	var merged *yaml.Node
	for _, name := range []string{FileName, LocalFileName} {
		doc, err := d.read(filepath.Join(root.Path, name))
		if err != nil {
			return nil, err
		}
		merged = overlay(merged, doc)
	}
	return d.finish(merged)
}

// newDecoder starts from the defaults.
func newDecoder(root Root) *decoder {
	return &decoder{
		files: map[*yaml.Node]string{},
		project: &Project{
			Root: root.Path, ID: root.ID, Dir: root.Path,
			Cluster:  Cluster{Provider: ProviderAuto, Name: root.ClusterName()},
			Operator: Operator{Reload: ReloadSwap, Debug: Debug{Port: DefaultDebugPort}},
			Keep:     Keep{Max: DefaultKeepMax},
		},
	}
}

// finish returns the defaults with doc laid over them. A list that it does not set is nil, and
// one that is set to [] is not.
func (d *decoder) finish(doc *yaml.Node) (*Project, error) {
	if err := d.decode(doc); err != nil {
		return nil, err
	}
	if err := checkCluster(value{decoder: d, node: doc}.child("cluster")); err != nil {
		return nil, err
	}
	if disk.FindUp(d.project.Dir, "go.mod") == "" {
		return nil, errorf("no go.mod in %s or above it; set dir in %s to the folder of the operator's module", d.project.Dir, FileName)
	}
	return d.project, nil
}

// read returns a file's one document, or nil where the file is absent or empty.
func (d *decoder) read(path string) (*yaml.Node, error) {
	if !exists(path) {
		return nil, nil
	}
	var docs []*yaml.Node
	data, err := yamlfile.Read(path, maxFileMiB)
	if err == nil {
		docs, err = yamlfile.Parse(data)
	}
	if err != nil {
		line, reason := yamlfile.Locate(err)
		return nil, &Error{File: path, Line: line, Reason: reason}
	}
	if len(docs) == 0 {
		return nil, nil
	}
	if len(docs) > 1 {
		return nil, &Error{File: path, Line: docs[1].Line, Reason: "a second YAML document starts here; remove the --- and keep one set of keys"}
	}
	d.remember(docs[0], path)
	top := value{decoder: d, node: docs[0]}
	if docs[0].Kind != yaml.MappingNode {
		return nil, top.wrongType("a map of keys", "operator: {main: ./cmd}")
	}
	// The version comes first, because a newer format explains any unknown key.
	if version := top.child("version"); !yamlfile.IsNull(version.node) {
		if err := checkVersion(version); err != nil {
			return nil, err
		}
	}
	return docs[0], nil
}

func (d *decoder) remember(n *yaml.Node, file string) {
	d.files[n] = file
	for _, child := range n.Content {
		d.remember(child, file)
	}
}

// overlay merges maps key by key, changing base. Any other value replaces the one below it,
// except that a key with no value changes nothing.
func overlay(base, over *yaml.Node) *yaml.Node {
	if base != nil && yamlfile.IsNull(over) {
		return base
	}
	if base == nil || base.Kind != yaml.MappingNode || over.Kind != yaml.MappingNode {
		return over
	}
	index := map[string]int{}
	for i := 0; i < len(base.Content); i += 2 {
		index[base.Content[i].Value] = i + 1
	}
	for i := 0; i < len(over.Content); i += 2 {
		key, next := over.Content[i], over.Content[i+1]
		if at, ok := index[key.Value]; ok {
			base.Content[at] = overlay(base.Content[at], next)
		} else {
			base.Content = append(base.Content, key, next)
		}
	}
	return base
}
