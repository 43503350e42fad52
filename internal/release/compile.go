package release

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// compiler knows the inputs of each of the project's programs, and compiles one when they have changed.
type compiler struct {
	ws      *workspace
	builder *build.Builder
	node    build.Platform
	// programs are by the folder of their main package.
	programs map[string]*program
}

// program is what is known of one main package.
type program struct {
	recipe build.Recipe
	// isOperator is set if an operator runs it. Only such a program gets its failpoints.
	isOperator bool
	// tapped is set if such an operator has its tap on. The program then gets reporter, which is empty if it cannot have one.
	tapped   bool
	reporter string
	// err is why its last scan failed, or nil.
	err error
	// files are its inputs. The go command listed them for the platform listedFor, when their imports
	// and build settings had the digest shape.
	files     watch.Set
	shape     string
	listedFor build.Platform
	// code is the content of files at the last scan.
	code   watch.Snapshot
	assets string
	// baseID identifies the base image. It is nil until the container engine has been asked.
	baseID *string
	built  map[target]compiled
}

type target struct {
	platform build.Platform
	variant  config.Variant
	// inPod is set only for a variant that is linked differently there.
	inPod bool
}

// use says what a build is for.
type use struct {
	// shown has the build reported as a stage.
	shown    bool
	mayPatch bool
}

type compiled struct {
	// from is the digest of the code that binary was built from.
	from   string
	binary build.Binary
	flags  []string
}

func newCompiler(ws *workspace) *compiler {
	options := build.Options{Dir: ws.project.Dir, StateDir: ws.Root.StateDir(), CacheDir: ws.CacheDir, Env: ws.Env, Self: ws.Self, Engine: ws.Cluster.Engine}
	return &compiler{ws: ws, builder: build.New(options), node: build.Platform{OS: "linux", Arch: ws.Cluster.Arch}}
}

func (c *compiler) targetFor(o config.Operator) target {
	t := target{platform: HostPlatform, variant: o.Variant}
	t.variant.Debug = o.Mode == config.ModeDebug
	if o.InPod() {
		t.platform, t.inPod = c.node, o.Variant.Race
	}
	return t
}

// reconfigure has each program's inputs listed again, and its base image looked up again.
func (c *compiler) reconfigure() {
	for _, p := range c.programs {
		p.shape, p.baseID = "", nil
	}
}

// invalidate is reconfigure, and also has each program built again.
func (c *compiler) invalidate() {
	for _, p := range c.programs {
		p.shape = ""
		p.forgetBuilds()
	}
}

func (p *program) forgetBuilds() {
	p.baseID = nil
	for t, result := range p.built {
		result.from = ""
		p.built[t] = result
	}
}

// scan reads the inputs of each operator, as built for its mode, and of every program under `images`.
func (c *compiler) scan(ctx context.Context, operators []config.Operator) error {
	platforms := map[string]build.Platform{}
	for _, image := range c.ws.project.Images {
		platforms[image.Main] = c.node
	}
	for _, o := range slices.Backward(operators) {
		platforms[o.Main] = c.targetFor(o).platform
	}
	known := c.programs
	c.programs = map[string]*program{}
	for main := range platforms {
		c.programs[main] = cmp.Or(known[main], &program{built: map[target]compiled{}})
	}
	for main, p := range c.programs {
		runs := func(o config.Operator) bool { return o.Main == main }
		tapped := slices.ContainsFunc(operators, func(o config.Operator) bool { return runs(o) && !o.NoTap })
		if isOperator := slices.ContainsFunc(operators, runs); isOperator != p.isOperator || tapped != p.tapped {
			p.isOperator, p.tapped = isOperator, tapped
			p.forgetBuilds()
		}
		p.err = c.scanProgram(ctx, main, p, platforms[main])
		// A detected operator may be leaving the manifests together with its code, which only the next render shows.
		if detected := p.isOperator && !slices.ContainsFunc(c.ws.project.AllOperators(), runs); p.err != nil && !detected {
			return p.err
		}
	}
	return nil
}

