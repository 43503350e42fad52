package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/child"
)

// compile repeats the recorded compiler calls that are out of date.
//
// A package is out of date if its sources changed, or the export data of an import did. If that is true of a
// package outside the recording, the link fails, because the linker checks the fingerprint of every import.
func (r *recording) compile(ctx context.Context, env []string, o overlay) error {
	if err := o.write(r.scratch); err != nil {
		return err
	}
	group, compiling := errgroup.WithContext(ctx)
	slots := make(chan struct{}, runtime.GOMAXPROCS(0))
	update := map[*compilation]func() error{}
	for _, c := range r.compiles {
		update[c] = sync.OnceValue(func() error {
			for _, imported := range c.imports {
				if err := update[imported](); err != nil {
					return err
				}
			}
			slots <- struct{}{}
			defer func() { <-slots }()
			return c.update(compiling, env)
		})
	}
	for _, once := range update {
		group.Go(once)
	}
	return group.Wait()
}

// linkTo repeats the recorded linker call, with out as its output.
func (r *recording) linkTo(ctx context.Context, env []string, out string) error {
	// The recorded build ID belongs to the old binary, so replace it. A -buildid that the user set comes later in
	// the arguments, and still wins.
	var sums []string
	for _, archive := range slices.Sorted(maps.Keys(r.compiles)) {
		sums = append(sums, r.compiles[archive].builtFrom)
	}
	link := r.link
	link.args = slices.Clone(link.args)
	link.args[slices.Index(link.args, "-o")+1] = out
	if i := slices.IndexFunc(link.args, func(arg string) bool { return strings.HasPrefix(arg, "-buildid=") }); i >= 0 {
		link.args[i] = "-buildid=devloop/" + nameFor(append(sums, link.args[i])...)
	}
	return link.run(ctx, env)
}

func (c *compilation) update(ctx context.Context, env []string) error {
	from, err := c.digest()
	if err != nil || from == c.builtFrom {
		return err
	}
	c.builtFrom = ""
	if err := c.run(ctx, env); err != nil {
		return err
	}
	c.builtFrom = from
	c.exports, err = exportsOf(c.value("-o"))
	return err
}

// digest identifies the compiler's inputs that can change between replays: the sources and the imports.
func (c *compilation) digest() (string, error) {
	var parts []string
	for _, source := range c.sources {
		sum, err := fileSum(source)
		if err != nil {
			return "", err
		}
		parts = append(parts, sum)
	}
	for _, imported := range c.imports {
		parts = append(parts, imported.exports)
	}
	return nameFor(parts...), nil
}

// run discards the tool's output, because `go build` runs after a failed replay and prints the same errors.
func (c call) run(ctx context.Context, env []string) error {
	env = mergeEnv(env, []string{"PWD=" + c.dir, "GOROOT=" + c.goroot})
	return child.Group(ctx, c.dir, env, c.args[0], c.args[1:]...).Run()
}

// exportsOf returns a digest of the export data in an archive's first member. It skips the member's header, whose
// build ID changes with every edit.
func exportsOf(archive string) (string, error) {
	const magic, headerSize, sizeAt = "!<arch>\n", 60, 48
	content, err := os.ReadFile(archive)
	if err != nil {
		return "", err
	}
	member, isArchive := bytes.CutPrefix(content, []byte(magic))
	if isArchive && bytes.HasPrefix(member, []byte("__.PKGDEF")) && len(member) > headerSize {
		size, err := strconv.Atoi(strings.TrimSpace(string(member[sizeAt : sizeAt+10])))
		if body := member[headerSize:]; err == nil && size >= 0 && size <= len(body) {
			if _, exports, ok := bytes.Cut(body[:size], []byte("\n$$B\n")); ok {
				return fmt.Sprintf("%x", sha256.Sum256(exports)), nil
			}
		}
	}
	return "", fmt.Errorf("read the export data of %s: unknown archive format", archive)
}
