package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
)

// Recipe says how ko would compile and package one main package.
type Recipe struct {
	// Main is the package's folder.
	Main string
	// Dir is the folder in which the go command runs.
	Dir string
	// Package is the import path.
	Package string
	// Kodata is the folder of static files, which may not exist.
	Kodata string
	// Flags are the flags of `go build`, except -ldflags.
	Flags []string
	// Ldflags are for the linker, quoted as the go command expects.
	Ldflags []string
	// GoFlags are the flags in GOFLAGS, without -ldflags if ko's configuration sets its own.
	GoFlags []string
	// Modules are the modules that the build can import from.
	Modules goenv.Modules
	// ModuleCache is GOMODCACHE.
	ModuleCache string
	// Env holds only the variables from ko's and devloop's configuration; Builder.GoEnv adds the rest.
	Env []string
	// Base names the base image. Empty means the built-in one.
	Base string
	// Capabilities are the Linux capabilities of the binary in the image.
	Capabilities []string
}

// Entrypoint returns where ko puts the binary in the image.
func (r Recipe) Entrypoint() string { return "/ko-app/" + r.name() }

func (r Recipe) name() string { return path.Base(r.Package) }

// ConfigFiles returns the files that configure ko, whether they exist or not.
func (b *Builder) ConfigFiles() []string {
	if override := child.Getenv(b.opts.Env, "KO_CONFIG_PATH"); override != "" {
		override = disk.Resolve(b.opts.Dir, override)
		if info, err := os.Stat(override); err == nil && info.IsDir() {
			override = filepath.Join(override, ".ko.yaml")
		}
		return []string{override}
	}
	var files []string
	for _, ext := range []string{"yaml", "yml", "json", "toml"} {
		files = append(files, filepath.Join(b.opts.Dir, ".ko."+ext))
	}
	return files
}

// Recipe returns the recipe for the main package in mainDir, which is absolute or relative to Options.Dir. The
// settings in added apply on top of ko's configuration. The recipe is valid until the ConfigFiles, the module files
// or the go command's settings change.
func (b *Builder) Recipe(ctx context.Context, mainDir string, added config.Build) (Recipe, error) {
	addedEnv := child.Environ(added.Env)
	r, err := plainRecipe(disk.Resolve(b.opts.Dir, mainDir))
	if err != nil {
		return Recipe{}, err
	}
	host := Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}
	settings, err := goenv.Read(ctx, r.Dir, b.GoEnv(Recipe{Dir: r.Dir, Env: addedEnv}, host))
	if err != nil {
		return Recipe{}, err
	}
	modules := settings.Modules(r.Dir, nil)
	if len(modules.Local) == 0 || modules.Local[0].Path == "" {
		return Recipe{}, fmt.Errorf("%s has no module line: add one", filepath.Join(r.Dir, "go.mod"))
	}
	r.Package = path.Join(modules.Local[0].Path, strings.TrimPrefix(r.Main, r.Dir))

	if b.koConfigured() {
		r, err = b.koRecipe(ctx, r)
		if err != nil {
			return Recipe{}, err
		}
		// ko's configuration can set GOFLAGS and GOWORK too.
		settings, err = goenv.Read(ctx, r.Dir, b.GoEnv(Recipe{Dir: r.Dir, Env: slices.Concat(r.Env, addedEnv)}, host))
		if err != nil {
			return Recipe{}, err
		}
		modules = settings.Modules(r.Dir, r.Flags)
	}
	r.Env, r.GoFlags, r.Modules = slices.Concat(r.Env, addedEnv), settings.Flags(), modules
	r.ModuleCache = settings["GOMODCACHE"]
	if len(r.Ldflags) > 0 {
		r.GoFlags = without(r.GoFlags, "ldflags")
	}
	r.Flags = WithTags(r.GoFlags, r.Flags, added.Tags)
	for _, flags := range added.Ldflags {
		r.Ldflags = slices.Concat(r.Ldflags, goenv.Fields(flags))
	}
	r.Base = cmp.Or(added.Base, r.Base)
	return r, nil
}

// koRecipe adds ko's configuration to a plain recipe. It caches the result until that configuration changes, so
// that a template that inserts the date does not make every build differ.
func (b *Builder) koRecipe(ctx context.Context, plain Recipe) (Recipe, error) {
	parts := []string{plain.Main, plain.Dir, plain.Package}
	for _, file := range b.ConfigFiles() {
		sum, _ := fileSum(file) // A missing file counts as an empty sum.
		parts = append(parts, sum)
	}
	key := nameFor(parts...)
	b.mu.Lock()
	known, ok := b.koRecipes[key]
	b.mu.Unlock()
	if ok {
		return known, nil
	}
	w, err := b.store.newScratchDir()
	if err != nil {
		return Recipe{}, err
	}
	defer w.remove()
	result, err := b.runKo(ctx, w, koJob{Recipe: plain, ConfigFiles: b.ConfigFiles()})
	if err != nil {
		return Recipe{}, fmt.Errorf("read ko's configuration (%s): %w", b.ConfigFiles()[0], err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.koRecipes, func(_ string, r Recipe) bool { return r.Main == plain.Main })
	b.koRecipes[key] = result.Recipe
	return result.Recipe, nil
}

func (b *Builder) koConfigured() bool {
	return slices.ContainsFunc(b.ConfigFiles(), disk.Exists) || slices.ContainsFunc(b.opts.Env, func(entry string) bool {
		key, value, _ := strings.Cut(entry, "=")
		return value != "" && (key == "KO_CONFIG_PATH" || key == "KO_BASEIMAGEOVERRIDES" || strings.HasPrefix(key, "KO_DEFAULT"))
	})
}

// plainRecipe returns a recipe that has only its folders set. main is a folder, or a file in it.
func plainRecipe(main string) (Recipe, error) {
	if info, err := os.Stat(main); err == nil && info.Mode().IsRegular() {
		main = filepath.Dir(main)
	} else if err != nil {
		return Recipe{}, fmt.Errorf("no main package to build: %w; check operator.main in .devloop.yaml", err)
	}
	goMod := disk.FindUp(main, "go.mod")
	if goMod == "" {
		return Recipe{}, fmt.Errorf("%s is not in a Go module: run `go mod init`, or set `dir` in .devloop.yaml", main)
	}
	return Recipe{Main: main, Dir: filepath.Dir(goMod), Kodata: filepath.Join(main, "kodata")}, nil
}
