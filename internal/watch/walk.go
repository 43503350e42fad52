package watch

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// maxLinkDepth bounds a chain of symbolic links, as the kernel does.
	maxLinkDepth = 40
	// maxAliases bounds how often one rule enters the same folder through links.
	// Folders that all link to each other would otherwise take factorial time.
	maxAliases = 8
)

// A walker finds the files of a set. Every hook is optional. The walker calls a hook before it reads the path in
// question, so a hook that adds a watch cannot miss a change.
type walker struct {
	// member receives the path of each file, with its symbolic links unresolved.
	member func(path string)
	// lookup receives each path element that is looked up to reach a root or a link's target.
	lookup func(realDir, name string)
	// list receives each folder whose entries may be members.
	list func(realDir string, at position)

	resolved map[string]node
	aliases  map[string]int
}

// A position is a folder's path relative to the root of a rule.
type position struct {
	rule rule
	rel  string
}

// A node is a path with all its symbolic links resolved. The zero node means that the path does not exist.
type node struct {
	real string
	mode fs.FileMode
}

func (n node) isFile() bool { return n.real != "" && n.mode.IsRegular() }

func (w *walker) walk(set Set) {
	w.resolved, w.aliases = map[string]node{}, map[string]int{}
	for _, r := range set.rules {
		clear(w.aliases)
		switch root := w.resolve("/", r.root, 0); {
		case root.isFile() && r.has(r.root):
			w.found(r.root)
		case root.mode.IsDir() && !r.isFile():
			w.descend(position{rule: r}, []string{root.real})
		}
	}
}

// descend lists the last folder in trail, which holds the real path of each folder entered so far.
func (w *walker) descend(at position, trail []string) {
	dir := trail[len(trail)-1]
	if w.list != nil {
		w.list(dir, at)
	}
	entries, _ := os.ReadDir(dir) // An unreadable folder counts as empty.
	for _, entry := range entries {
		rel := path.Join(at.rel, entry.Name())
		isLink := entry.Type()&fs.ModeSymlink != 0
		holds := !entry.IsDir() && at.rule.matchesFile(rel)
		enters := (entry.IsDir() || isLink) && at.rule.entersDir(rel)
		if !holds && !enters {
			continue
		}
		target := node{real: filepath.Join(dir, entry.Name()), mode: entry.Type()}
		if isLink {
			target = w.resolve(dir, entry.Name(), 0)
		}
		switch {
		case holds && target.isFile():
			w.found(filepath.Join(at.rule.root, rel))
		case enters && target.mode.IsDir() && (!isLink || w.mayFollow(target.real, trail)):
			w.descend(position{rule: at.rule, rel: rel}, append(trail, target.real))
		}
	}
}

// mayFollow reports whether to follow a link to a folder. It refuses cycles, and enforces maxAliases.
func (w *walker) mayFollow(target string, trail []string) bool {
	if slices.ContainsFunc(trail, func(dir string) bool { return within(target, dir) }) {
		return false
	}
	w.aliases[target]++
	return w.aliases[target] <= maxAliases
}

func (w *walker) found(path string) {
	if w.member != nil {
		w.member(path)
	}
}

// resolve follows rel from the real folder dir. Unlike filepath.EvalSymlinks, it calls the lookup hook for each
// path element, up to the first that is missing.
func (w *walker) resolve(dir, rel string, depth int) node {
	if filepath.IsAbs(rel) {
		dir = "/"
	}
	at := node{real: dir, mode: fs.ModeDir}
	for name := range strings.SplitSeq(rel, "/") {
		switch {
		case !at.mode.IsDir():
			return node{}
		case name == "..":
			at.real = filepath.Dir(at.real)
		case name != "" && name != ".":
			at = w.step(at.real, name, depth)
		}
	}
	return at
}

func (w *walker) step(dir, name string, depth int) node {
	full := filepath.Join(dir, name)
	if n, ok := w.resolved[full]; ok {
		return n
	}
	if w.lookup != nil {
		w.lookup(dir, name)
	}
	var n node
	if info, err := os.Lstat(full); err == nil && info.Mode()&fs.ModeSymlink == 0 {
		n = node{real: full, mode: info.Mode().Type()}
	} else if err == nil && depth < maxLinkDepth {
		if target, err := os.Readlink(full); err == nil {
			n = w.resolve(dir, target, depth+1)
		}
	}
	w.resolved[full] = n
	return n
}

// within reports whether path is dir or lies below it.
func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Folders returns how many folders a Watcher of the set watches. With inotify each costs one watch.
func Folders(set Set) int {
	dirs := map[string]bool{}
	w := walker{
		lookup: func(dir, _ string) { dirs[dir] = true },
		list:   func(dir string, _ position) { dirs[dir] = true },
	}
	w.walk(set)
	return len(dirs)
}
