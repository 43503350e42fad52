package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pelletier/go-toml"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// LocalRegistry is a name that no one can pull from; its images reach the nodes by loading alone.
const LocalRegistry = "devloop.local/"

// nodeImages is the ImageStore of a kind cluster. It runs the nodes' own ctr and crictl.
type nodeImages struct {
	engine  engine
	cluster string

	mu    sync.Mutex
	nodes []node
	// snapshotters are by container ID.
	snapshotters map[string]string
	// preloaded maps a name to the engine's ID of the image that the nodes are known to have.
	preloaded sync.Map
}

func (*nodeImages) Repository(id string) string { return LocalRegistry + id }

func (*nodeImages) PullPolicy(bool) corev1.PullPolicy { return corev1.PullNever }

func (s *nodeImages) use(nodes []node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes = kubernetesNodes(nodes)
	s.preloaded.Clear()
}

func (s *nodeImages) each(ctx context.Context, do func(context.Context, node) error) error {
	s.mu.Lock()
	nodes := s.nodes
	s.mu.Unlock()
	if len(nodes) == 0 {
		return fmt.Errorf("the kind cluster %s has not been started", s.cluster)
	}
	return eachNode(ctx, nodes, do)
}

// eachNode works on all nodes at once, and stops at the first failure.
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
		wrapper = spooled
	}
	// These are the flags of kind's loader, which cannot be cancelled and asks for the snapshotter
	// every time.
	return s.load(ctx, archive, wrapper, "--all-platforms", "--digests")
}

// spoolLimit keeps a large base image from taking the memory of every node.
const spoolLimit = 256 << 20

// spooled runs a command with its input in a nameless file in the node's memory. From a pipe, ctr
// would make a call to containerd for every few kilobytes.
var spooled = []string{"sh", "-c", `f=$(mktemp) && exec 3>"$f" 4<"$f" && rm "$f" && cat >&3 && exec "$@" <&4`, "sh"}

var ctrImages = []string{"ctr", "--namespace=k8s.io", "images"}

// load runs ctr under wrapper, which may be nil.
func (s *nodeImages) load(ctx context.Context, archive string, wrapper []string, flags ...string) error {
	err := s.each(ctx, func(ctx context.Context, n node) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		snapshotter, err := s.snapshotter(ctx, n)
		if err != nil {
			return err
		}
		_, err = s.engine.exec(ctx, n, file, slices.Concat(wrapper, ctrImages, []string{"import", "--snapshotter=" + snapshotter}, flags, []string{"-"})...)
		return err
	})
	if err != nil {
		return fmt.Errorf("load %s: %w", archive, err)
	}
	return nil
}

func (s *nodeImages) Has(ctx context.Context, ref string) (bool, error) {
	var missing atomic.Bool
	err := s.each(ctx, func(ctx context.Context, n node) error {
		out, err := s.ctrImages(ctx, n, "list", "--quiet")
		if !slices.Contains(strings.Fields(out), ref) {
			missing.Store(true)
		}
		return err
	})
	return err == nil && !missing.Load(), err
}

func (s *nodeImages) Tag(ctx context.Context, ref, alias string) error {
	return s.each(ctx, func(ctx context.Context, n node) error {
		_, err := s.ctrImages(ctx, n, "tag", "--force", ref, alias)
		return err
	})
}

func (s *nodeImages) snapshotter(ctx context.Context, n node) (string, error) {
	s.mu.Lock()
	name := s.snapshotters[n.ID]
	s.mu.Unlock()
	if name != "" {
		return name, nil
	}
	dump, err := s.engine.exec(ctx, n, nil, "containerd", "config", "dump")
	if err != nil {
		return "", err
	}
	if name, err = parseSnapshotter(dump); err != nil {
		return "", fmt.Errorf("read containerd's configuration on %s: %w", n.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshotters == nil {
		s.snapshotters = map[string]string{}
	}
	s.snapshotters[n.ID] = name
	return name, nil
}

func parseSnapshotter(dump string) (string, error) {
	tree, err := toml.Load(dump)
	if err != nil {
		return "", err
	}
	for _, key := range [][]string{
		{"plugins", "io.containerd.cri.v1.images", "snapshotter"},             // containerd 2
		{"plugins", "io.containerd.grpc.v1.cri", "containerd", "snapshotter"}, // containerd 1
	} {
		if name, _ := tree.GetPath(key).(string); name != "" {
			return name, nil
		}
	}
	return "", errors.New("it names no snapshotter")
}