// scanProgram lists a program's inputs again if their imports or build settings changed. It repeats
// that until the list fits the files, which may be changing meanwhile.
func (c *compiler) scanProgram(ctx context.Context, main string, p *program, platform build.Platform) error {
	name := "code " + main
	var err error
	p.code = c.ws.inputs.look(name)
	for p.code.Shape() != p.shape || p.listedFor != platform {
		p.shape, p.listedFor = p.code.Shape(), platform
		err = c.list(ctx, main, p)
		p.code = c.ws.inputs.track(name, p.files)
	}
	if err != nil {
		p.shape, p.listedFor = "", build.Platform{}
		return err
	}
	if p.baseID == nil {
		p.baseID = new(c.builder.BaseID(ctx, p.recipe))
	}
	kodata := c.ws.inputs.track("kodata "+main, watch.Trees(p.recipe.Kodata))
	p.assets = fmt.Sprint(kodata.Digest(), p.recipe.Base, *p.baseID, p.recipe.Capabilities, p.recipe.Package, p.recipe.Env)
	return nil
}

// list sets a program's recipe and files. If it fails, the files are those in which the user may mend the cause.
func (c *compiler) list(ctx context.Context, main string, p *program) error {
	koFiles := watch.Settings(c.builder.ConfigFiles()...)
	recipe, err := c.builder.Recipe(ctx, main, c.ws.project.Build)
	var files watch.Set
	if err == nil {
		query := watch.GoQuery{Dir: recipe.Dir, Package: recipe.Package, Env: c.builder.GoEnv(recipe, p.listedFor), Flags: recipe.Flags}
		files, err = watch.GoInputs(ctx, query)
	}
	if err != nil {
		p.files = watch.Union(p.files, koFiles, watch.Settings(goenv.Settings{}.Modules(main, nil).Files...), watch.Trees(main))
		return err
	}
	if !reflect.DeepEqual(recipe, p.recipe) {
		p.forgetBuilds()
	}
	p.recipe, p.files, p.reporter = recipe, watch.Union(files, koFiles), recipe.Reporter(files)
	return nil
}

// code returns the part of a generator's query that describes the project's Go code.
func (c *compiler) code() watch.GeneratorQuery {
	query := watch.GeneratorQuery{Modules: c.programs[c.ws.project.Operator.Main].recipe.Modules}
	for _, p := range c.programs {
		query.Code = append(query.Code, p.code)
	}
	return query
}

// compileOperators builds each operator for its mode.
func (c *compiler) compileOperators(ctx context.Context, all []config.Operator) (operators []Operator, _ error) {
	for _, settings := range all {
		notPatched := c.whyNotPatch(settings)
		program, err := c.compile(ctx, settings.Main, c.targetFor(settings), use{shown: true, mayPatch: notPatched == ""})
		if err != nil {
			return nil, err
		}
		program.Binary.NotPatched = cmp.Or(notPatched, program.Binary.NotPatched)
		operators = append(operators, Operator{Settings: settings, Program: program})
	}
	return operators, nil
}

// compileImages builds the programs under `images`. Where no image can reach a node, they get only a Recipe.
func (c *compiler) compileImages(ctx context.Context) (images []Image, err error) {
	for _, image := range c.ws.project.Images {
		program := Program{Recipe: c.programs[image.Main].recipe}
		if c.ws.Cluster.TakesImages() {
			program, err = c.compile(ctx, image.Main, target{platform: c.node}, use{shown: true})
		}
		if err != nil {
			return nil, err
		}
		images = append(images, Image{Image: image, Program: program})
	}
	return images, nil
}

func (c *compiler) compile(ctx context.Context, main string, t target, u use) (Program, error) {
	p := c.programs[main]
	if p == nil {
		return Program{}, ErrSuperseded
	} else if p.err != nil {
		return Program{}, p.err
	}
	last, from := p.built[t], p.code.Digest()
	// The inputs of one platform leave out the packages that only another imports, or only the race detector's build.
	if last.from != from || t.platform != p.listedFor || t.variant.Race || !disk.Exists(last.binary.Path) {
		request := p.request(t)
		request.MayPatch = u.mayPatch
		if u.shown {
			defer c.ws.Report.Stage(api.StageBuild)()
			request.Progress, request.Warn = c.reportProgress, c.ws.Report.Notice
		}
		binary, err := c.compileScanned(ctx, p, request)
		if err != nil {
			return Program{}, err
		}
		if binary.Notice != "" && binary.Notice != last.binary.Notice {
			c.ws.Report.Notice(binary.Notice)
		}
		last = compiled{from: from, binary: binary, flags: knownFlagsIn(p.code)}
		p.built[t] = last
	}
	binary, err := last.binary, error(nil)
	if !u.mayPatch {
		binary, err = c.stock(ctx, binary)
	}
	files := map[string]string{}
	if t.variant.Debug {
		for _, path := range p.code.Paths() {
			files[path] = p.code.Sum(path)
		}
	}
	return Program{Recipe: p.recipe, Binary: binary, Source: from, Files: files, Assets: p.assets, Flags: last.flags}, err
}

