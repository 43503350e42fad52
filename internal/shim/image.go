package shim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	reasonImage = "devloop runs its own build of the operator"
	// skippedArchive is the content of the archive of an image that was not built.
	skippedArchive = "devloop did not build this image"
	// skippedID is the ID of such an image.
	skippedID = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
)

func isSkippedArchive(file string) bool {
	if info, err := os.Stat(file); err != nil || info.Size() > int64(len(skippedArchive))+1 {
		return false
	}
	content, _ := os.ReadFile(file)
	return strings.TrimSpace(string(content)) == skippedArchive
}

// fullName returns an image's repository and its name with a tag, both in one spelling.
func fullName(image string) (repository, name string) {
	named, err := reference.ParseNormalizedNamed(strings.TrimPrefix(image, "localhost/"))
	if err != nil {
		return image, image
	}
	return named.Name(), reference.TagNameOnly(named).String()
}

// wasSkipped reports whether a skipped step would have given the operator's image this name.
func (r rules) wasSkipped(image string) bool {
	_, name := fullName(image)
	return slices.ContainsFunc(r.made.Images, func(skipped string) bool { _, other := fullName(skipped); return other == name })
}

// isOperatorImage also accepts any tag of the image that an operator has in the manifests.
func (r rules) isOperatorImage(image string) bool {
	repository, _ := fullName(image)
	return r.wasSkipped(image) || slices.ContainsFunc(r.Images, func(own string) bool { other, _ := fullName(own); return other == repository })
}

// parseEngine parses the arguments of docker, podman or nerdctl, and gives `image build` and the like their short form.
func parseEngine(args []string) arguments {
	a := parse(args, noneOf("D debug tls tlsverify remote q quiet no-cache pull push load rm force-rm squash compress layers tls-verify all-tags"))
	if oneOf("image container buildx builder")(a.word(0)) && a.word(1) != "" {
		if a.word(0) == "image" && a.word(1) == "rm" {
			a.words[1] = "rmi"
		}
		a.words = a.words[1:]
	}
	return a
}

// usualDockerfile matches where projects keep the operator's Dockerfile. Any other is taken to build something else, even if
// it compiles the operator's path: it may have copied a helper's source there.
var usualDockerfile = regexp.MustCompile(
	`^((build|docker|images|cmd)/)?((operator|controller|manager)[/.])?(Docker|Container)file(\.(cross|operator|controller|manager))?$`)

// buildsOperator reports whether `docker build`, run in dir, makes an image of nothing but operators. In doubt it says no,
// since building the operator's image only takes time, whereas a test may need any other.
func (r rules) buildsOperator(a arguments, dir string) bool {
	if a.all("target", "o", "iidfile") != nil || strings.Contains(a.last("output"), "dest=") {
		return false
	}
	folder := r.original(disk.Resolve(dir, last(a.words)))
	file := filepath.Join(disk.Resolve(dir, last(a.words)), "Dockerfile")
	if given := a.last("f", "file"); given != "" {
		file = disk.Resolve(dir, given)
	} else if !disk.Exists(file) {
		file = filepath.Join(filepath.Dir(file), "Containerfile")
	}
	if !usualDockerfile.MatchString(strings.TrimPrefix(r.original(file), r.Dir+"/")) {
		return false
	}
	mains := config.BuiltMains(r.Dir, r.Tags, file, folder, variables(a.all("build-arg")))
	if len(mains) == 0 {
		// A script builds the program, which is taken to be the operator if this is the project's plain build.
		return folder == r.Dir && disk.Exists(file) && a.all("build-arg") == nil
	}
	return every(mains, func(main string) bool { return slices.Contains(r.Mains, main) })
}

