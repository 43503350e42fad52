package deploy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/deploy/nodeimage"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// builds decides which build each container runs that is not an operator's own.
type builds struct {
	containers []manifest.Container
	// byOperator has the view of each operator, in their order.
	byOperator []programs
	// settings has, for each operator, the variables and flags that are to name the image of its build.
	settings [][]string
}

// chosenBuild is what a container runs. program is a result of programs.buildFor, and operator is the index of the
// operator that gave it.
type chosenBuild struct{ program, operator int }

func newBuilds(r *release.Release, specs []*runner.Spec, objects []manifest.Object) (b builds) {
	for _, spec := range specs {
		b.containers = append(b.containers, spec.Workload.OtherContainers()...)
	}
	for _, object := range objects {
		b.containers = append(b.containers, object.Containers()...)
	}
	for _, spec := range specs {
		own := spec.Workload.Container()
		p := programs{operator: manifest.Container{Image: own.Image, Command: own.Command}, main: spec.Settings.Main, images: r.Images}
		p.sameImage = slices.DeleteFunc(slices.Clone(b.containers), func(c manifest.Container) bool { return !c.HasImage(own.Image) })
		b.byOperator = append(b.byOperator, p)
		b.settings = append(b.settings, imageSettings(r, spec))
	}
	// Operators may share an image. A container that runs one of them is not an unknown program to the others.
	separate := slices.Clone(b.byOperator)
	for i, p := range separate {
		b.byOperator[i].sameImage = slices.DeleteFunc(slices.Clone(p.sameImage), func(c manifest.Container) bool {
			return !p.runsExactly(c) && slices.ContainsFunc(separate, func(other programs) bool { return other.runsExactly(c) })
		})
	}
	return b
}

// imageSettings returns an operator's variables and flags that name its own image, unless the configuration sets them.
func imageSettings(r *release.Release, spec *runner.Spec) []string {
	return slices.DeleteFunc(spec.Workload.ImageSettings(), func(name string) bool {
		_, isSet := spec.Settings.Env[name]
		return isSet || slices.ContainsFunc(r.Images, func(image release.Image) bool { return image.Env == name }) ||
			slices.ContainsFunc(spec.Settings.Args, func(arg string) bool { return arg == name || strings.HasPrefix(arg, name+"=") })
	})
}

// buildFor asks each operator whose image a container has, and returns the most definite answer.
func (b builds) buildFor(c manifest.Container) chosenBuild {
	if i := slices.IndexFunc(b.byOperator, func(p programs) bool { return p.runsExactly(c) }); i >= 0 {
		return chosenBuild{runsOperator, i}
	}
	var answers []chosenBuild
	for i, p := range b.byOperator {
		if c.HasImage(p.operator.Image) {
			answers = append(answers, chosenBuild{p.buildFor(c), i})
		}
	}
	for _, definite := range []func(chosenBuild) bool{
		func(a chosenBuild) bool { return a.program >= 0 },
		func(a chosenBuild) bool { return a.program == runsOperator },
		func(a chosenBuild) bool { return a.program == runsUnknown },
		func(chosenBuild) bool { return true },
	} {
		if i := slices.IndexFunc(answers, definite); i >= 0 {
			return answers[i]
		}
	}
	return chosenBuild{program: b.byOperator[0].buildFor(c)}
}

// shares reports whether some container runs the program of the operator with that index. That may be one that the
// operator itself creates.
func (b builds) shares(operator int) bool {
	return len(b.settings[operator]) > 0 || slices.ContainsFunc(b.containers, func(c manifest.Container) bool { return b.buildFor(c) == chosenBuild{runsOperator, operator} })
}

// SharedPrograms names the operators whose program another container runs too, under any profile. They need OnNode.
func SharedPrograms(r *release.Release) (names []string) {
	for _, profile := range append(slices.Collect(maps.Keys(r.ProfileObjects)), "") {
		// After an error there are no specs. Planning reports it.
		specs, objects, _, _ := findOperators(r.WithProfile(profile), "operator")
		b := newBuilds(r, specs, objects)
		for i, spec := range specs {
			if b.shares(i) && !slices.Contains(names, spec.Settings.Name) {
				names = append(names, spec.Settings.Name)
			}
		}
	}
	return names
}

