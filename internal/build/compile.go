package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// Request asks for one binary.
type Request struct {
	Recipe   Recipe
	Platform Platform
	Variant  config.Variant
	// InPod is set if the binary is to run in the base image, which may have no C library.
	InPod bool
	// Sources are the absolute paths of the files to search for failpoint markers.
	Sources []string
	// Reporter, if set, is a file for the main package that reports its reconciles. See Recipe.Reporter.
	Reporter string
	// Inputs, if set, lets Compile skip the go command where the result would be the same.
	Inputs *Inputs
	// MayPatch accepts a patched binary. Compile makes one only with Inputs, and only after Prepare.
	MayPatch bool
	// Progress, if set, is called during a long build with the number of packages compiled so far. total is 0 until
	// it is known. Calls never overlap, and end before Compile returns.
	Progress func(done, total int)
	// Warn, if set, is called before an instrumented build that has to compile many dependencies.
	Warn func(text string)
}

// key identifies the kind of build.
func (r Request) key() string {
	return nameFor(r.Recipe.Main, r.Platform.String(), r.Variant.String(), strconv.FormatBool(r.linksLibc()))
}

// linksLibc reports whether the binary needs its own copy of the C library. A project that turns cgo on has seen to that.
func (r Request) linksLibc() bool {
	return r.Variant.Race && r.InPod && (r.Recipe.Base == "" || child.Getenv(r.Recipe.Env, "CGO_ENABLED") != "1")
}

// Binary is a stored program. The file never changes, and stays until Prune removes it.
type Binary struct {
	Path string
	// Sum identifies the file's content. It is the file's SHA-256 in hexadecimal, or else, since that takes long to
	// compute, the SHA-256 of the Patch and its base's sum.
	Sum      string
	Platform Platform
	Variant  config.Variant
	// Failpoints maps the name of each compiled-in failpoint to its Go type.
	Failpoints map[string]string
	// Notice, if set, warns that the program may fail at run time although it compiled.
	Notice string
	// Patch is set if the file is a patched copy of an earlier binary. It is nil for a stock binary, which is one from
	// Go's own linker.
	Patch *Patch
	// NotPatched, if set, is a clause that says why a request with MayPatch got a stock binary. It is empty if Prepare
	// just has not run yet.
	NotPatched string
}

// Compile builds the request as `go build` would, and stores the binary. It does not link if nothing has changed
// since the last build of the same kind. If the code does not compile, the error is an *Error. Cancelling ctx kills
// the build at once, and Compile returns ctx's error.
func (b *Builder) Compile(ctx context.Context, r Request) (Binary, error) {
	job, err := b.newJob(ctx, r)
	if err != nil {
		return Binary{}, err
	}
	build := job.run
	s, whyNot := newShortcut(job)
	if s != nil {
		build = s.run
	}
	binary, err := build(ctx)
	if err != nil && r.Reporter != "" && strings.Contains(err.Error(), failpoint.ReporterFile) {
		// The package may redeclare one of Go's own names, or not be main. It must build, or fail, as it does without devloop.
		r.Reporter = ""
		return b.Compile(ctx, r)
	} else if err != nil {
		return Binary{}, err
	}
	binary.NotPatched = cmp.Or(whyNot, binary.NotPatched)
	if !r.MayPatch {
		binary.NotPatched = ""
	}
	return job.describe(binary), nil
}

func (b *Builder) newJob(ctx context.Context, r Request) (j *compileJob, err error) {
	if r.linksLibc() {
		r.Recipe.Ldflags = slices.Concat(r.Recipe.Ldflags, staticLdflags)
	}
	call := GoCall{Dir: r.Recipe.Dir, Package: r.Recipe.Package, Flags: r.Recipe.BuildFlags(r.Variant), Env: b.GoEnv(r.Recipe, r.Platform)}
	call, err = r.Recipe.Instrument(ctx, call, r.Variant)
	if err != nil {
		return nil, err
	}
	j = &compileJob{Request: r, builder: b, key: r.key(), flags: call.Flags, env: call.Env}
	j.goSettings, err = goenv.Read(ctx, r.Recipe.Dir, j.env)
	if err == nil {
		j.failpoints, err = j.instrument(ctx)
	}
	if err == nil && r.Variant.Cover {
		err = j.addCoverHook()
	}
	return j, err
}

// compileJob is the state of one call of Compile.
type compileJob struct {
	Request
	builder *Builder
	// key identifies the kind of build: its main package, its platform, and its variant.
	key        string
	flags, env []string
	goSettings goenv.Settings
	failpoints overlay
}

// describe adds what the job knows of a binary that it made.
func (j *compileJob) describe(binary Binary) Binary {
	binary.Platform, binary.Variant, binary.Failpoints = j.Platform, j.Variant, j.failpoints.types
	if !j.goSettings.Cgo() {
		binary.Notice = sqliteNotice(binary)
	}
	return binary
}

