package release

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// VersionsDir holds a project's checkouts of other commits. It is outside the project, so that the
// go command does not use the project's go.work for them.
func VersionsDir(cacheDir string, root config.Root) string {
	return filepath.Join(cacheDir, "versions", root.ID)
}

// Version returns the release of an entry of `versions`, or else of a git ref. working is the release
// of the code on disk, which supplies the mode, the profiles and what surrounds the operator in the cluster.
func (b *Builder) Version(ctx context.Context, name string, working *Release) (r *Release, err error) {
	if published, ok := b.ws.project.Versions[name]; ok {
		r, err = b.fromImage(ctx, published, working)
	} else {
		r, err = b.fromCommit(ctx, name, working)
	}
	if err != nil {
		return nil, err
	}
	r.Version, r.Profiles = name, working.Profiles
	r.Preload, r.Dependencies, r.Forward, r.AllowForeignObjects = working.Preload, working.Dependencies, working.Forward, working.AllowForeignObjects
	return r, nil
}

// versionSettings returns an operator's settings in another version, with the mode, reload and tap that it has in the
// working version. An operator that the working version lacks gets those of the first.
func versionSettings(own config.Operator, r *Release) config.Operator {
	working := r.Operators[max(0, slices.Index(r.Names(), own.Name))].Settings
	own.Mode, own.Reload, own.NoTap = working.Mode, working.Reload, working.NoTap
	// No other version is debugged: breakpoints would be on the wrong lines, since the editor shows the working version.
	own.DebugInPod = false
	if working.DebugInPod {
		own.Mode = config.ModePod
	} else if own.Mode == config.ModeDebug {
		own.Mode = config.ModeHost
	}
	return own
}

func (b *Builder) fromCommit(ctx context.Context, ref string, working *Release) (*Release, error) {
	o := b.ws.Options
	repository := git.Repository{Dir: o.Root.Path, Env: o.Env}
	commit, err := repository.Resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	o.Root.Path, err = repository.Checkout(ctx, commit, VersionsDir(o.CacheDir, o.Root))
	if err != nil {
		return nil, err
	}
	project, misfit, err := config.LoadVersion(o.Root, b.ws.Root)
	if err != nil {
		return nil, err
	}
	if misfit != nil {
		o.Report.NoticeOnce(fmt.Sprintf("%s has no %s, and runs as detected, since yours does not fit it: %v", ref, config.FileName, misfit))
	}
	// The checkout's own state folder keeps its binaries, so the next switch to it is quick.
	if err := disk.MakeIgnored(o.Root.StateDir()); err != nil {
		return nil, err
	}
	project.Profiles = working.Profiles
	other := NewBuilder(b.ws.life, o, project)
	defer other.Close()
	decide := func(own config.Operator) config.Operator { return versionSettings(own, working) }
	if err := other.Scan(ctx, decide); err != nil {
		return nil, err
	}
	return other.Build(ctx, decide)
}

// fromImage takes each operator's binary out of its published image, and uses that image as its base. It renders
// with working's present profile, which cannot change while a scenario runs this version.
func (b *Builder) fromImage(ctx context.Context, published config.Published, working *Release) (*Release, error) {
	defer b.ws.Report.Stage(api.StageVersion)()
	rendered, err := manifest.Render(ctx, published.Manifests, b.ws.renderOptions(working.Profile.Values))
	if err != nil {
		return nil, err
	}
	found, err := findPublished(rendered.Objects, published.Image, working)
	if err != nil {
		return nil, err
	}
	r := &Release{Dir: working.Dir, Objects: rendered.Objects, Charts: rendered.Charts}
	for _, o := range found {
		if err := b.extract(ctx, &o); err != nil {
			return nil, config.ErrorAbout(o.Settings.Name, err)
		}
		r.Operators = append(r.Operators, o.Operator)
	}
	for _, name := range working.Names() {
		if !slices.Contains(r.Names(), name) {
			b.ws.Report.NoticeOnce(fmt.Sprintf("the manifests of %s have no container for the operator %s, so that version runs without it", published.Image, name))
		}
	}
	return r, nil
}

// publishedOperator is an operator of a published version. Its Recipe has its image as the base, and command is that of its container.
type publishedOperator struct {
	Operator
	command []string
}

// findPublished returns those of working's operators that a published version's objects have. image is that of the first
// operator, and of any other whose container shares it. The rest have the images that the objects give them.
func findPublished(objects []manifest.Object, image string, working *Release) (found []publishedOperator, _ error) {
	var firstImage string
	for _, o := range working.Operators {
		workload, rest, err := findAgain(objects, image, o.Settings)
		if errors.Is(err, errNotPublished) {
			continue
		} else if err != nil {
			return nil, err
		}
		c := workload.Container()
		objects, firstImage = rest, cmp.Or(firstImage, c.Image)
		own := config.Operator{Name: o.Settings.Name, Main: o.Settings.Main, Host: o.Settings.Host, Deployment: workload.Deployment.Name, Image: c.Image}
		program := Program{Recipe: o.Recipe, Flags: o.Flags}
		program.Recipe.Base = c.Image
		if c.Image == firstImage {
			program.Recipe.Base = image
		}
		found = append(found, publishedOperator{Operator{Settings: versionSettings(own, working), Program: program}, c.Command})
	}
	return found, nil
}

var errNotPublished = errors.New("the version lacks this operator")

// findAgain returns the workload of an operator of the working version among the objects of a published one, and the other
// objects. It makes several guesses, since those may name the image and the Deployment differently.
func findAgain(objects []manifest.Object, image string, working config.Operator) (manifest.Operator, []manifest.Object, error) {
	guesses := []config.Operator{{Deployment: working.Deployment, Image: working.Image}, {Deployment: working.Deployment}, {}}
	if working.IsFirst() {
		guesses = slices.Insert(guesses, 0, config.Operator{Image: manifest.Repository(image)})
	}
	failure := errNotPublished
	for _, guess := range guesses {
		guess.Name, guess.Main = working.Name, working.Main
		if !guess.IsFirst() && !manifest.HasWorkloadFor(objects, guess) {
			continue
		}
		found, rest, err := manifest.FindOperators(objects, []config.Operator{guess})
		if err == nil {
			return found[0], rest, nil
		}
		failure = err
	}
	return manifest.Operator{}, nil, failure
}

// extract completes a published operator with the binary from its image.
func (b *Builder) extract(ctx context.Context, o *publishedOperator) (err error) {
	if o.Settings.Mode != config.ModePod && b.compiler.node != HostPlatform {
		return errors.New("its image holds a Linux program, which this machine cannot run; use pod mode")
	}
	o.Binary, err = b.compiler.builder.Extract(ctx, o.Recipe.Base, o.command, b.compiler.node)
	if err != nil {
		return err
	}
	o.Assets = fmt.Sprint(o.Recipe.Base, o.Binary.Sum)
	// There is no source to search for flags. Assume those of the working version whose names are in the binary.
	binary, err := os.ReadFile(o.Binary.Path)
	o.Flags = slices.DeleteFunc(slices.Clone(o.Flags), func(flag string) bool { return !bytes.Contains(binary, []byte(flag)) })
	return err
}
