package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const (
	// Version is the newest format of the configuration files that this devloop reads.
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
	Provider Provider
	// Mode and DebugInPod are for the first operator, and Reload is for all of them.
	Mode       Mode
	DebugInPod bool
	Reload     Reload
	NodeImage  string
	// DefaultReload overrides nothing: it applies only if neither Reload nor a file sets a reload.
	DefaultReload Reload
	// Testing says that the loop was started for one run of `devloop test`. If a commit then fails to build or render,
	// devloop does not run a detected generator to repair it.
	Testing bool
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
	// --cluster existing needs the files to say which cluster that is.
	if p.Cluster.Provider == ProviderExisting && p.Cluster.Context == "" {
		return nil, errorf("%s names no existing cluster; %s", FileName, existingClusterAdvice)
	}
	p.Cluster.Image = cmp.Or(o.NodeImage, p.Cluster.Image)
	p.Testing = o.Testing
	p.Operator.Mode, p.Operator.DebugInPod = cmp.Or(o.Mode, p.Operator.Mode), o.DebugInPod
	p.Operator.Reload = cmp.Or(o.Reload, p.Operator.Reload, o.DefaultReload, ReloadSwap)
	for i := range p.Operators {
		p.Operators[i].Reload = cmp.Or(o.Reload, p.Operators[i].Reload)
	}
	return p, nil
}

func readFiles(root Root) (*Project, error) {
	d := newDecoder(root)
	shared, sharedErr := d.read(filepath.Join(root.Path, FileName))
	local, localErr := d.read(filepath.Join(root.Path, LocalFileName))
	if err := cmp.Or(sharedErr, localErr); err != nil {
		return nil, err
	}
	return d.decode(overlay(shared, local))
}

// decoder reads configuration files into a project.
type decoder struct {
	project *Project
	// files says which file each node came from, since the shared and the local file are merged.
	files map[*yaml.Node]string
}

// newDecoder returns a decoder whose project has the default settings.
func newDecoder(root Root) *decoder {
	return &decoder{
		files: map[*yaml.Node]string{},
		project: &Project{
			Root: root.Path, ID: root.ID, Dir: root.Path,
			Cluster:  Cluster{Provider: ProviderAuto, Name: root.ClusterName()},
			Operator: Operator{Name: FirstOperator, Debug: Debug{Port: DefaultDebugPort}},
			Keep:     Keep{Max: DefaultKeepMax},
		},
	}
}

