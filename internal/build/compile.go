package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
)

// Request asks for one binary.
type Request struct {
	Recipe   Recipe
	Platform Platform
	// Debug keeps debugging information, and leaves the user's own packages unoptimised.
	Debug bool
	// Sources are the build's inputs in which to look for failpoints, by absolute path.
	Sources []string
	// Inputs, if set, allow shortcuts.
	Inputs *Inputs
	// Progress, if set, is told during a long build how many packages have been compiled. The
	// total is 0 while unknown. Calls never overlap, and end before Compile returns.
	Progress func(done, total int)
}

// Binary is a stored program. The file never changes, and stays until Prune removes it.
type Binary struct {
	Path string
	// Sum is the file's SHA-256, in hexadecimal.
	Sum      string
	Platform Platform
	Debug    bool
	// Failpoints holds the type of each one that is compiled in, by its name.
	Failpoints map[string]string
	// Notice, if set, is why the program may fail although it compiled.
	Notice string
}

// Compile stores what `go build` makes of the request. Where nothing changed since the last such
// build, it does not link. A build that the go command refuses gives an *Error. Cancelling ctx
// kills the build at once, and gives ctx's error.
func (b *Builder) Compile(ctx context.Context, r Request) (Binary, error) {
	env := b.GoEnv(r.Recipe, r.Platform)
	failpoints, err := b.instrument(r, env)
	if err != nil {
		return Binary{}, err
	}
	key, flags := nameFor(r.Recipe.Main, r.Platform.String(), strconv.FormatBool(r.Debug)), buildFlags(r.Recipe, r.Debug, env)
	short := b.newShortcut(ctx, r, key, flags, env, failpoints)
	path, sum, stored := short.stored(r.Recipe.name())
	if !stored {
		if path, sum, err = b.produce(ctx, order{r, key, flags, env, failpoints, short}); err != nil {
			return Binary{}, err
		}
		short.note(sum)
	}
	binary := Binary{Path: path, Sum: sum, Platform: r.Platform, Debug: r.Debug, Failpoints: failpoints.types}
	if child.Getenv(env, "CGO_ENABLED") != "1" {
		binary.Notice = stubNotice(path)
	}
	return binary, nil
}

// order is a request, with all that has been worked out from it.
type order struct {
	Request
	// key tells this kind of build from others.
	key        string
	flags, env []string
	failpoints overlay
	short      *shortcut
}

// produce adds the program to the store, by a replay or else by the go command.
func (b *Builder) produce(ctx context.Context, o order) (path, sum string, err error) {
	w, err := b.store.newWorkspace()
	if err != nil {
		return "", "", err
	}
	out, last := w.path("out"), ""
	defer func() {
		if err != nil || last == "" || !o.short.learn(w) {
			w.remove()
		}
	}()
	if !o.short.replay(ctx, out) {
		last = o.key
		b.store.offerLast(last, out)
		if err := b.goBuild(ctx, o, w, out); err != nil {
			return "", "", err
		}
	}
	if path, sum, err = b.store.add(w, out, last, o.Recipe.name()); err != nil {
		return "", "", fmt.Errorf("store the binary: %w", err)
	}
	return path, sum, nil
}

func (b *Builder) goBuild(ctx context.Context, o order, w workspace, out string) error {
	r, env := o.Request, o.env
	goTool, err := child.FindGo(env)
	if err == nil {
		err = o.failpoints.write(w)
	}
	var recorded []string
	if err == nil && o.short != nil {
		go o.short.fixed()
		recorded, err = record(w)
	}
	if err != nil {
		return err
	}
	goBuild := func(ctx context.Context, extra ...string) *child.Cmd {
		args := slices.Concat([]string{"build"}, o.flags, o.failpoints.flags(w), extra, []string{r.Recipe.Package})
		return child.Group(ctx, r.Recipe.Dir, mergeEnv(env, w.env()), goTool, args...)
	}
	output := newProgress(ctx, b.longBuild, r.Progress, func(ctx context.Context) ([]byte, error) {
		return goBuild(ctx, "-n", "-o", w.path("plan")).CombinedOutput()
	})
	cmd := goBuild(ctx, append(recorded, "-v", "-o", out)...)
	cmd.Stdout, cmd.Stderr = output, output
	err = cmd.Run()
	messages := o.failpoints.originals(w, r.Recipe.Dir).Replace(output.finish())

	cgo := child.Getenv(env, "CGO_ENABLED") == "1"
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &exit):
		if messages == "" {
			messages = "go build: " + exit.Error()
		}
		refusal := compileError(messages, r.Recipe.Dir, b.opts.Dir, cgo)
		if !cgo && !strings.Contains(refusal.Output, turnOnCgo) {
			refusal.Output += b.importedCgoHint(ctx, messages, r)
		}
		return refusal
	case err != nil:
		return fmt.Errorf("run go build: %w", err)
	case isLibrary(out):
		return &Error{Output: r.Recipe.Package + " is not a main package: set operator.main in .devloop.yaml to the folder that holds func main"}
	}
	return nil
}

// isLibrary recognises the archive that `go build -o` writes, without complaint, for a package
// other than main.
func isLibrary(path string) bool {
	const magic = "!<arch>"
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	head, _ := io.ReadAll(io.LimitReader(f, int64(len(magic))))
	return string(head) == magic
}
