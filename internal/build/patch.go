package build

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/relink"
)

// Patch says how a patched binary differs from its base, which is a stock binary in the store.
type Patch struct {
	BasePath, BaseSum string
	// Writes turn a copy of the base into the binary, once that copy has been extended with zeros to Size.
	Writes []Write
	Size   int64
	// CRC is the CRC-32 (IEEE) of the whole result.
	CRC uint32

	link *link
}

// Write is a part of a Patch.
type Write = relink.Write

// link is a call of the linker on archives that never change.
type link struct {
	call
	// main is the import path of the main package.
	main string
	job  *shortcut
	// exact is set if the archives are known to be those of the job's inputs. compiled counts those that the job made.
	exact    bool
	compiled int
}

// base is the stock binary to which patches apply.
type base struct {
	Binary
	index *relink.Index
	// outdated is set once the code has moved so far from the base that a new one would serve better.
	outdated bool
}

// maxCarried is how many packages a patch may link besides those that its save compiled, before the base counts as outdated.
// Each slows every save a little, but a new base costs an index, and a whole copy into the pod.
const maxCarried = 8

func (r *replayer) setBase(b *base) {
	if r.base != nil {
		_ = r.base.index.Close() // Its file has no name, so nothing is left behind.
	}
	r.base = b
}

// Distrust has Compile make no further patch of the stock binary with that sum, since one has crashed where the stock
// binary of the same code did not. The next Prepare takes a later binary as the base.
func (b *Builder) Distrust(baseSum string) { b.distrusted.Store(baseSum, true) }

func (b *Builder) distrusts(base *base) bool {
	_, distrusted := b.distrusted.Load(base.Sum)
	return distrusted
}

// write returns the call in full, with the file out in w as its output.
func (l *link) write(w scratchDir) (relink.Call, error) {
	command, err := l.command(w.path("out"))
	return relink.Call{Dir: l.job.Recipe.Dir, GOROOT: child.Getenv(l.env, "GOROOT"), Args: append(command, l.archives[l.main])}, err
}

// run stores the stock linker's binary.
func (l *link) run(ctx context.Context, w scratchDir) (Binary, error) {
	c, err := l.write(w)
	if err == nil {
		err = l.job.runTool(ctx, w, l.call, c.Args)
	}
	if err != nil {
		return Binary{}, err
	}
	// Pass no key, because the go command can reuse only its own output.
	binary, err := l.job.builder.store.add(w, w.path("out"), "", l.job.Recipe.name())
	if err == nil && l.exact {
		l.job.remember(binary)
	}
	return binary, err
}

// copyTo makes an executable copy of the base. Where the system can, the kernel copies or shares the blocks.
func (b *base) copyTo(path string) error {
	from, err := os.Open(b.Path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// patch stores the binary of l as a patch to the base. duplicate is a copy of the base in w.
func (b *base) patch(ctx context.Context, l *link, w scratchDir, duplicate string) (Binary, error) {
	c, err := l.write(w)
	if err != nil {
		return Binary{}, err
	}
	made, err := b.index.Patch(ctx, c)
	if err != nil {
		return Binary{}, err
	}
	b.outdated = len(made.Packages) > l.compiled+maxCarried
	crc, err := apply(made, duplicate)
	if err != nil {
		return Binary{}, err
	}
	sum := sha256.New()
	_, _ = fmt.Fprintln(sum, b.Sum, made.Size)
	for _, write := range made.Writes {
		_, _ = fmt.Fprintf(sum, "%d %d %s", write.Offset, len(write.Data), write.Data)
	}
	binary := Binary{Sum: fmt.Sprintf("%x", sum.Sum(nil))}
	binary.Patch = &Patch{BasePath: b.Path, BaseSum: b.Sum, Writes: made.Writes, Size: made.Size, CRC: crc, link: l}
	store := l.job.builder.store
	binary.Path = store.path(binDir, binary.Sum, l.job.Recipe.name())
	return binary, store.locked(func() error { return moveTo(binary.Path, duplicate) })
}

// apply patches the file at path, and returns the CRC of the result.
func apply(patch *relink.Patch, path string) (uint32, error) {
	// A process that forked now would hold the file open for writing until its exec, and so keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	crc := crc32.NewIEEE()
	err = patch.Apply(f)
	if err == nil {
		_, err = io.Copy(crc, f)
	}
	return crc.Sum32(), errors.Join(err, f.Close())
}

// Stock returns the stock binary of exactly the code in binary, whatever is on disk now. Prune must not have
// removed binary.
func (b *Builder) Stock(ctx context.Context, binary Binary) (Binary, error) {
	if binary.Patch == nil {
		return binary, nil
	}
	l := binary.Patch.link
	if stock, ok := l.job.stored(); ok && l.exact {
		return l.job.describe(stock), nil
	}
	w, err := b.store.newScratchDir()
	if err != nil {
		return Binary{}, err
	}
	defer w.remove()
	stock, err := l.run(ctx, w)
	if err != nil && ctx.Err() == nil && l.job.Inputs.Unchanged() {
		// Archives have gone with the build cache or the state folder, but the source is still there.
		stock, err = l.job.goBuild(ctx, w, nil)
		if !l.job.Inputs.Unchanged() {
			err = errChanged
		}
	}
	switch {
	case ctx.Err() != nil:
		return Binary{}, ctx.Err()
	case err != nil:
		return Binary{}, fmt.Errorf("link the latest build in full: %w; if the build cache was cleaned, run `devloop reload`", err)
	}
	return l.job.describe(stock), nil
}

// prune forgets the patched binaries that are not in keep, and deletes the archives that nothing needs any more. It
// returns the sums of the bases in use.
func (r *replayer) prune(keep []string) (bases []string) {
	if r.base != nil {
		bases = append(bases, r.base.Sum)
	}
	maps.DeleteFunc(r.patched, func(sum string, _ *Patch) bool { return !slices.Contains(keep, sum) })
	needed := sets.New[string]()
	for _, compiled := range r.archives {
		needed.Insert(compiled.path)
	}
	for _, patch := range r.patched {
		bases = append(bases, patch.BaseSum)
		needed.Insert(slices.Collect(maps.Values(patch.link.archives))...)
	}
	removeIf(r.dir.dir, func(path string) bool { return strings.HasSuffix(path, ".a") && !needed.Has(path) })
	return bases
}
