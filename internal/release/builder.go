package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// maxPasses bounds how often a step is repeated because its inputs changed while it ran.
const maxPasses = 4

const inputConfig = "config"

// ErrSuperseded means that the files changed during a build, so its result would be out of date.
var ErrSuperseded = errors.New("superseded by a newer change")

// HostPlatform is that of this machine.
var HostPlatform = build.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}

// Reporter is told what a Builder does. Its methods are called from any goroutine, and must not block.
type Reporter interface {
	// Stage announces a stage, and returns the function that ends it.
	Stage(name string) (end func())
	// Step says what a stage does now. Progress is Step for a stage with very many steps.
	Step(stage, detail string)
	Progress(stage, detail string, done, total int)
	Notice(text string)
	// NoticeOnce is Notice for a text that stays true from one release to the next.
	NoticeOnce(text string)
}

// Options are a Builder's surroundings.
type Options struct {
	Root      config.Root
	Overrides config.Overrides
	// Env is the environment of child processes, Self is devloop's executable, and CacheDir is shared by all projects.
	Env            []string
	Self, CacheDir string
	Cluster        api.Cluster
	// AwaitCluster returns once the cluster is ready, for the charts and commands that read it.
	AwaitCluster func(context.Context) error
	// SharedPrograms names the operators of a release that need OnNode.
	SharedPrograms func(*Release) []string
	Report         Reporter
}

// Decide returns an operator's settings with its Mode decided, and whatever else the caller overrides.
type Decide func(config.Operator) config.Operator

// Builder makes releases from one folder, and repeats only the steps whose inputs changed. A release
// takes three calls: Configure, Scan and Build. Only Changes and Changed are safe for concurrent use.
type Builder struct {
	ws         *workspace
	compiler   *compiler
	generators *generators
	renderer   *renderer
	// retained holds the binaries of releases open, by their paths.
	retained map[string]*os.File

	// detected are the further operators that the last render showed.
	detected []config.Operator

	configDigest string
	// redetect has Configure detect the project's layout again, although the configuration is unchanged.
	redetect bool
	// built is whether a Build has succeeded since the start, or since Invalidate.
	built bool
}

// NewBuilder returns a Builder of the project, which was loaded from o.Root. The caller must call Close.
func NewBuilder(life context.Context, o Options, project *config.Project) *Builder {
	ws := &workspace{Options: o, life: life, project: project, inputs: newInputs(o.Report.Notice)}
	ws.inputs.track(inputConfig, watch.Files(filepath.Join(o.Root.Path, config.FileName), filepath.Join(o.Root.Path, config.LocalFileName)))
	return &Builder{ws: ws, compiler: newCompiler(ws), generators: newGenerators(ws), renderer: &renderer{ws: ws}, retained: map[string]*os.File{}}
}

// Close stops watching, and releases the open binaries.
func (b *Builder) Close() {
	b.ws.inputs.watcher.Close()
	b.compiler.builder.Close()
	b.Retain()
}

// Project is the configuration as of the last Configure.
func (b *Builder) Project() *config.Project { return b.ws.project }

// Operators returns the settings of the project's operators, with those that the last Build detected.
func (b *Builder) Operators(decide Decide) []config.Operator {
	all := b.ws.project.AllOperators(b.detected...)
	for i := range all {
		all[i] = decide(all[i])
	}
	return all
}

// Packager returns what turns this Builder's binaries into images.
func (b *Builder) Packager() *build.Builder { return b.compiler.builder }

// NodePlatform is that of the cluster's nodes.
func (b *Builder) NodePlatform() build.Platform { return b.compiler.node }

// Changes receives when an input may have changed.
func (b *Builder) Changes() <-chan struct{} { return b.ws.inputs.watcher.C() }

// Changed returns the files whose content differs from what the last release was made from.
func (b *Builder) Changed() []string { return b.ws.inputs.changed(false) }

// SetOverrides replaces the command line's settings, from the next Configure on.
func (b *Builder) SetOverrides(overrides config.Overrides) {
	b.redetect = b.redetect || overrides != b.ws.Overrides
	b.ws.Overrides = overrides
}

// Invalidate has the next release trust nothing that cannot be watched: what was detected, the go
// command's settings, the module cache, the base image, and what generators and render commands read.
func (b *Builder) Invalidate() {
	b.redetect, b.built = true, false
	b.compiler.invalidate()
	b.generators.reloads++
	b.renderer.invalidate()
}

// Configure begins a release. It takes every change so far as seen, and reads the configuration again if need be.
func (b *Builder) Configure() error {
	b.ws.inputs.changed(true)
	digest := b.ws.inputs.look(inputConfig).Digest()
	edited, redetect := digest != b.configDigest, b.redetect
	b.redetect = false
	if !edited && !redetect {
		return nil
	}
	before := b.ws.project
	project, err := config.Load(b.ws.Root, b.ws.Overrides)
	switch {
	case !edited && (err != nil || reflect.DeepEqual(project, before)):
		// If something that was detected has gone, the build or the render reports that.
		return nil
	case err != nil:
		return inStage(api.StageConfig, err)
	case project.Dir != before.Dir:
		return inStage(api.StageConfig, errors.New("`dir` changed, which a running loop cannot follow; stop it and run `devloop up` again"))
	}
	if needsNewCluster(before.Cluster, project.Cluster) {
		b.ws.Report.Notice("the cluster's settings changed; they apply after `devloop down` and `devloop up`")
	}
	b.ws.inputs.reset(inputConfig)
	b.ws.project, b.configDigest = project, digest
	if project.Operators != nil {
		b.detected = nil
	}
	b.renderer.reconfigure(before)
	b.compiler.reconfigure()
	return nil
}

