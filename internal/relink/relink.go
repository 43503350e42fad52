// Package relink links only what has changed in a Go program, as a patch to a binary from Go's own linker.
//
// That binary is the base, and Go's linker is the stock linker. NewIndex learns where each symbol lies in the base,
// and proves it by linking every symbol again to the base's own bytes. Index.Patch then takes a later call of the
// linker, and returns the writes that make a copy of the base behave as that call's output would. Whatever is not
// known and tested ends in a Refusal. README.md explains the method, and how to support a new Go release.
package relink

import (
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
)

// Call is one call of the stock linker, as the go command makes it.
type Call struct {
	// Dir is the working directory.
	Dir string
	// GOROOT is the value of that variable in the linker's environment. It is empty with -trimpath.
	GOROOT string
	// Args begins with the linker's path in its toolchain.
	Args []string
}

// Refusal is the error for a program that the stock linker must link. NewIndex and Index.Patch return no other
// error, except that of their context.
type Refusal struct {
	// Reason is a clause for the user, such as "the linker flag -race is not supported".
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

func refuse(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }

// Patch turns a copy of the base into another program.
type Patch struct {
	// Size is the size of the result, which is never less than the base's. What no write covers there is zero.
	Size   int64
	Writes []Write
	// Packages lists the packages that are new or differ from the base's.
	Packages []string
}

// Write is a part of a Patch.
type Write struct {
	Offset int64
	Data   []byte
}

// Apply changes f, which must be an unpatched copy of the base.
func (p *Patch) Apply(f *os.File) error {
	for _, w := range p.Writes {
		if _, err := f.WriteAt(w.Data, w.Offset); err != nil {
			return err
		}
	}
	return f.Truncate(p.Size)
}

// Index is what is known of one base. It serves any number of patches, each of which applies to the base itself.
//
// Its large tables are in an unnamed temporary file, and between patches it has nothing mapped. It does not need the
// base's archives to remain, but the base must keep its path and content.
type Index struct {
	// Verified is the number of symbols that were linked again to the base's bytes.
	Verified int

	basePath   string
	baseDigest uint64
	command    *command
	module     moduleLayout
	tombstones []tombstone
	known      summary

	mu    sync.Mutex
	store *store
	seen  map[stamp]*content
}

// NewIndex indexes the binary at the path base, which call has written. The call's importcfg file and archives
// must exist until NewIndex returns. The index's temporary file goes into tempDir, or os.TempDir if that is empty.
func NewIndex(ctx context.Context, base string, call Call, tempDir string) (*Index, error) {
	x := &Index{basePath: base}
	err := x.withFiles(ctx, func(files *fileSet) error { return x.build(ctx, files, call, tempDir) })
	if err != nil {
		_ = x.Close()
		return nil, err
	}
	// An idle process would keep the memory of the tables for minutes.
	debug.FreeOSMemory()
	return x, nil
}

func (x *Index) build(ctx context.Context, files *fileSet, call Call, tempDir string) (err error) {
	x.command, err = parseCall(call)
	if err != nil {
		return err
	}
	v, err := verify(ctx, files, x.command, x.basePath)
	if err != nil {
		return err
	}
	x.Verified, x.baseDigest, x.module, x.tombstones, x.known = v.verified, v.base.digest, v.module, v.tombstones, v.prog.clone()
	x.store, err = saveTables(ctx, &v.prog.tables, tempDir)
	return err
}

// Patch returns the patch that makes the base behave as the output of call would. It compares the content of
// the call's archives with the base's to find what has changed. The same archives always give the same patch.
func (x *Index) Patch(ctx context.Context, call Call) (patch *Patch, err error) {
	err = x.withFiles(ctx, func(files *fileSet) error {
		c, err := parseCall(call)
		if err != nil {
			return err
		}
		if c.goroot != x.command.goroot || c.toolchain != x.command.toolchain || !maps.Equal(c.settings, x.command.settings) {
			return refuse("the toolchain or the linker's flags have changed since the last full link")
		}
		base, err := files.image(x.basePath, x.known.target)
		if err != nil {
			return err
		}
		if base.digest != x.baseDigest {
			return refuse("%s has changed since it was linked", x.basePath)
		}
		p := &program{ctx: ctx, command: c, summary: x.known.clone()}
		if err := x.store.open(files, &p.tables); err != nil {
			return err
		}
		patch, err = (&patcher{prog: p, base: base, index: x}).run(files)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(patch.Packages)
	return patch, nil
}

// withFiles runs work, and unmaps the files that it mapped.
//
// Rather than check each of millions of offsets, the package lets a bad one panic, and makes that a refusal here. The
// same goes for a file that is truncated while it is mapped.
func (x *Index) withFiles(ctx context.Context, work func(*fileSet) error) (err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	files := newFileSet(x.seen)
	defer files.close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Refusal:
			err = cause
		case runtime.Error:
			err = refuse("an archive or the binary is damaged, or was overwritten while it was read (%v)", cause)
		default:
			panic(cause)
		}
	}()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := work(files); err != nil {
		return err
	}
	x.seen = files.seen
	return files.checkUnchanged()
}

// Close releases the index's temporary file. It waits for a running Patch; a later one refuses.
func (x *Index) Close() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.store == nil {
		return nil
	}
	return x.store.file.Close()
}
