package manifest

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
)

// DetectOperators returns a further operator for each Deployment that plainly runs another main package of the
// project. It returns none if the project sets `operators`, and leaves alone what is in doubt or is under `images`.
func DetectOperators(project *config.Project, objects []Object) (detected []config.Operator) {
	if project.Operators != nil {
		return nil
	}
	first, rest, err := FindOperator(objects, project.Operator)
	if err != nil {
		return nil
	}
	others, _ := allCandidates(rest)
	if len(others) == 0 {
		return nil
	}
	programs := project.OtherPrograms()
	type match struct {
		Operator
		main string
	}
	var matches []match
	for _, o := range others {
		c := o.describe(o.Container())
		replaced := slices.ContainsFunc(project.Images, func(image config.Image) bool { return image.Replaces != "" && c.Matches(image.Replaces) })
		for _, program := range programs {
			if o.object.GetKind() == "Deployment" && !replaced && runsProgram(c, program, first.describe(first.Container())) {
				matches = append(matches, match{o, program.Main})
			}
		}
	}
	for i, m := range matches {
		others := slices.Delete(slices.Clone(matches), i, i+1)
		if slices.ContainsFunc(others, func(other match) bool { return other.object == m.object }) {
			continue
		}
		settings := config.Operator{Name: strings.ToLower(strings.ReplaceAll(filepath.Base(m.main), "_", "-")), Main: m.main, Deployment: m.Deployment.Name}
		if !config.IsOperatorName(settings.Name) || slices.ContainsFunc(others, func(other match) bool { return filepath.Base(other.main) == filepath.Base(m.main) }) {
			settings.Name = m.Deployment.Name
		}
		if len(m.Deployment.Spec.Template.Spec.Containers) > 1 {
			settings.Image = Repository(m.Container().Image)
		}
		// The settings must lead back to the same container, since later they are all that is known.
		again, err := findOne(objects, settings)
		taken := slices.ContainsFunc(detected, func(earlier config.Operator) bool { return earlier.Name == settings.Name })
		if err == nil && again.object == m.object && again.container == m.container && config.IsOperatorName(settings.Name) && !taken {
			detected = append(detected, settings)
		}
	}
	return detected
}

// runsProgram reports whether a container plainly runs a program of the project whose first operator runs in first.
func runsProgram(c Container, program config.Program, first Container) bool {
	if strings.HasPrefix(c.Image, "ko://") || c.UsesLauncher() {
		return c.Image == "ko://"+program.Package && !c.UsesLauncher()
	}
	isProgram := func(name string) bool {
		return slices.ContainsFunc(config.NameTests(program.Main), func(accepts func(string) bool) bool { return accepts(name) })
	}
	if Repository(c.Image) == Repository(first.Image) {
		// One image holds several programs, so only the command tells them apart. Another tag is another version.
		return c.HasImage(first.Image) && c.Program() != first.Program() && isProgram(c.Program())
	}
	// A name such as webhook or redis could be anybody's, so the image must also be released together with the first's.
	released := path.Dir(Repository(c.Image)) == path.Dir(Repository(first.Image)) && tagOf(c.Image) == tagOf(first.Image)
	image := path.Base(Repository(c.Image))
	if c.Program() != "" && !isProgram(c.Program()) && c.Program() != first.Program() {
		// The container starts something else from the image, such as a tool.
		return false
	}
	return released && (isProgram(image) || isProgram(c.Program()) || isProgram(c.Name))
}

// tagOf returns an image's tag, or "" for latest.
func tagOf(image string) string {
	named, _, _ := strings.Cut(image, "@")
	return strings.TrimSuffix(strings.TrimPrefix(named, Repository(image)), ":latest")
}

// DetectOffline is DetectOperators for a command that has no cluster. It finds nothing in manifests that need one, or
// that do not render.
func DetectOffline(ctx context.Context, project *config.Project) []config.Operator {
	if project.Operators != nil || len(project.OtherPrograms()) == 0 {
		return nil
	}
	sources := slices.DeleteFunc(slices.Clone(project.Manifests), func(source config.Manifest) bool { return source.Command != nil })
	rendered, _ := Render(ctx, sources, Options{Dir: project.Dir})
	return DetectOperators(project, rendered.Objects)
}
