package deploy

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
	"github.com/devloop-k8s/devloop/internal/release"
)

// The results of programs.buildFor that are not an index into `images`.
const (
	// runsOperator marks a container that gets the operator's build.
	runsOperator = -1 - iota
	// runsPublished marks a container that runs none of the project's code, as far as devloop can tell.
	runsPublished
	// runsUnknown marks a container that runs a program from the operator's image for which devloop has no build.
	runsUnknown
)

// systemTools are programs that an operator's image may hold, and that its project does not build.
var systemTools = []string{"busybox", "cat", "chmod", "chown", "cp", "curl", "echo", "helm", "install", "kubectl", "ln", "ls", "mkdir", "mv",
	"nc", "oc", "openssl", "pause", "rm", "sleep", "sysctl", "tail", "tar", "test", "touch", "true", "wget"}

// programs decides which build each container of the manifests runs, as far as one operator's image tells.
type programs struct {
	operator manifest.Container
	// main is the operator's folder.
	main   string
	images []release.Image
	// sameImage are the other containers that have the operator's image.
	sameImage []manifest.Container
}

// runsExactly reports whether a container starts the operator's program in the way in which the operator's own does.
func (p programs) runsExactly(c manifest.Container) bool {
	if !c.HasImage(p.operator.Image) || (len(c.Command) == 0) != (len(p.operator.Command) == 0) {
		return false
	}
	return p.buildFor(c) == runsOperator
}

// buildFor returns the index in `images` of the program that a container runs, or one of the constants above.
func (p programs) buildFor(c manifest.Container) int {
	if !c.HasImage(p.operator.Image) {
		if i := slices.IndexFunc(p.images, func(image release.Image) bool { return replaces(image, c) }); i >= 0 {
			return i
		}
		return runsPublished
	}
	if len(c.Command) > 0 && len(p.operator.Command) > 0 && p.isOperator(c.Command[0]) {
		return runsOperator
	}
	if i := slices.IndexFunc(p.images, func(image release.Image) bool { return isNamedBy(image, c) }); i >= 0 {
		return i
	}
	// An entry of `images` whose folder matches no command is used for the only program that has no entry. If no such
	// program is left, it is used for every remaining container.
	spare := slices.IndexFunc(p.images, func(image release.Image) bool {
		return replaces(image, c) && !slices.ContainsFunc(p.sameImage, func(other manifest.Container) bool { return isNamedBy(image, other) })
	})
	if left := p.unnamedPrograms(); spare >= 0 && (len(left) == 0 || slices.Equal(left, []string{c.Program()})) {
		return spare
	}
	return p.unlisted(c)
}

// unlisted decides for a container that has the operator's image, ignoring `images`.
func (p programs) unlisted(c manifest.Container) int {
	switch {
	case len(c.Command) == 0, p.isOperator(c.Command[0]):
		return runsOperator
	case c.UsesLauncher():
		isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n;&|()'\"`", r) }
		words := strings.FieldsFunc(strings.Join(slices.Concat(c.Command, c.Args), " "), isSeparator)
		if slices.ContainsFunc(words, func(word string) bool {
			return p.isOperator(word) && (strings.Contains(word, "/") || slices.Contains(p.operator.Command, word))
		}) {
			return runsUnknown
		}
		return runsPublished
	case slices.Contains(systemTools, c.Program()):
		return runsPublished
	}
	return runsUnknown
}

// unnamedPrograms lists the further programs of the operator's image whose name no entry of `images` has.
func (p programs) unnamedPrograms() []string {
	var names []string
	for _, c := range p.sameImage {
		named := slices.ContainsFunc(p.images, func(image release.Image) bool { return isNamedBy(image, c) })
		if p.unlisted(c) == runsUnknown && !c.UsesLauncher() && !named {
			names = append(names, c.Program())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// isOperator reports whether a file in the operator's image is the operator's program. If the operator's container
// has no command, it compares the file's name with the names that projects usually use.
func (p programs) isOperator(file string) bool {
	rooted := !strings.Contains(file, "/") || strings.HasPrefix(file, "/") || strings.HasPrefix(file, "./")
	if len(p.operator.Command) == 0 {
		return rooted && slices.Contains([]string{"manager", filepath.Base(p.main), path.Base(manifest.Repository(p.operator.Image))}, path.Base(file))
	}
	own := p.operator.Command[0]
	return rooted && path.Base(file) == path.Base(own) && (file == own || !path.IsAbs(file) || !path.IsAbs(own))
}

func replaces(image release.Image, c manifest.Container) bool {
	return image.Replaces != "" && c.Matches(image.Replaces)
}

// isNamedBy reports whether an entry of `images` is for a container's image, and its folder has the name of the container's program.
func isNamedBy(image release.Image, c manifest.Container) bool {
	return replaces(image, c) && c.Program() == filepath.Base(image.Main)
}

// unknownProgram returns the error for a container that is runsUnknown.
func unknownProgram(c manifest.Container) error {
	if c.UsesLauncher() {
		return fmt.Errorf("%s: %s starts the operator's program through %s, so it would run the published build; "+
			"make the program itself the container's command", c.Source, c, c.Command[0])
	}
	return fmt.Errorf("%s: %s runs %s from the operator's image, and would run the published build; "+
		"add that program's folder to `images` in %s:\n  images: [{main: ./cmd/%s, image: %s}]",
		c.Source, c, c.Command[0], config.FileName, c.Program(), manifest.Repository(c.Image))
}
