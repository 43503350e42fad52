package build

import (
	"cmp"
	"context"
	"fmt"
	"os"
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
)

// koDefaultBase is what ko's configuration reports when it names no base.
const koDefaultBase = "cgr.dev/chainguard/static:latest"

// completeRecipe adds ko's configuration to the job's recipe. It runs in the child.
func (j koJob) completeRecipe(ctx context.Context, env []string) (Recipe, error) {
	config := options.BuildOptions{WorkingDirectory: j.Dir}
	if err := config.LoadConfig(); err != nil {
		return Recipe{}, err
	}
	r := j.Recipe
	own, configured := config.BuildConfigs[r.Package]
	if configured {
		r.Dir = resolve(j.Dir, own.Dir)
	}
	r.Capabilities = own.LinuxCapabilities
	if r.Env = own.Env; len(r.Env) == 0 {
		r.Env = config.DefaultEnv
	}
	if config.BaseImage != koDefaultBase || j.namesBase(env) {
		r.Base = config.BaseImage
	}
	// ko lowers the case of these keys.
	r.Base = cmp.Or(config.BaseImageOverrides[strings.ToLower(r.Package)], r.Base)

	// ko expands templates only on its way to `go build`, so let it get that far.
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

// namesBase tells a user who asks for ko's default base from one who asks for none.
func (j koJob) namesBase(env []string) bool {
	return child.Getenv(env, "KO_DEFAULTBASEIMAGE") != "" || slices.ContainsFunc(j.ConfigFiles, func(file string) bool {
		var config struct{ DefaultBaseImage string }
		text, err := os.ReadFile(file)
		return err == nil && yaml.Unmarshal(text, &config) == nil && config.DefaultBaseImage != ""
	})
}

// writeImage writes the job's archive and returns the image's reference. It runs in the child.
func (j koJob) writeImage(ctx context.Context, env []string) (string, error) {
	base, err := j.base(ctx)
	if err != nil {
		return "", err
	}
	// The supervisor goes beneath ko's layers, so that nodes unpack it once rather than per build.
	if j.Image.Supervisor != "" {
		program, err := os.ReadFile(j.Image.Supervisor)
		if err != nil {
			return "", fmt.Errorf("read the supervisor: %w", err)
		}
		if base, err = withLayer(base, []layerFile{{path: SupervisorPath, mode: 0o555, data: program}}, j.Image.Uncompressed); err != nil {
			return "", err
		}
	}
	r := j.Recipe
	r.Dir = j.Workspace
	result, err := koBuild(ctx, r, env, j.Image.Binary.Platform, base,
		ko.WithConfig(map[string]ko.Config{r.Package: {LinuxCapabilities: r.Capabilities}}))
	if err != nil {
		return "", err
	}
	image, ok := result.(v1.Image)
	if !ok {
		return "", fmt.Errorf("ko made a %T rather than an image", result)
	}
	if j.Image.Uncompressed {
		if image, err = withBinary(image, base, j.Image.Binary.Path); err != nil {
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