func (p *program) request(t target) build.Request {
	request := build.Request{Recipe: p.recipe, Platform: t.platform, Variant: t.variant, InPod: t.inPod}
	if p.isOperator {
		request.Sources = p.code.Containing(failpoint.MarkerPrefix)
	}
	if p.tapped {
		request.Reporter = p.reporter
	}
	return request
}

// inputsOf returns a program's files, of which seen is a snapshot. It returns nil if the go command must run.
func (c *compiler) inputsOf(p *program, platform build.Platform, seen watch.Snapshot) *build.Inputs {
	if c.ws.project.Build.NoShortcuts || platform != p.listedFor {
		return nil
	}
	files := p.files
	return &build.Inputs{Set: files, Seen: seen, Unchanged: func() bool { return c.ws.inputs.scanner.Scan(files).Untouched(seen) }}
}

// stock returns the stock binary of a patched one, and makes it the result of that build.
func (c *compiler) stock(ctx context.Context, binary build.Binary) (build.Binary, error) {
	stock, err := c.builder.Stock(ctx, binary)
	for _, p := range c.programs {
		for t, result := range p.built {
			// After a failure the result has no file, so the next release builds it again.
			if result.binary.Sum == binary.Sum && (err == nil || ctx.Err() == nil) {
				result.binary = stock
				p.built[t] = result
			}
		}
	}
	return stock, err
}

// prepare is build.Builder.Prepare for the code that the last scan saw.
func (c *compiler) prepare(ctx context.Context, main string, t target, mayPatch bool) (notPatched string) {
	p := c.programs[main]
	if p == nil || p.err != nil {
		return ""
	}
	request, seen := p.request(t), c.ws.inputs.scanner.Scan(p.files)
	request.MayPatch, request.Inputs = mayPatch, c.inputsOf(p, t.platform, seen)
	if request.Inputs == nil || len(seen.Changed(p.code)) > 0 {
		return ""
	}
	return c.builder.Prepare(ctx, request)
}

func (c *compiler) reportProgress(done, total int) {
	detail := fmt.Sprintf("%d packages compiled", done)
	if total > 0 {
		detail = fmt.Sprintf("%d of %d packages compiled", done, total)
	}
	c.ws.Report.Progress(api.StageBuild, detail, done, total)
}

// compileScanned returns a binary of exactly the files that the last scan saw. The go command may read
// a save that is undone before the build ends, so a build during which any input was written is repeated.
func (c *compiler) compileScanned(ctx context.Context, p *program, request build.Request) (build.Binary, error) {
	scanner := c.ws.inputs.scanner
	for range maxPasses {
		seen := scanner.Scan(p.files)
		if len(seen.Changed(p.code)) > 0 {
			return build.Binary{}, ErrSuperseded
		}
		unchanged := func() bool { return scanner.Scan(p.files).Untouched(seen) }
		request.Inputs = c.inputsOf(p, request.Platform, seen)
		binary, err := c.builder.Compile(ctx, request)
		switch {
		case ctx.Err() != nil:
			return build.Binary{}, ctx.Err()
		case len(c.ws.inputs.changed(false)) > 0:
			return build.Binary{}, ErrSuperseded
		case unchanged():
			return binary, err
		}
	}
	return build.Binary{}, fmt.Errorf("the source files were written during each of %d builds; "+
		"stop what keeps saving them, and run `devloop reload`", maxPasses)
}

// searchedWords are what the scanner looks for as it reads Go files, so that a build need not read them all again.
func searchedWords() []string {
	words := []string{failpoint.MarkerPrefix}
	for _, flag := range KnownFlags {
		words = append(words, strconv.Quote(flag))
	}
	return words
}

// knownFlagsIn returns those of KnownFlags that are string literals in the project's own Go files.
func knownFlagsIn(code watch.Snapshot) []string {
	return slices.DeleteFunc(slices.Clone(KnownFlags), func(flag string) bool {
		return !slices.ContainsFunc(code.Containing(strconv.Quote(flag)), func(path string) bool { return !strings.Contains(path, "/vendor/") })
	})
}
