package build

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/devloop-k8s/devloop/internal/child"
)

// compile makes the recorded calls of the compiler that are due. After a change on disk meanwhile,
// the recording is fit for another replay only once forget has been called.
//
// A package is compiled if its sources changed, or what it reads of an import. Should one that the
// recording lacks be due too, the linker notices, by the fingerprints that it checks on every import.
func (r *recording) compile(ctx context.Context, env []string, o overlay) error {
	if err := o.write(r.workspace); err != nil {
		return err
	}
	group, compiling := errgroup.WithContext(ctx)
	turns := make(chan struct{}, processors())
	done := map[*compilation]chan struct{}{}
	for _, c := range r.compiles {
		done[c] = make(chan struct{})
	}
	for _, c := range r.compiles {
		group.Go(func() error {
			for _, imported := range c.imports {
				select {
				case <-done[imported]:
				case <-compiling.Done():
					return compiling.Err()
				}
			}
			turns <- struct{}{}
			defer func() { <-turns }()
			err := c.update(compiling, env)
			if err == nil {
				close(done[c])
			}
			return err
		})
	}
	return group.Wait()
}

// linkTo makes the recorded call of the linker.
func (r *recording) linkTo(ctx context.Context, env []string, out string) error {
	// The recorded build ID is another program's. The user's own, if any, comes later and wins.
	var sums []string
	for _, archive := range slices.Sorted(maps.Keys(r.compiles)) {
		sums = append(sums, r.compiles[archive].from)
	}
	link := r.link
	link.args = slices.Clone(link.args)
	link.args[slices.Index(link.args, "-o")+1] = out
	if i := slices.IndexFunc(link.args, func(arg string) bool { return strings.HasPrefix(arg, "-buildid=") }); i >= 0 {
		link.args[i] = "-buildid=devloop/" + nameFor(append(sums, link.args[i])...)
	}
	return link.run(ctx, env)
}

// forget has the next replay compile every package.
func (r *recording) forget() {
	for _, c := range r.compiles {
		c.from = ""
	}
}

func (c *compilation) update(ctx context.Context, env []string) error {
	from, err := c.digest()
	if err != nil || from == c.from {
		return err
	}
	c.from = ""
	if err := c.run(ctx, env); err != nil {
		return err
	}
	c.from = from
	c.exports, err = exportsOf(c.value("-o"))
	return err
}

// digest covers all that can change of what the compiler reads.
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

func (c call) run(ctx context.Context, env []string) error {
	output, err := child.Group(ctx, c.dir, mergeEnv(env, []string{"PWD=" + c.dir, "GOROOT=" + c.goroot}), c.args[0], c.args[1:]...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// exportsOf digests an archive's first member, which is all that an importer reads, from where its
// header with the build ID ends.
func exportsOf(archive string) (string, error) {
	const magic, headerSize, sizeAt = "!<arch>\n", 60, 48
	content, err := os.ReadFile(archive)
	if err != nil {
		return "", err
	}
	if member, ok := bytes.CutPrefix(content, []byte(magic)); ok && bytes.HasPrefix(member, []byte("__.PKGDEF")) && len(member) > headerSize {
		size, err := strconv.Atoi(strings.TrimSpace(string(member[sizeAt : sizeAt+10])))
		if body := member[headerSize:]; err == nil && size >= 0 && size <= len(body) {
			if _, exports, ok := bytes.Cut(body[:size], []byte("\n$$B\n")); ok {
				return fmt.Sprintf("%x", sha256.Sum256(exports)), nil
			}
		}
	}
	return "", errors.New(archive + " is not in the form that the compiler is known to write")
}
