package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
)

// registryImages is the ImageStore of an existing cluster. It pushes to a registry from which the nodes pull.
type registryImages struct {
	// repository holds every program's images, since some registries want each one created by hand.
	repository string
}

func (s registryImages) Repository(string) string { return s.repository }

func (registryImages) PullPolicy(moving bool) corev1.PullPolicy {
	if moving {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func withDockerCredentials(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}

func (s registryImages) Load(ctx context.Context, archive string) error {
	open := func() (io.ReadCloser, error) { return os.Open(archive) }
	contents, err := tarball.LoadManifest(open)
	if err != nil {
		return fmt.Errorf("read %s: %w", archive, err)
	}
	for _, entry := range contents {
		for _, ref := range entry.RepoTags {
			tag, err := name.NewTag(ref)
			if err != nil {
				return err
			}
			image, err := tarball.Image(open, &tag)
			if err != nil {
				return fmt.Errorf("read %s: %w", archive, err)
			}
			if err := remote.Write(tag, image, withDockerCredentials(ctx)...); err != nil {
				return registryError("push", tag, err)
			}
		}
	}
	return nil
}

func (s registryImages) Has(ctx context.Context, ref string) (bool, error) {
	tag, err := name.NewTag(ref)
	if err != nil {
		return false, err
	}
	_, err = remote.Head(tag, withDockerCredentials(ctx)...)
	// Some registries deny access to a repository until the first push creates it. A real denial fails that push.
	if answer, ok := errors.AsType[*transport.Error](err); ok && (answer.StatusCode == http.StatusNotFound || denied(answer)) {
		return false, nil
	} else if err != nil {
		return false, registryError("look for", tag, err)
	}
	return true, nil
}

func (s registryImages) Tag(ctx context.Context, ref, alias string) error {
	from, fromErr := name.NewTag(ref)
	to, toErr := name.NewTag(alias)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	image, err := remote.Get(from, withDockerCredentials(ctx)...)
	if err == nil {
		err = remote.Tag(to, image, withDockerCredentials(ctx)...)
	}
	if err != nil {
		return registryError("tag", to, err)
	}
	return nil
}

// Prune removes nothing: a registry cannot say who else runs an image.
func (registryImages) Prune(context.Context, string, []string) (int, error) { return 0, nil }

func denied(answer *transport.Error) bool {
	return answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
}

func registryError(verb string, tag name.Tag, err error) error {
	next := "check cluster.registry, and that this machine reaches it"
	if answer, ok := errors.AsType[*transport.Error](err); ok && denied(answer) {
		next = fmt.Sprintf("run `docker login %s` as someone who may push there", tag.RegistryStr())
	}
	return fmt.Errorf("%s %s: %w\n%s", verb, tag, err, next)
}
