package loop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// The names of stages, and of the inputs that there is one of.
const (
	stageGenerate = "generate"
	stageBuild    = "build"
	stageRender   = "render"
	stageCluster  = "cluster"
	stageDeploy   = "deploy"

	inputConfig    = "config"
	inputKo        = "ko"
	inputManifests = "manifests"
)

// maker turns a source folder into releases, doing again only what its inputs call for. Its
// methods are called one at a time.
type maker struct {
	load    func() (*config.Project, error)
	builder *build.Builder
	inputs  *inputs
	board   *board
	// env is for the user's own commands.
	env      []string
	stateDir string
	node     build.Platform
	// life ends with the loop, and not with a round.
	life context.Context
	// awaitCluster returns once the cluster of kubeconfig is ready.
	kubeconfig   string
	awaitCluster func(context.Context) error

	project                *config.Project
	configDigest, koDigest string
	// programs are by main folder.
	programs  map[string]*program
	generated generated
	prepared  bool
	// manifests were rendered from the inputs with the digest rendered.
	manifests    manifests
	rendered     string
	dependencies []dependency
}

// program is what is known of one main package.
type program struct {
	recipe build.Recipe
	// shape is the digest under which its inputs were listed, and listedFor the platform.
	shape     string
	listedFor build.Platform
	files     watch.Set
	code      watch.Snapshot
	assets    string
	// baseID is nil until the engine has been asked.
	baseID *string
	built  map[target]compiled
}

type target struct {
	platform build.Platform
	debug    bool
}

type compiled struct {
	from   string
	binary build.Binary
	flags  []string
}

var hostPlatform = build.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}

func (m *maker) targetFor(mode config.Mode) target {
	if mode == config.ModePod {
		return target{platform: m.node}
	}
	return target{platform: hostPlatform, debug: mode == config.ModeDebug}
}

// configure reads the configuration again if it changed.
func (m *maker) configure() error {
	digest := m.inputs.look(inputConfig).Digest()
	if digest == m.configDigest {
		return nil
	}
	project, err := m.load()
	if err != nil {
		return in(StageConfig, err)
	}
	if project.Dir != m.project.Dir {
		return in(StageConfig, errors.New("`dir` changed, which a running loop cannot follow; stop it and run `devloop up` again"))
	}
	// Preloading takes effect at once.
	was := m.project.Cluster
	if was.Preload = project.Cluster.Preload; !reflect.DeepEqual(project.Cluster, was) {
		m.board.Notice("the cluster's settings changed; they apply after `devloop down` and `devloop up`")
	}
	if !reflect.DeepEqual(project.Prepare, m.project.Prepare) {
		m.prepared = false
	}
	m.inputs.reset(inputConfig)
	m.project, m.configDigest, m.koDigest, m.rendered = project, digest, "", ""
	return nil
}

// survey brings the lists of inputs up to date, and runs the generators that are due. It is not
// for a newer save to cancel, so that no generator leaves half its output.
func (m *maker) survey(ctx context.Context, mode config.Mode) error {
	if err := m.readRecipes(ctx); err != nil {
		return in(stageBuild, err)
	}
	for pass := 0; ; pass++ {
		for main, p := range m.programs {
			platform := m.node
			if main == m.project.Operator.Main {
				platform = m.targetFor(mode).platform
			}
			if err := m.list(ctx, p, platform); err != nil {
				return in(stageBuild, err)
			}
		}
		m.inputs.look(inputManifests)
		if ran, err := m.generate(ctx, pass); err != nil || !ran {
			return err
		}
	}
}

func (m *maker) readRecipes(ctx context.Context) error {
	if m.koDigest != "" && m.koDigest == m.inputs.look(inputKo).Digest() {
		return nil
	}
	digest := m.inputs.track(inputKo, watch.Files(m.builder.ConfigFiles()...)).Digest()
	mains := []string{m.project.Operator.Main}
	for _, image := range m.project.Images {
		mains = append(mains, image.Main)
	}
	programs := map[string]*program{}
	for _, main := range mains {
		recipe, err := m.builder.Recipe(ctx, main, m.project.Build)
		if err != nil {
			// The cause may be in any of these.
			m.inputs.track("code "+main, watch.Union(watch.Globs(m.project.Dir, "go.mod", "go.work"), watch.Trees(main)))
			m.koDigest = ""
			return err
		}
		programs[main] = &program{recipe: recipe, built: map[target]compiled{}}
		if old := m.programs[main]; old != nil && reflect.DeepEqual(old.recipe, recipe) {
			programs[main].built = old.built
		}
		m.inputs.track("kodata "+main, watch.Trees(recipe.Kodata))
	}
	m.programs, m.koDigest = programs, digest
	return nil
}