// decode returns the project with the settings of doc, which is nil if there are no files. A list that
// doc does not set stays nil, so that detection can tell it from one that is set to [].
func (d *decoder) decode(doc *yaml.Node) (*Project, error) {
	if doc != nil {
		top := value{decoder: d, node: doc}
		typed, err := validate(top)
		if err != nil {
			return nil, err
		}
		if err := typed.Decode(d.project); err != nil {
			return nil, top.errorf("cannot read the configuration: %v", err)
		}
		if err := resolve(d.project, top); err != nil {
			return nil, err
		}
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
	var docs []yamlfile.Document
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
	top := value{decoder: d, node: d.expand(docs[0].Node, path)}
	if top.node.Kind != yaml.MappingNode {
		return nil, top.mustBe("a map of keys", "operator: {main: ./cmd}")
	}
	// Check the version first: if the format is newer, that explains any unknown key.
	return top.node, checkVersion(top.child("version"))
}

func checkVersion(v value) error {
	if !v.isSet() {
		return nil
	}
	n, err := strconv.Atoi(v.node.Value)
	if err != nil || n < 1 {
		return v.mustBe("a whole number from 1", "version: 1")
	}
	if n > Version {
		return v.errorf("version %d is newer than this devloop, which reads version %d; upgrade devloop", n, Version)
	}
	return nil
}

// expand returns a copy of n without aliases or merge keys, and records that its nodes came from file. The
// configuration is read from nodes, not from JSON, because its errors name lines, and text such as 1.10 keeps its digits.
func (d *decoder) expand(n *yaml.Node, file string) *yaml.Node {
	n = cmp.Or(n.Alias, n)
	out := &yaml.Node{Kind: n.Kind, Tag: n.Tag, Value: n.Value, Line: n.Line}
	if n.Kind == yaml.ScalarNode {
		out.Style = n.Style
	}
	d.files[out] = file
	for _, child := range n.Content {
		out.Content = append(out.Content, d.expand(child, file))
	}
	if n.Kind == yaml.MappingNode {
		merge(out)
	}
	return out
}

// merge replaces each merge key (<<) of a map by the entries that it merges. The map's own keys win over merged
// ones, and an earlier merged map wins over a later one.
func merge(n *yaml.Node) {
	var own, sources []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		switch {
		case pair[0].Tag != "!!merge":
			own = append(own, pair...)
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	n.Content = own
	for _, source := range sources {
		for pair := range slices.Chunk(source.Content, 2) {
			if yamlfile.Get(n, pair[0].Value) == nil {
				n.Content = append(n.Content, pair...)
			}
		}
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
	for pair := range slices.Chunk(over.Content, 2) {
		if below := yamlfile.Get(base, pair[0].Value); below != nil {
			base.Content[slices.Index(base.Content, below)] = overlay(below, pair[1])
		} else {
			base.Content = append(base.Content, pair...)
		}
	}
	return base
}

// loopKeys configure the loop rather than the operator, so they are ignored when another commit is loaded. They
// may also name files that the other commit does not have.
var loopKeys = []string{"cluster", "dependencies", "forward", "profiles", "versions", "scenarios", "keep"}

// LoadVersion returns the settings for building and deploying checkout, a copy of another commit of the working
// project. From the working project's local file it takes only build, and the operator's args, env and host, which
// adapt the operator to this machine.
//
// If the commit has no configuration file, the working project's is used. If that file is not valid for the
// commit, the settings are detected instead, and fallbackReason says why.
func LoadVersion(checkout, working Root) (p *Project, fallbackReason, err error) {
	own, local := filepath.Join(checkout.Path, FileName), filepath.Join(working.Path, LocalFileName)
	if !exists(own) {
		p, fallbackReason = loadVersion(checkout, local, filepath.Join(working.Path, FileName))
		if fallbackReason == nil {
			return p, nil, nil
		}
	}
	p, err = loadVersion(checkout, local, own)
	return p, fallbackReason, err
}

func loadVersion(checkout Root, local, file string) (*Project, error) {
	d := newDecoder(checkout)
	doc, docErr := d.read(file)
	machine, machineErr := d.read(local)
	if err := cmp.Or(docErr, machineErr); err != nil {
		return nil, err
	}
	among := func(keys ...string) func(string) bool {
		return func(key string) bool { return slices.Contains(keys, key) }
	}
	keepKeys(doc, func(key string) bool { return !slices.Contains(loopKeys, key) })
	keepKeys(machine, among("operator", "build"))
	keepKeys(yamlfile.Get(machine, "operator"), among("args", "env", "host"))
	doc = overlay(doc, machine)
	top := value{decoder: d, node: doc}
	for _, operator := range append(top.child("operators").items(), top.child("operator")) {
		keepKeys(operator.node, func(key string) bool { return key != "debug" })
	}
	p, err := d.decode(doc)
	if err != nil {
		return nil, err
	}
	p.Operator.Reload = cmp.Or(p.Operator.Reload, ReloadSwap)
	p.Exported = true
	if err := detect(p); err != nil {
		return nil, err
	}
	return p, nil
}

// keepKeys removes the keys that are not wanted from a map. It does nothing if n is not a map.
func keepKeys(n *yaml.Node, wanted func(key string) bool) {
	if n == nil || n.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		if wanted(pair[0].Value) {
			kept = append(kept, pair...)
		}
	}
	n.Content = kept
}
