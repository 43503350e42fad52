package build

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// replayer makes the calls of the compiler and the linker for one kind of build, in place of the go command. That saves
// the time to load every package, and lets a patch take the place of the link.
type replayer struct {
	// mu is held for a whole build.
	mu sync.Mutex
	// warm is set once there has been a binary. The first build is the go command's, which fills the build cache.
	warm bool
	// dir holds the overlay, and the archives that were compiled here. An archive never changes.
	dir  scratchDir
	plan *plan
	// archives holds the latest archive of each package that a plan has had a call for.
	archives map[string]archive
	base     *base
	// patched holds the patch of each stored binary that has one, by the binary's sum.
	patched map[string]*Patch
}

// archive is a compiled package.
type archive struct {
	path string
	// from is a digest of all that the compiler read, and fingerprint identifies all that an importer reads.
	from, fingerprint string
}

// open returns the replayer of one kind of build, locked.
func (b *Builder) open(key string) *replayer {
	b.mu.Lock()
	if b.replayers[key] == nil {
		b.replayers[key] = &replayer{archives: map[string]archive{}, patched: map[string]*Patch{}}
	}
	r := b.replayers[key]
	b.mu.Unlock()
	r.mu.Lock()
	return r
}

// eachReplayer calls f for each replayer, once no build uses that.
func (b *Builder) eachReplayer(f func(*replayer)) {
	b.mu.Lock()
	keys := slices.Collect(maps.Keys(b.replayers))
	b.mu.Unlock()
	for _, key := range keys {
		r := b.open(key)
		f(r)
		r.mu.Unlock()
	}
}

// Close deletes what the Builder keeps for later builds, except the stored binaries.
func (b *Builder) Close() { b.eachReplayer((*replayer).reset) }

func (r *replayer) reset() {
	r.forgetPlan()
	r.setBase(nil)
	if r.dir.dir != "" {
		r.dir.remove()
	}
	r.dir = scratchDir{}
}

func (r *replayer) forgetPlan() {
	r.plan = nil
	clear(r.archives)
}

// updatePlan writes the overlay, and makes a new plan unless the present one covers the build.
func (r *replayer) updatePlan(ctx context.Context, s *shortcut) (err error) {
	if !disk.Exists(r.dir.dir) {
		r.reset()
		r.dir, err = s.builder.store.newScratchDir()
	}
	if err == nil {
		err = s.failpoints.write(r.dir)
	}
	if err != nil || r.plan.covers(s, r.dir) {
		return err
	}
	p, err := s.newPlan(ctx, r.dir)
	if err == nil {
		r.plan = p
	}
	return err
}

// compile makes the plan's calls of the compiler that are out of date, and returns the call of the linker. w takes the
// temporary files.
//
// A package is out of date if its files changed, or the fingerprint of an import did. If that is true of a package
// that the plan does not compile, the link fails, because the linker checks the fingerprint of every import.
func (r *replayer) compile(ctx context.Context, s *shortcut, w scratchDir) (*link, error) {
	group, compiling := errgroup.WithContext(ctx)
	slots, overlaid := make(chan struct{}, runtime.GOMAXPROCS(0)), s.overlaySums(r.dir)
	results := map[string]func() (archive, error){}
	for path, c := range r.plan.compiles {
		results[path] = sync.OnceValues(func() (archive, error) {
			imports := map[string]archive{}
			for imported := range c.archives {
				imports[imported] = archive{path: r.plan.link.archives[imported], fingerprint: r.plan.fingerprints[imported]}
				if result := results[imported]; result != nil {
					compiled, err := result()
					if err != nil {
						return archive{}, err
					}
					imports[imported] = compiled
				}
			}
			from := s.digest(c, imports, overlaid)
			if last := r.archives[path]; last.from == from {
				return last, nil
			}
			slots <- struct{}{}
			defer func() { <-slots }()
			return r.run(compiling, s, w, c, imports, from)
		})
	}
	for _, result := range results {
		group.Go(func() error { _, err := result(); return err })
	}
	err := group.Wait()

	// If a file was written, the compiler may have read other text than was digested.
	l := &link{call: r.plan.link, main: r.plan.main, job: s, exact: s.Inputs.Unchanged()}
	l.archives = maps.Clone(l.archives)
	for path, result := range results {
		compiled, failure := result()
		l.archives[path] = compiled.path
		if failure == nil && l.exact && compiled != r.archives[path] {
			r.archives[path] = compiled
			l.compiled++
		}
	}
	// The planned build ID belongs to other code. A -buildid that the user set comes later, and still wins.
	if i := slices.IndexFunc(l.args, func(arg string) bool { return strings.HasPrefix(arg, "-buildid=") }); i >= 0 {
		l.args = slices.Clone(l.args)
		l.args[i] = "-buildid=devloop/" + nameFor(s.inputs, s.libraries())
	}
	if r.plan.libraries != s.libraries() {
		r.forgetPlan()
		return nil, errors.New("a file in GOROOT or the module cache has changed")
	}
	return l, err
}

