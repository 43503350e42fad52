package cluster

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/pelletier/go-toml"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// LocalRegistry is the prefix of images that are loaded straight into the nodes. No such registry exists.
const LocalRegistry = "devloop.local/"

// nodeImages is the ImageStore of a kind cluster. It runs the nodes' own ctr and crictl.
type nodeImages struct {
	engine  engine
	cluster string

	// nodes is nil until the cluster has been started.
	nodes atomic.Pointer[[]node]
	// importFlags holds each node's flags for `ctr images import`, by container ID.
	importFlags sync.Map
	// preloaded maps a name to the engine's ID of the image that the nodes are known to have.
	preloaded sync.Map
}

func (*nodeImages) Repository(id string) string { return LocalRegistry + id }

func (*nodeImages) PullPolicy(bool) corev1.PullPolicy { return corev1.PullNever }

func (s *nodeImages) setNodes(nodes []node) {
	s.nodes.Store(new(kubernetesNodes(nodes)))
	s.preloaded.Clear()
}

func (s *nodeImages) onEachNode(ctx context.Context, do func(context.Context, node) error) error {
	nodes := s.nodes.Load()
	if nodes == nil {
		return fmt.Errorf("the kind cluster %s has not been started", s.cluster)
	}
	return eachNode(ctx, *nodes, do)
}

// eachNode calls do for all nodes concurrently. The first error cancels the other calls.
func eachNode(ctx context.Context, nodes []node, do func(context.Context, node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		group.Go(func() error { return do(ctx, n) })
	}
	return group.Wait()
}

func (s *nodeImages) ctrImages(ctx context.Context, n node, args ...string) (string, error) {
	return s.engine.exec(ctx, n, nil, slices.Concat(ctrImages, args)...)
}

func (s *nodeImages) Load(ctx context.Context, archive string) error {
	var wrapper []string
	if info, err := os.Stat(archive); err == nil && info.Size() < spoolLimit {
		wrapper = spoolWrapper
	}
	// Run ctr directly: kind's loader cannot be cancelled, and looks up the snapshotter every time.
	flags := []string{"--all-platforms", "--digests"}
	// The name REPOSITORY@DIGEST lets Prune recognise the image after its last tag has moved to another.
	if repository := repositoryIn(archive); repository != "" {
		flags = append(flags, "--base-name="+repository)
	}
	return s.load(ctx, archive, wrapper, flags...)
}

// spoolLimit is the size from which an archive is piped to ctr, since spooling it would fill the nodes' memory.
const spoolLimit = 256 << 20

// spoolWrapper copies standard input to an unlinked file in the node's memory, and runs a command on that file. Reading
// from a pipe, ctr would call containerd for every few kilobytes.
var spoolWrapper = []string{"sh", "-c", `f=$(mktemp) && exec 3>"$f" 4<"$f" && rm "$f" && cat >&3 && exec "$@" <&4`, "sh"}

var ctrImages = []string{"ctr", "--namespace=k8s.io", "images"}

// load imports an archive on every node. wrapper, which may be nil, is put before ctr's command line.
func (s *nodeImages) load(ctx context.Context, archive string, wrapper []string, flags ...string) error {
	err := s.onEachNode(ctx, func(ctx context.Context, n node) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		nodeFlags, err := s.importFlagsOf(ctx, n)
		if err != nil {
			return err
		}
		_, err = s.engine.exec(ctx, n, file, slices.Concat(wrapper, ctrImages, []string{"import"}, nodeFlags, flags, []string{"-"})...)
		return err
	})
	if err != nil {
		return fmt.Errorf("load %s: %w", archive, err)
	}
	return nil
}

func (s *nodeImages) Has(ctx context.Context, ref string) (bool, error) {
	var missing atomic.Bool
	err := s.onEachNode(ctx, func(ctx context.Context, n node) error {
		out, err := s.ctrImages(ctx, n, "list", "--quiet")
		if !slices.Contains(strings.Fields(out), ref) {
			missing.Store(true)
		}
		return err
	})
	return err == nil && !missing.Load(), err
}

func (s *nodeImages) Tag(ctx context.Context, ref, alias string) error {
	return s.onEachNode(ctx, func(ctx context.Context, n node) error {
		_, err := s.ctrImages(ctx, n, "tag", "--force", ref, alias)
		return err
	})
}

func (s *nodeImages) importFlagsOf(ctx context.Context, n node) ([]string, error) {
	if flags, known := s.importFlags.Load(n.ID); known {
		return flags.([]string), nil
	}
	dump, err := s.engine.exec(ctx, n, nil, "containerd", "config", "dump")
	if err != nil {
		return nil, err
	}
	flags, err := importFlags(dump)
	if err != nil {
		return nil, fmt.Errorf("read containerd's configuration on %s: %w", n.Name, err)
	}
	s.importFlags.Store(n.ID, flags)
	return flags, nil
}

// importFlags returns the flags with which `ctr images import` unpacks an image for the kubelet,
// given the output of `containerd config dump`.
func importFlags(dump string) ([]string, error) {
	tree, err := toml.Load(dump)
	if err != nil {
		return nil, err
	}
	// Without --local, containerd 2 imports through its transfer service. That service unpacks only
	// for some snapshotters and platforms, and stores the archive's index as a further image.
	if name, _ := tree.GetPath([]string{"plugins", "io.containerd.cri.v1.images", "snapshotter"}).(string); name != "" {
		return []string{"--local", "--snapshotter=" + name}, nil
	}
	// containerd 1 imports locally by default, and 1.6 does not know the flag.
	if name, _ := tree.GetPath([]string{"plugins", "io.containerd.grpc.v1.cri", "containerd", "snapshotter"}).(string); name != "" {
		return []string{"--snapshotter=" + name}, nil
	}
	return nil, errors.New("no snapshotter is set")
}

// repositoryIn returns the repository of the first tag in a docker-style archive. It returns "" for an unreadable archive,
// because the import that follows gives a better error.
func repositoryIn(archive string) string {
	manifest, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(archive) })
	if err != nil || len(manifest) == 0 || len(manifest[0].RepoTags) == 0 {
		return ""
	}
	named, err := reference.ParseNormalizedNamed(manifest[0].RepoTags[0])
	if err != nil {
		return ""
	}
	return named.Name()
}

// removeIndex rewrites an archive of `docker save` without its OCI index. containerd then
// reads manifest.json, which describes the one platform that the engine has.
func removeIndex(archive string) error {
	from, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	// An open file stays readable after it is removed.
	if err := os.Remove(archive); err != nil {
		return err
	}
	to, err := os.OpenFile(archive, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = to.Close() }()
	for in, out := tar.NewReader(from), tar.NewWriter(to); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(out.Close(), to.Close())
		} else if err != nil {
			return err
		}
		if name := path.Clean(header.Name); name == "index.json" || name == "oci-layout" {
			continue
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
