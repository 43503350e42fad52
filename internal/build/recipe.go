package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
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
	// Flags are for `go build`, and hold no -ldflags.
	Flags []string
	// Ldflags are for the linker, quoted as the go command expects.
	Ldflags []string
	// Env holds only what ko's configuration and devloop's set; see Builder.GoEnv.
	Env []string
	// Base names the base image. Empty means the built-in one.
	Base string
	// Capabilities are the Linux capabilities of the binary in the image.
	Capabilities []string
}

// Entrypoint returns where ko puts the binary in the image.
func (r Recipe) Entrypoint() string { return "/ko-app/" + r.name() }

func (r Recipe) name() string { return path.Base(r.Package) }

// ConfigFiles returns the files that Recipe depends on, whether they exist or not.
func (b *Builder) ConfigFiles() []string {
	if override := child.Getenv(b.opts.Env, "KO_CONFIG_PATH"); override != "" {
		override = resolve(b.opts.Dir, override)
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

// Recipe returns the recipe for the main package in mainDir, which is absolute or relative to
// Options.Dir. It starts a process only where ko is configured. Templates in that configuration
// are expanded now, so a recipe keeps its dates and commits for as long as it is used.
// What added holds comes on top of it.
func (b *Builder) Recipe(ctx context.Context, mainDir string, added config.Build) (Recipe, error) {
	r, err := b.koRecipe(ctx, mainDir)
	if err != nil {
		return Recipe{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(added.Env)) {
		r.Env = append(r.Env, name+"="+added.Env[name])
	}
	// A second -tags or -ldflags would hide the first, so each repeats what is there.
	inherited := goFlags(mergeEnv(b.opts.Env, r.Env))
	if len(added.Tags) > 0 {
		tags := append(tagsIn(slices.Concat(inherited, r.Flags)), added.Tags...)
		r.Flags = append(r.Flags, "-tags="+strings.Join(tags, ","))
	}
	if len(added.Ldflags) > 0 && len(r.Ldflags) == 0 {
		_, r.Ldflags = splitLdflags(inherited)
	}
	for _, flags := range added.Ldflags {
		r.Ldflags = append(r.Ldflags, quotedField.FindAllString(flags, -1)...)
	}
	r.Base = cmp.Or(added.Base, r.Base)
	return r, nil
}

func (b *Builder) koRecipe(ctx context.Context, mainDir string) (Recipe, error) {
	r, err := plainRecipe(resolve(b.opts.Dir, mainDir))
	if err != nil || !b.koConfigured() {
		return r, err
	}
	w, err := b.store.newWorkspace()
	if err != nil {
		return Recipe{}, err
	}
	defer w.remove()
	result, err := b.runKo(ctx, w, koJob{Recipe: r, ConfigFiles: b.ConfigFiles()})
	if err != nil {
		return Recipe{}, fmt.Errorf("read ko's configuration (%s): %w", b.ConfigFiles()[0], err)
	}
	return result.Recipe, nil
}

func (b *Builder) koConfigured() bool {
	return slices.ContainsFunc(b.ConfigFiles(), disk.Exists) || slices.ContainsFunc(b.opts.Env, func(entry string) bool {
		key, value, _ := strings.Cut(entry, "=")
		return value != "" && (key == "KO_CONFIG_PATH" || key == "KO_BASEIMAGEOVERRIDES" || strings.HasPrefix(key, "KO_DEFAULT"))
	})
}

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
	text, err := os.ReadFile(goMod)
	if err != nil {
		return Recipe{}, err
	}
	module := modfile.ModulePath(text)
	if module == "" {
		return Recipe{}, fmt.Errorf("%s has no module line: add one", goMod)
	}
	root := filepath.Dir(goMod)
	return Recipe{
		Main:    main,
		Dir:     root,
		Package: path.Join(module, strings.TrimPrefix(main, root)),
		Kodata:  filepath.Join(main, "kodata"),
	}, nil
}
