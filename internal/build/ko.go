package build

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	ko "github.com/google/ko/pkg/build"
	"github.com/google/ko/pkg/commands/options"
	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// koDefaultBase is what ko's configuration reports when it names no base.
const koDefaultBase = "cgr.dev/chainguard/static:latest"

// completeRecipe adds ko's configuration to the job's recipe. It runs in the ko process.
func (j koJob) completeRecipe(ctx context.Context, env []string) (Recipe, error) {
	config := options.BuildOptions{WorkingDirectory: j.Dir}
	if err := config.LoadConfig(); err != nil {
		return Recipe{}, err
	}
	r := j.Recipe
	own, configured := config.BuildConfigs[r.Package]
	if configured {
		r.Dir = disk.Resolve(j.Dir, own.Dir)
	}
	r.Capabilities = own.LinuxCapabilities
	r.Env = own.Env
	if len(r.Env) == 0 {
		r.Env = config.DefaultEnv
	}
	if config.BaseImage != koDefaultBase || j.namesBase(env) {
		r.Base = config.BaseImage
	}
	// ko converts these keys to lower case.
	r.Base = cmp.Or(config.BaseImageOverrides[strings.ToLower(r.Package)], r.Base)

	// ko expands templates only when it runs `go build`, so start a build. answerBuild saves the flags and fails
	// it.
	platform := Platform{OS: "linux", Arch: runtime.GOARCH}
	base, err := emptyImage(platform)
	if err != nil {
		return Recipe{}, err
	}
	_, buildErr := koBuild(ctx, r, env, platform, base,
		ko.WithConfig(config.BuildConfigs), ko.WithDefaultEnv(config.DefaultEnv),
		ko.WithDefaultFlags(config.DefaultFlags), ko.WithDefaultLdflags(config.DefaultLdflags))
	var args []string
	if err := readJSON(j.path(argsFile), &args); err != nil {
		return Recipe{}, cmp.Or(buildErr, err)
	}
	r.Flags, r.Ldflags = splitLdflags(args)
	return r, nil
}

// namesBase reports whether the user set a default base image, which may be the same as ko's own default.
func (j koJob) namesBase(env []string) bool {
	return child.Getenv(env, "KO_DEFAULTBASEIMAGE") != "" || slices.ContainsFunc(j.ConfigFiles, func(file string) bool {
		var config struct{ DefaultBaseImage string }
		text, err := os.ReadFile(file)
		return err == nil && yaml.Unmarshal(text, &config) == nil && config.DefaultBaseImage != ""
	})
}

// commandPath returns the file that a container's command starts. ko puts the entrypoint's folder on the PATH.
func commandPath(command, entrypoint string) string {
	if strings.Contains(command, "/") {
		return path.Join("/", command)
	}
	return path.Join(path.Dir(entrypoint), cmp.Or(command, path.Base(entrypoint)))
}

// writeImage writes the job's archive and returns the image's reference. It runs in the ko process.
func (j koJob) writeImage(ctx context.Context, env []string) (string, error) {
	base, err := j.base(ctx)
	if err != nil {
		return "", err
	}
	// The supervisor goes below ko's layers, so that a node unpacks it once and not for every build.
	if j.Image.Supervisor != "" {
		program, err := os.ReadFile(j.Image.Supervisor)
		if err != nil {
			return "", fmt.Errorf("read the supervisor: %w", err)
		}
		base, err = withLayer(base, []layerFile{{path: SupervisorPath, mode: 0o555, data: program}}, j.Image.Uncompressed)
		if err != nil {
			return "", err
		}
	}
	if link := commandPath(j.Image.Command, j.Recipe.Entrypoint()); link != j.Recipe.Entrypoint() {
		base, err = withLayer(base, []layerFile{{path: link, target: j.Recipe.Entrypoint()}}, j.Image.Uncompressed)
		if err != nil {
			return "", err
		}
	}
	r := j.Recipe
	r.Dir = j.Scratch
	result, err := koBuild(ctx, r, env, j.Image.Binary.Platform, base,
		ko.WithConfig(map[string]ko.Config{r.Package: {LinuxCapabilities: r.Capabilities}}))
	if err != nil {
		return "", err
	}
	image, ok := result.(v1.Image)
	if !ok {
		return "", fmt.Errorf("ko returned a %T, not an image", result)
	}
	if j.Image.Uncompressed {
		image, err = withBinary(image, base, j.Image.Binary.Path)
		if err != nil {
			return "", err
		}
	}
	digest, err := image.Digest()
	if err != nil {
		return "", err
	}
	ref := j.Image.Repository + ":" + digest.Hex[:12]
	tags := map[name.Tag]v1.Image{}
	for _, text := range append([]string{ref}, j.Image.Aliases...) {
		tag, err := name.NewTag(text)
		if err != nil {
			return "", fmt.Errorf("image name %q: %w", text, err)
		}
		tags[tag] = image
	}
	return ref, tarball.MultiWriteToFile(j.path(archiveFile), tags)
}

// base returns the recipe's base image, or the built-in one if the recipe names none.
func (j koJob) base(ctx context.Context) (v1.Image, error) {
	platform := j.Image.Binary.Platform
	if j.Recipe.Base == "" {
		return builtinBase(ctx, platform, j.Go)
	}
	source := imageSource{engine: j.Engine, cacheDir: j.CacheDir, tempDir: j.Scratch, platform: platform}
	image, err := source.get(ctx, j.Recipe.Base)
	if err != nil {
		return nil, fmt.Errorf("get the base image %s for %s: %w\nPull or build it with your container engine, "+
			"or take it out of .devloop.yaml, .ko.yaml and KO_DEFAULTBASEIMAGE to use devloop's built-in base", j.Recipe.Base, platform, err)
	}
	return image, nil
}

func koBuild(ctx context.Context, r Recipe, env []string, p Platform, base v1.Image, opts ...ko.Option) (ko.Result, error) {
	baseRef, err := name.ParseReference(cmp.Or(r.Base, builtinBaseName))
	if err != nil {
		return nil, err
	}
	opts = append(opts, ko.WithPlatforms(p.String()), ko.WithDisabledSBOM(),
		ko.WithBaseImages(func(context.Context, string) (name.Reference, ko.Result, error) { return baseRef, base, nil }))
	for key, option := range map[string]func(v1.Time) ko.Option{
		"SOURCE_DATE_EPOCH":  ko.WithCreationTime,
		"KO_DATA_DATE_EPOCH": ko.WithKoDataCreationTime,
	} {
		if value := child.Getenv(env, key); value != "" {
			seconds, err := strconv.ParseInt(value, 10, 64)
			if err != nil {
				return nil, fmt.Errorf("%s is %q: set it to a number of seconds since 1970", key, value)
			}
			opts = append(opts, option(v1.Time{Time: time.Unix(seconds, 0)}))
		}
	}
	builder, err := ko.NewGo(ctx, r.Dir, opts...)
	if err != nil {
		return nil, err
	}
	return builder.Build(ctx, ko.StrictScheme+r.Package)
}