// needsNewCluster reports whether settings differ that cannot take effect in a running cluster.
func needsNewCluster(before, after config.Cluster) bool {
	before.Preload, before.AllowForeignObjects = after.Preload, after.AllowForeignObjects
	return !reflect.DeepEqual(before, after)
}

// Scan brings the lists of inputs up to date, and runs the generators that are due. A save should
// not cancel ctx, since a generator that is killed leaves half its output.
func (b *Builder) Scan(ctx context.Context, decide Decide) error {
	for pass := 0; ; pass++ {
		if err := b.compiler.scan(ctx, b.Operators(decide)); err != nil {
			return inStage(api.StageBuild, err)
		}
		b.ws.inputs.look(inputManifests)
		ran, err := b.generators.runDue(ctx, b.compiler.code(), pass)
		if ran {
			b.renderer.generated()
		}
		if err != nil || !ran {
			return err
		}
	}
}

// Build compiles and renders the files that Scan saw. Its error is ErrSuperseded or an *api.Problem.
func (b *Builder) Build(ctx context.Context, decide Decide) (*Release, error) {
	r, err := b.assemble(ctx, decide)
	firstFailure := err != nil && !b.built && ctx.Err() == nil && !errors.Is(err, ErrSuperseded)
	if firstFailure && b.generators.forceSkipped() {
		scanErr := b.Scan(b.ws.life, decide)
		r, err = b.assemble(ctx, decide)
		err = cmp.Or(err, scanErr)
	}
	b.built = b.built || err == nil
	return r, err
}

func (b *Builder) assemble(ctx context.Context, decide Decide) (*Release, error) {
	project := b.ws.project
	r := &Release{
		Dir: project.Dir, Profiles: project.Profiles, Forward: project.Forward,
		Preload: project.Cluster.Preload, AllowForeignObjects: project.Cluster.AllowForeignObjects,
	}
	var rendering sync.WaitGroup
	var rendered manifests
	var renderErr, err error
	rendering.Go(func() { rendered, renderErr = b.renderer.render(ctx) })
	r.Operators, err = b.compiler.compileOperators(ctx, b.Operators(decide))
	if err == nil {
		r.Images, err = b.compiler.compileImages(ctx)
	}
	rendering.Wait()
	if renderErr == nil && !reflect.DeepEqual(rendered.detected, b.detected) {
		// Only the rendered manifests show these operators, so their code has been neither scanned nor compiled.
		b.setDetected(rendered.detected)
		if err := b.Scan(b.ws.life, decide); err != nil {
			return nil, err
		}
		return b.assemble(ctx, decide)
	}
	if err := cmp.Or(inStage(api.StageBuild, err), inStage(api.StageRender, renderErr)); err != nil {
		return nil, err
	}
	r.Dependencies, r.Objects, r.ProfileObjects = rendered.dependencies, rendered.objects, rendered.byProfile
	r.Charts, r.ProfileCharts = rendered.charts, rendered.chartsByProfile
	if !b.ws.Cluster.TakesImages() {
		return r, nil
	}
	shared := b.ws.SharedPrograms(r)
	for i, o := range r.Operators {
		if err == nil && slices.Contains(shared, o.Settings.Name) {
			r.Operators[i].OnNode, err = b.compiler.compile(ctx, o.Settings.Main, target{platform: b.compiler.node}, use{shown: true})
		}
	}
	return r, inStage(api.StageBuild, err)
}

func (b *Builder) setDetected(detected []config.Operator) {
	b.detected = detected
	for _, o := range detected {
		main, _ := filepath.Rel(b.ws.project.Dir, o.Main)
		b.ws.Report.NoticeOnce(fmt.Sprintf("the Deployment %s runs %s, so it is the further operator %s; to change that, set `operators` in %s",
			o.Deployment, main, o.Name, config.FileName))
	}
}

// Compile builds a program that Scan saw for another platform. It reports no stage, since nobody waits for it.
func (b *Builder) Compile(ctx context.Context, main string, platform build.Platform) (Program, error) {
	return b.compiler.compile(ctx, main, target{platform: platform}, use{})
}

// inStage turns an error into a Problem of that stage. It leaves nil and ErrSuperseded as they are.
func inStage(stage string, err error) error {
	if err == nil || errors.Is(err, ErrSuperseded) {
		return err
	}
	return ProblemOf(stage, err)
}

// ProblemOf is api.ProblemOf, except that a compiler's error is a failed build in any stage.
func ProblemOf(stage string, err error) *api.Problem {
	if failed, ok := errors.AsType[*build.Error](err); ok {
		return &api.Problem{Stage: api.StageBuild, Message: "the build failed", Output: strings.TrimSpace(failed.Output)}
	}
	return api.ProblemOf(stage, err)
}