// useImages loads the images of the project's programs that run in other containers than the operators'. It writes
// their names into objects and into the plan's operators, in place, and returns the names.
func (pl *planner) useImages(ctx context.Context, p *plan, objects []manifest.Object) (built []string, err error) {
	b := newBuilds(p.Release, p.operators, objects)
	if err := pl.checkPrograms(p.Release, b); err != nil {
		return nil, err
	}
	ofImages := make([]manifest.Replacement, len(p.Images))
	for i, image := range p.Images {
		// Even if no image can be loaded, the operator may require its variable to hold a name.
		name := nodeimage.RepositoryOf(image.Program)
		if pl.loadsImages {
			name, err = pl.env.loadImage(ctx, nodeimage.Request{Program: image.Program})
			if err != nil {
				return nil, err
			}
			built = append(built, name)
		}
		for _, spec := range p.operators {
			// A further operator that does not ask for the variable must not be restarted for each new image.
			declared := slices.ContainsFunc(spec.Workload.Container().Env, func(v corev1.EnvVar) bool { return v.Name == image.Env })
			if image.Env != "" && (spec.Settings.IsFirst() || declared) {
				spec.Workload = spec.Workload.With(config.Settings{Env: map[string]string{image.Env: name}})
			}
		}
		ofImages[i] = manifest.Replacement{Image: name, Entrypoint: image.Recipe.Entrypoint()}
	}
	ofOperators := make([]manifest.Replacement, len(p.operators))
	for i, spec := range p.operators {
		if !pl.loadsImages || !b.shares(i) {
			continue
		}
		// A swap updates only the operator's container, so the other containers get an image whose name changes with each build.
		program := spec.OnNode
		if program.Binary.Sum == "" {
			program = spec.Program
		}
		request, settings := nodeimage.Request{Program: program, Supervised: true}, b.settings[i]
		if len(settings) > 0 {
			// devloop cannot rewrite the command of a pod that the operator creates.
			request.Command = spec.Workload.Command(program.Recipe.Entrypoint())[0]
			pl.report.NoticeOnce(fmt.Sprintf("%s names the operator's image, so each build becomes an image and replaces the pod; "+
				"for faster saves, give it a fixed value in the operator's `env` or `args` in %s", settings[0], config.FileName))
		}
		name, err := pl.env.loadImage(ctx, request)
		if err != nil {
			return nil, err
		}
		spec.Workload = spec.Workload.WithImageSettings(settings, name)
		built = append(built, name)
		ofOperators[i] = manifest.Replacement{Image: name, Entrypoint: program.Recipe.Entrypoint()}
	}

	matched := map[string]bool{}
	choose := func(c manifest.Container) manifest.Replacement {
		for _, image := range p.Images {
			matched[image.Replaces] = matched[image.Replaces] || replaces(image, c)
		}
		own := manifest.Repository(c.Image)
		switch chosen := b.buildFor(c); {
		case chosen.program >= 0:
			return ofImages[chosen.program]
		case chosen.program == runsOperator:
			return ofOperators[chosen.operator]
		case pl.loadsImages && slices.ContainsFunc(b.byOperator, func(p programs) bool { return manifest.Repository(p.operator.Image) == own }):
			pl.report.NoticeOnce(fmt.Sprintf("%s runs %s as published; to have it run your code, add {main: FOLDER, image: %s} to `images` in %s",
				c, c.Image, own, config.FileName))
		}
		return manifest.Replacement{}
	}
	for _, spec := range p.operators {
		spec.Workload = spec.Workload.Replacing(choose)
	}
	for _, object := range objects {
		object.Replace(choose)
	}
	for _, image := range p.Images {
		if image.Replaces != "" && !matched[image.Replaces] {
			pl.report.NoticeOnce(fmt.Sprintf("`images` replaces the image %s, but no container other than the operator's uses it", image.Replaces))
		}
	}
	return built, nil
}

// checkPrograms refuses a release in which a container would run a published build of the project's code.
func (pl *planner) checkPrograms(r *release.Release, b builds) error {
	// Do not check another version: the user cannot change its settings.
	if !pl.runsPods || r.Version != "" {
		return nil
	}
	for _, c := range b.containers {
		switch program := b.buildFor(c).program; {
		case !pl.loadsImages && c.Workload == manifest.OperatorPod:
			// The operator's pod is not created at all.
		case program == runsUnknown:
			return &apply.ManifestError{Err: unknownProgram(c)}
		case program == runsOperator && !pl.loadsImages:
			return &apply.ManifestError{Err: fmt.Errorf("%s: %s runs the operator's program, but devloop cannot load your build into the cluster's nodes; %s",
				c.Source, c, setRegistry)}
		}
	}
	return nil
}
