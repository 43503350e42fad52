package loop

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
)

// folderTimeout is how long a checkout may be missing, as while a tool replaces it, before the loop ends.
const folderTimeout = 5 * time.Second

var errFolderGone = &api.Problem{Stage: api.StageConfig, Message: "the project's folder was deleted or moved, so the loop has ended"}

// CheckoutGone reports whether nothing is left of the project at dir. The state folder does not
// count, since the loop's own writes can keep that from being deleted.
func CheckoutGone(dir string) bool {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return len(entries) == 0 || len(entries) == 1 && entries[0].Name() == config.StateDirName
}

// awaitFolder reports whether the project at dir is there, or comes back in time.
func awaitFolder(ctx context.Context, dir string) bool {
	present := func(context.Context) (bool, error) { return !CheckoutGone(dir), nil }
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, folderTimeout, true, present) == nil
}

// stopOrphanedServers ends an embedded cluster whose state went with the checkout. A kind cluster
// holds its own data, and is left for `devloop down`.
func stopOrphanedServers(ctx context.Context, o Options, info api.Cluster) {
	if _, recorded := cluster.Recorded(o.Root.StateDir()); !recorded && info.Provider == config.ProviderEmbedded {
		_, _ = cluster.Delete(ctx, ClusterOptions(o, nil))
	}
}
