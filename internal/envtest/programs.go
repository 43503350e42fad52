package envtest

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/supervisor"
)

const (
	etcd          = "etcd"
	kubeAPIServer = "kube-apiserver"
	kubectl       = "kubectl"

	assetsVariable = "KUBEBUILDER_ASSETS"
	// defaultAssets is where envtest looks last.
	defaultAssets = "/usr/local/kubebuilder/bin"
)

// noCluster is the kubeconfig of a suite's process. It names a port at which nothing can listen, because kubectl
// would try localhost:8080 if it named no server.
const noCluster = `apiVersion: v1
kind: Config
clusters: [{name: none, cluster: {server: "https://127.0.0.1:0"}}]
contexts: [{name: devloop-gives-envtest-no-cluster, context: {cluster: none}}]
current-context: devloop-gives-envtest-no-cluster
`

// programs are the paths of what one process needs.
type programs struct {
	supervisor string
	// paths has etcd and kube-apiserver, and kubectl if there is one.
	paths map[string]string
}

// overrideOf returns the variable that tells envtest where a program is. It takes precedence over any folder.
func overrideOf(program string) string {
	return "TEST_ASSET_" + strings.ToUpper(strings.ReplaceAll(program, "-", "_"))
}

// findPrograms prefers the programs that envtest would find by itself, and compiles those that are missing.
func findPrograms(ctx context.Context, o Options, begin api.Begin) (found programs, err error) {
	env, dir := slices.Concat(o.Env, begin.Env), cmp.Or(begin.Dir, o.Root.Path)
	assets := child.Getenv(env, assetsVariable)
	if assets == "" {
		assets = installedAssets(o.Root.Path, dir)
	} else {
		assets = disk.Resolve(dir, assets)
	}
	found.paths = map[string]string{}
	var missing []string
	for _, name := range []string{etcd, kubeAPIServer, kubectl} {
		if path := child.Getenv(env, overrideOf(name)); path != "" {
			found.paths[name] = path
		} else if name != kubectl {
			missing = append(missing, name)
		} else if path := filepath.Join(assets, name); assets != "" && disk.Exists(path) {
			found.paths[name] = path
		} else if path, err := child.LookPath(env, name); err == nil {
			found.paths[name] = path
		}
	}
	options := cluster.Options{Env: append(slices.Clip(o.Env), assetsVariable+"="+assets), CacheDir: o.CacheDir, Progress: o.Progress}
	supplied, err := cluster.Programs(ctx, options, missing...)
	if err != nil {
		return found, err
	}
	maps.Copy(found.paths, supplied)
	found.supervisor, err = supervisor.Compile(ctx, o.CacheDir, o.Env, runtime.GOOS, runtime.GOARCH)
	return found, err
}

// installedAssets returns the folder into which a Makefile has had setup-envtest put the programs, looking from a
// package's folder up to the project's. Of several versions it takes the first, as kubebuilder's suites do.
func installedAssets(root, dir string) string {
	for ; ; dir = filepath.Dir(dir) {
		// Glob within dir, whose own path may contain a pattern's characters.
		found, _ := fs.Glob(os.DirFS(dir), "*bin/k8s/*-"+runtime.GOOS+"-"+runtime.GOARCH+"/"+kubeAPIServer)
		if len(found) > 0 {
			return filepath.Join(dir, filepath.Dir(found[0]))
		} else if disk.Same(dir, root) || dir == filepath.Dir(dir) {
			break
		}
	}
	if disk.Exists(filepath.Join(defaultAssets, kubeAPIServer)) {
		return defaultAssets
	}
	return ""
}

// variables returns the environment of the process whose scenario has the ID.
func (s *Server) variables(id string, found programs) []string {
	env := []string{
		api.EnvSocket + "=" + s.Socket(), api.EnvEnvtest + "=" + id,
		overrideOf(etcd) + "=" + filepath.Join(s.dir, etcd), overrideOf(kubeAPIServer) + "=" + filepath.Join(s.dir, kubeAPIServer),
		// These keep the process away from the user's cluster, and from the one in whose pod it may be running.
		"USE_EXISTING_CLUSTER=false", "KUBECONFIG=" + s.kubeconfig(), "KUBERNETES_SERVICE_HOST=", "KUBERNETES_SERVICE_PORT=",
	}
	if path := found.paths[kubectl]; path != "" {
		env = append(env, overrideOf(kubectl)+"="+path)
	}
	return env
}