// list looks at a program's inputs, and asks the go command for them again if their imports or
// module files changed. It asks until the answer fits the files, which may be changing meanwhile.
func (m *maker) list(ctx context.Context, p *program, platform build.Platform) error {
	name := "code " + p.recipe.Main
	if p.baseID == nil {
		p.baseID = new(m.builder.BaseID(ctx, p.recipe))
	}
	p.assets = fmt.Sprint(m.inputs.look("kodata "+p.recipe.Main).Digest(), p.recipe.Base, *p.baseID, p.recipe.Capabilities, p.recipe.Package, p.recipe.Env)
	for p.code = m.inputs.look(name); p.code.Shape() != p.shape || p.listedFor != platform; {
		set, err := watch.GoInputs(ctx, watch.GoQuery{Dir: p.recipe.Dir, Package: p.recipe.Package, Env: m.builder.GoEnv(p.recipe, platform), Flags: p.recipe.Flags})
		if err != nil {
			return err
		}
		p.files, p.shape, p.listedFor = set, p.code.Shape(), platform
		p.code = m.inputs.track(name, set)
	}
	return nil
}

// doubt has the next release look at what nothing watches: the module cache, `go env` and the base image.
func (m *maker) doubt() {
	for _, p := range m.programs {
		p.baseID = nil
		for t, c := range p.built {
			c.from = ""
			p.built[t] = c
		}
	}
}

// release compiles and renders what survey saw. With withImages, the further programs are built too.
func (m *maker) release(ctx context.Context, settings config.Operator, withImages bool) (*deploy.Release, error) {
	r := &deploy.Release{Settings: settings, Preload: m.project.Cluster.Preload, Forward: m.project.Forward}
	var rendering sync.WaitGroup
	var renderErr error
	rendering.Go(func() { renderErr = m.render(ctx) })
	var err error
	r.Operator, err = m.compile(ctx, settings.Main, m.targetFor(settings.Mode), true)
	for _, image := range m.project.Images {
		program := deploy.Program{Recipe: m.programs[image.Main].recipe}
		if err == nil && withImages {
			program, err = m.compile(ctx, image.Main, target{platform: m.node}, true)
		}
		r.Images = append(r.Images, deploy.Image{Image: image, Program: program})
	}
	rendering.Wait()
	if err != nil {
		return nil, in(stageBuild, err)
	}
	r.Dependencies, r.Objects, r.ProfileObjects = m.manifests.dependencies, m.manifests.objects, m.manifests.byProfile
	return r, in(stageRender, renderErr)
}

// errSuperseded ends work on inputs that are no longer those on disk.
var errSuperseded = errors.New("superseded by a newer change")

func (m *maker) compile(ctx context.Context, main string, t target, announce bool) (deploy.Program, error) {
	p := m.programs[main]
	if p == nil {
		return deploy.Program{}, errSuperseded
	}
	if from := p.code.Digest(); p.built[t].from != from || !disk.Exists(p.built[t].binary.Path) {
		request := build.Request{Recipe: p.recipe, Platform: t.platform, Debug: t.debug}
		if main == m.project.Operator.Main {
			request.Sources = p.code.Paths()
		}
		if !m.project.Build.NoShortcuts && t.platform == p.listedFor {
			seen := p.code
			request.Inputs = &build.Inputs{Set: p.files, Seen: seen, Unchanged: func() bool { return m.inputs.scanner.Scan(p.files).Untouched(seen) }}
		}
		if announce {
			defer m.board.Stage(stageBuild)()
			request.Progress = m.board.compiled
		}
		binary, err := m.builder.Compile(ctx, request)
		if err != nil {
			return deploy.Program{}, err
		}
		// The go command may have read a file that was saved an instant ago.
		if len(m.inputs.changed(false)) > 0 {
			return deploy.Program{}, errSuperseded
		}
		if binary.Notice != "" && binary.Notice != p.built[t].binary.Notice {
			m.board.Notice(binary.Notice)
		}
		p.built[t] = compiled{from: from, binary: binary, flags: namedIn(p.code.Paths(), deploy.KnownFlags)}
	}
	return deploy.Program{Recipe: p.recipe, Binary: p.built[t].binary, Assets: p.assets, Flags: p.built[t].flags}, nil
}

// namedIn returns the words that are string literals in the project's own Go files.
func namedIn(paths, words []string) []string {
	var named []string
	for _, path := range paths {
		if !strings.HasSuffix(path, ".go") || strings.Contains(path, "/vendor/") {
			continue
		}
		source, _ := os.ReadFile(path)
		for _, word := range words {
			if bytes.Contains(source, []byte(strconv.Quote(word))) && !slices.Contains(named, word) {
				named = append(named, word)
			}
		}
	}
	return named
}

func (m *maker) close() {
	m.inputs.watcher.Close()
	m.builder.Close()
}

// binaries lists the sums of the latest builds.
func (m *maker) binaries() []string {
	var sums []string
	for _, p := range m.programs {
		for _, c := range slices.Collect(maps.Values(p.built)) {
			sums = append(sums, c.binary.Sum)
		}
	}
	return sums
}