// decideEngine decides a call of docker, podman or nerdctl. An error refuses it.
func (r rules) decideEngine(args []string) (decision, error) {
	if err := r.checkOwnKind(args); err != nil {
		return decision{}, err
	}
	a := parseEngine(args)
	// The flags of most commands are not known here, so look for images among all arguments.
	skipped := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !r.wasSkipped(arg) })
	switch command := a.word(0); {
	case command == "build" && r.buildsOperator(a, r.cwd):
		tags := a.all("t", "tag")
		return decision{append([]string{command}, tags...), reasonImage, made{Images: tags}}, nil
	case command == "tag" && r.isOperatorImage(a.word(1)):
		return decision{a.words, reasonImage, made{Images: a.words[2:]}}, nil
	case command == "push" && r.isOperatorImage(a.word(1)), command == "save" && every(a.words[1:], r.isOperatorImage):
		return decision{words: a.words, reason: reasonImage}, nil
	case oneOf("inspect rmi")(command) && len(skipped) > 0 && args[0] != "container" && (len(a.words) == 1 || every(a.words[1:], r.wasSkipped)):
		return decision{words: append([]string{command}, skipped...), reason: reasonImage}, nil
	case oneOf("run create")(command) && slices.ContainsFunc(skipped, func(arg string) bool { return strings.ContainsAny(arg, ":/") }):
		return decision{}, fmt.Errorf("the build of %s was skipped, because %s, so this would run an older one; "+
			"run this test without devloop, or build its image with --target", skipped[0], reasonImage)
	}
	return decision{}, nil
}

// checkOwnKind refuses the calls by which the real kind finds or makes another cluster, or reads the credentials with
// which a suite would reach devloop's cluster unguarded.
func (r rules) checkOwnKind(args []string) error {
	for _, arg := range args {
		name, isCluster := strings.CutPrefix(strings.TrimPrefix(arg, "label="), "io.x-k8s.kind.cluster=")
		isOurs := r.Cluster.Provider == config.ProviderKind && name == r.Cluster.Name
		if isCluster && !isOurs || arg == "/etc/kubernetes/admin.conf" && slices.Contains(args, "cat") {
			return errors.New("the suite runs kind by its own path or as a library, so devloop cannot lead it to its cluster, " +
				"and the tests would not run the code on disk; have the suite call `kind` from PATH, or use the KUBECONFIG that it is given")
		}
	}
	return nil
}

func runEngine(ctx context.Context, c *call) error {
	d, err := c.decideEngine(c.args)
	if err != nil {
		return err
	}
	a := parseEngine(c.args)
	if d.reason == "" && a.word(0) == "rm" {
		return c.removeContainers(ctx)
	} else if d.reason == "" {
		return c.pass()
	}
	switch command, file := a.word(0), a.last("o", "output"); {
	case command == "save" && file != "":
		err = os.WriteFile(file, []byte(skippedArchive), 0o600)
	case command == "save":
		err = c.print(skippedArchive)
	case command == "inspect" && a.all("f", "format") == nil:
		err = c.print(`[{"Id": "` + skippedID + `"}]`)
	case command == "inspect", command == "build" && a.all("q", "quiet") != nil:
		err = c.print(skippedID)
	}
	return errors.Join(err, c.skip(d))
}

// removeContainers runs `docker rm` without devloop's nodes.
func (c *call) removeContainers(ctx context.Context) error {
	var spared []string
	err := c.withNodes(ctx, func(n *cluster.Nodes) error {
		containers := c.args[slices.Index(c.args, "rm")+1:]
		for name, id := range n.IDs {
			for _, arg := range containers {
				if arg == name || len(arg) >= 12 && strings.HasPrefix(id, arg) {
					spared = append(spared, arg)
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	} else if spared == nil {
		return c.pass()
	}
	slices.Sort(spared)
	c.args = slices.DeleteFunc(c.args, func(arg string) bool { return slices.Contains(spared, arg) })
	err = c.skip(decision{words: append([]string{"rm"}, spared...), reason: reasonCluster})
	if err != nil || every(c.args[slices.Index(c.args, "rm"):], func(arg string) bool { return arg == "rm" || strings.HasPrefix(arg, "-") }) {
		return err
	}
	return c.pass()
}

// runKo has ko load the images of kind.local into devloop's cluster.
func runKo(_ context.Context, c *call) error {
	c.env = append(c.env, "KIND_CLUSTER_NAME="+c.Cluster.Name)
	return c.run()
}
