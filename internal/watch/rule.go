package watch

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/devloop-k8s/devloop/internal/disk"
)

type kind int

const (
	kindFile     kind = iota // the root itself
	kindTree                 // the root, or everything below it
	kindGlob                 // what a doublestar pattern without braces matches
	kindEmbed                // what a go:embed pattern matches
	kindPackage              // the source files of one Go package
	kindPackages             // the source files of root/...
	kindSetting              // the root itself, which configures the go command
)

// withTests is the pattern of a package rule that includes _test.go files.
const withTests = "tests"

// A rule selects files for a set. It looks only at names, so that scanning and watching agree even about deleted
// files. A parameter named rel is a slash-separated path relative to the root.
type rule struct {
	kind    kind
	root    string
	pattern string
}

// isFile reports whether the rule selects only its root.
func (r rule) isFile() bool {
	return r.kind == kindFile || r.kind == kindSetting
}

// has reports whether a file at an absolute path would be a member.
func (r rule) has(file string) bool {
	if file == r.root || !within(r.root, file) {
		return file == r.root && (r.isFile() || r.kind == kindTree)
	}
	rel := strings.TrimPrefix(strings.TrimPrefix(file, r.root), "/")
	for i, c := range rel {
		if c == '/' && !r.entersDir(rel[:i]) {
			return false
		}
	}
	return r.matchesFile(rel)
}

// matchesFile reports whether a file at rel, in a folder that the rule enters, is a member.
func (r rule) matchesFile(rel string) bool {
	name := path.Base(rel)
	if isScratch(name) {
		return false
	}
	isTest := strings.HasSuffix(name, "_test.go")
	switch r.kind {
	case kindTree:
		return true
	case kindGlob:
		if isTest && !strings.Contains(path.Base(r.pattern), "_test") {
			return false
		}
		return doublestar.MatchUnvalidated(r.pattern, rel)
	case kindEmbed:
		return strings.Count(rel, "/") >= strings.Count(r.pattern, "/") && r.embeds(rel)
	case kindPackage, kindPackages:
		return isSource(name) && (!isTest || r.pattern == withTests)
	default:
		return false
	}
}

// entersDir reports whether a folder at rel can have members below it.
func (r rule) entersDir(rel string) bool {
	name := path.Base(rel)
	switch r.kind {
	case kindTree:
		return !isStateDir(name)
	case kindGlob:
		segments := strings.Split(r.pattern, "/")
		if (isStateDir(name) || isDependencyDir(name)) && !slices.Contains(segments, name) {
			return false
		}
		return globEnters(segments, strings.Split(rel, "/"))
	case kindEmbed:
		return !isStateDir(name) && r.embeds(rel)
	case kindPackages:
		return !goIgnores(name) && name != "testdata" && name != "vendor" && name != "node_modules"
	default:
		return false
	}
}

// embeds reports whether rel matches the go:embed pattern, is a parent of a possible match, or is inside a match.
func (r rule) embeds(rel string) bool {
	pattern, all := strings.CutPrefix(r.pattern, "all:")
	segments := strings.Split(pattern, "/")
	for i, name := range strings.Split(rel, "/") {
		if i < len(segments) {
			if ok, _ := path.Match(segments[i], name); !ok {
				return false
			}
		} else if !all && goIgnores(name) {
			return false
		}
	}
	return true
}

func globEnters(segments, folders []string) bool {
	for i, folder := range folders {
		if segments[i] == "**" {
			return true
		}
		if i == len(segments)-1 || !doublestar.MatchUnvalidated(segments[i], folder) {
			return false
		}
	}
	return true
}

// globRules roots each alternative of pattern at its longest literal prefix, so
// that nothing above that prefix is listed.
func globRules(dir, pattern string) []rule {
	if pattern == "" || !doublestar.ValidatePattern(pattern) {
		return nil
	}
	var rules []rule
	for _, plain := range expandBraces(pattern) {
		plain = path.Clean(plain)
		if !strings.ContainsAny(plain, `*?[\`) {
			root := disk.Absolute(disk.Resolve(dir, plain))
			rules = append(rules, rule{kind: kindFile, root: root}, rule{kind: kindGlob, root: root, pattern: "**"})
			continue
		}
		base, rest := doublestar.SplitPattern(plain)
		rules = append(rules, rule{kind: kindGlob, root: disk.Absolute(disk.Resolve(dir, base)), pattern: rest})
	}
	return rules
}

// expandBraces expands {a,b} into separate patterns. An alternative may contain slashes, which would stop
// globEnters from comparing a pattern with a folder one segment at a time.
func expandBraces(pattern string) []string {
	var cuts []int // the innermost opening brace so far, and its commas
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '[':
			i += max(strings.IndexByte(pattern[i:], ']'), 0)
		case c == '{':
			cuts = []int{i}
		case c == ',' && cuts != nil:
			cuts = append(cuts, i)
		case c == '}' && cuts != nil:
			cuts = append(cuts, i)
			var all []string
			for n := range len(cuts) - 1 {
				all = append(all, expandBraces(pattern[:cuts[0]]+pattern[cuts[n]+1:cuts[n+1]]+pattern[i+1:])...)
			}
			return all
		}
	}
	return []string{pattern}
}

func isStateDir(folder string) bool {
	return folder == ".git" || folder == ".devloop"
}

func isDependencyDir(folder string) bool {
	return folder == "bin" || folder == "vendor" || folder == "node_modules"
}

func goIgnores(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_")
}

// sourceExtensions are those of the files that the go command compiles or links into a package.
var sourceExtensions = strings.Fields(".go .s .S .sx .syso .pgo .c .h .cc .cpp .cxx .hh .hpp .hxx .m .f .F .for .f90 .swig .swigcxx")

func isSource(name string) bool {
	return slices.Contains(sourceExtensions, path.Ext(name)) && !goIgnores(name)
}

var scratchExtensions = []string{".swp", ".swo", ".swn", ".swx", ".swpx", ".kate-swp", ".crswap", ".vsctmp"}

// isScratch recognises the swap, backup and temporary files of editors.
func isScratch(name string) bool {
	return name == "4913" || name == ".DS_Store" || // Vim creates 4913 to test whether it can write to a folder.
		strings.HasSuffix(name, "~") || strings.HasSuffix(name, "___jb_tmp___") || strings.HasSuffix(name, "___jb_old___") ||
		strings.HasPrefix(name, ".#") || strings.HasPrefix(name, ".goutputstream-") ||
		strings.HasPrefix(name, "#") && strings.HasSuffix(name, "#") ||
		slices.Contains(scratchExtensions, path.Ext(name))
}