func (j *compileJob) run(ctx context.Context) (Binary, error) {
	w, err := j.builder.store.newScratchDir()
	if err != nil {
		return Binary{}, err
	}
	defer w.remove()
	return j.goBuild(ctx, w, j.Progress)
}

// goCommand returns the job's `go build`, with the overlay that has been written to w.
func (j *compileJob) goCommand(ctx context.Context, w scratchDir, extra ...string) *child.Cmd {
	args := slices.Concat([]string{"build"}, j.flags, j.failpoints.flags(w), j.toolexecFlags(w), extra, []string{j.Recipe.Package})
	return child.Go(ctx, j.Recipe.Dir, mergeEnv(j.env, w.env()), args...)
}

// goBuild runs `go build` in w, and adds the binary to the store. report may be nil.
func (j *compileJob) goBuild(ctx context.Context, w scratchDir, report func(done, total int)) (Binary, error) {
	if err := j.failpoints.write(w); err != nil {
		return Binary{}, err
	}
	out := w.path("built")
	j.builder.store.linkLast(j.key, out)
	dryRun := func(ctx context.Context) ([]byte, error) {
		return j.goCommand(ctx, w, "-n", "-o", w.path("plan")).CombinedOutput()
	}
	if j.Warn != nil && j.Variant.Instrumented() {
		script, _ := dryRun(ctx) // If this fails, so does the build.
		if text := j.Recipe.ColdNotice(script, j.Variant); text != "" {
			j.Warn(text)
		}
	}
	output := newProgress(ctx, j.builder.longBuild, report, dryRun)
	cmd := j.goCommand(ctx, w, "-v", "-o", out)
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	messages := j.failpoints.pathRestorer(w, j.Recipe.Dir).Replace(output.finish())

	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return Binary{}, ctx.Err()
	case errors.As(err, &exit):
		messages = cmp.Or(messages, "go build: "+exit.Error())
		failure := compileError(messages, j.Recipe.Dir, j.builder.opts.Dir, j.goSettings.Cgo())
		if !j.goSettings.Cgo() && !strings.Contains(failure.Output, turnOnCgo) {
			failure.Output += importedCgoHint(ctx, messages, j.Recipe, j.env)
		}
		return Binary{}, failure
	case err != nil:
		return Binary{}, fmt.Errorf("run go build: %w", err)
	case isLibrary(out):
		const next = "set operator.main in .devloop.yaml to the folder that holds func main"
		return Binary{}, &Error{Output: j.Recipe.Package + " is not a main package: " + next}
	}
	return j.builder.store.add(w, out, j.key, j.Recipe.name())
}

// isLibrary reports whether path is an archive. `go build -o` writes one, and succeeds, when the package is not
// main.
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

// Error is a failed compile.
type Error struct {
	// Output is the go command's own message, with file paths relative to Options.Dir.
	Output string
}

func (e *Error) Error() string { return e.Output }

// relativePosition matches the file in a line that starts with file:line.
var relativePosition = regexp.MustCompile(`(?m)^([ \t]*)([^\s/:#][^\n:]*\.(?:go|s|c|h|mod|work))(:\d+)`)

// compileError turns the output of a failed go command into an Error. It adds a hint about cgo or build tags, and
// makes paths that were relative to ranIn relative to projectDir.
func compileError(output, ranIn, projectDir string, cgo bool) *Error {
	hint := ""
	if !cgo {
		hint = cgoHint(output, ranIn)
	}
	if hint == "" && allExcluded.MatchString(output) {
		hint = "\nIf those files need a build tag, put `build: {tags: [TAG]}` in .devloop.yaml."
	}
	if ranIn != projectDir {
		output = relativePosition.ReplaceAllStringFunc(output, func(position string) string {
			parts := relativePosition.FindStringSubmatch(position)
			file := filepath.Join(ranIn, parts[2])
			if rel, err := filepath.Rel(projectDir, file); err == nil {
				file = rel
			}
			return parts[1] + file + parts[3]
		})
	}
	return &Error{Output: output + hint}
}

// OutdatedParser explains why go/parser rejected a file with parseErr. If the user's gofmt accepts the file, the
// syntax is newer than devloop, and the error says to upgrade. Otherwise it returns nil.
func OutdatedParser(ctx context.Context, env []string, file string, parseErr error) error {
	dir := filepath.Dir(file)
	settings, err := goenv.Read(ctx, dir, env)
	gofmt := filepath.Join(settings["GOROOT"], "bin", "gofmt")
	if err != nil || child.Group(ctx, dir, env, gofmt, "-l", file).Run() != nil {
		return nil
	}
	return fmt.Errorf("this devloop was built with %s, and cannot read code that %s accepts: %w; "+
		"upgrade devloop, or build it again with your Go", runtime.Version(), settings["GOVERSION"], parseErr)
}

// Explain turns the output of a failed go command, which ran in dir with env, into an Error like those of Compile.
func (b *Builder) Explain(output, dir string, env []string) *Error {
	return compileError(output, dir, b.opts.Dir, child.Getenv(env, "CGO_ENABLED") != "0")
}