// run compiles one package into a new archive.
func (r *replayer) run(ctx context.Context, s *shortcut, w scratchDir, c compilation, imports map[string]archive, from string) (archive, error) {
	c.archives = map[string]string{}
	for path, imported := range imports {
		c.archives[path] = imported.path
	}
	out := w.path(from)
	var flags []string
	if c.embedcfg != "" {
		flags = []string{"-embedcfg", out + ".embedcfg"}
		if err := os.WriteFile(out+".embedcfg", []byte(c.embedcfg), 0o600); err != nil {
			return archive{}, err
		}
	}
	command, err := c.command(out, flags...)
	if err == nil {
		err = s.runTool(ctx, w, c.call, command)
	}
	compiled := archive{path: r.dir.path(nameFor(out) + ".a"), from: from}
	if err == nil {
		compiled.fingerprint, err = fingerprintOf(out)
	}
	if err != nil {
		return archive{}, err
	}
	return compiled, os.Rename(out, compiled.path)
}

// overlaySums returns the sums of the overlay's files, by their paths in dir.
func (s *shortcut) overlaySums(dir scratchDir) map[string]string {
	sums := map[string]string{}
	for path, content := range s.failpoints.files {
		sums[overlayPath(dir, path)] = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return sums
}

// digest identifies all that a call of the compiler reads.
func (s *shortcut) digest(c compilation, imports map[string]archive, overlaid map[string]string) string {
	parts := slices.Concat([]string{s.settings, c.directives, c.embedcfg}, c.env, c.args)
	for _, path := range c.files {
		sum := overlaid[path] + s.Inputs.Seen.Sum(path)
		if sum == "" {
			sum, _ = fileSum(path) // The compiler fails on a library's file that cannot be read.
		}
		parts = append(parts, sum)
	}
	for _, path := range slices.Sorted(maps.Keys(imports)) {
		parts = append(parts, path, imports[path].fingerprint)
	}
	return nameFor(parts...)
}

// fingerprintOf returns the hash of its export data with which an archive's first member ends (addFingerprint in
// cmd/compile/internal/noder/import.go).
func fingerprintOf(archive string) (string, error) {
	const start, sizeAt, headerSize, length, end = "!<arch>\n__.PKGDEF", 56, 68, 8, "\n$$\n"
	f, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	// After a short read, the checks below fail.
	header, tail := make([]byte, headerSize), make([]byte, length+len(end))
	_, _ = f.ReadAt(header, 0)
	size, _ := strconv.Atoi(strings.TrimSpace(string(header[sizeAt : sizeAt+10])))
	_, _ = f.ReadAt(tail, int64(headerSize+size-len(tail)))
	if !strings.HasPrefix(string(header), start) || string(tail[length:]) != end {
		return "", fmt.Errorf("the archive %s has an unknown format", archive)
	}
	return hex.EncodeToString(tail[:length]), nil
}
