package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	kindversion "sigs.k8s.io/kind/pkg/cmd/kind/version"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const reasonCluster = "the suite runs on devloop's cluster"

// listedCluster is always in the list of clusters. Older kubebuilder Makefiles stop unless a name there contains "kind".
const listedCluster = "devloop-kind"

// kindCommands gives kind's command for each command of another tool. kwokctl has kind's own.
var kindCommands = map[string]string{
	"kind delete clusters": "delete cluster",
	"k3d cluster create":   "create cluster", "k3d cluster start": "create cluster",
	"k3d cluster delete": "delete cluster", "k3d cluster rm": "delete cluster", "k3d cluster stop": "delete cluster",
	"k3d cluster list": "get clusters", "k3d cluster ls": "get clusters", "k3d cluster get": "get clusters",
	"k3d kubeconfig get": "get kubeconfig", "k3d kubeconfig merge": "export kubeconfig", "k3d kubeconfig write": "export kubeconfig",
	"k3d image import": "load docker-image",
	"minikube start":   "create cluster", "minikube stop": "delete cluster", "minikube delete": "delete cluster",
	"minikube image load": "load docker-image",
}

// clusterRequest is a call of a tool that makes clusters, in kind's terms.
type clusterRequest struct {
	arguments
	command string
	// name is "" if the command line has none. A context's name is the prefix and the cluster's name.
	name, defaultName, prefix string
}

func readClusterRequest(program string, args []string) clusterRequest {
	a := parse(args, noneOf("q quiet h help version internal retain A all no-headers d kubeconfig-merge-default s keep-tools"))
	own := strings.Join(a.words[:min(2, len(a.words))], " ")
	r := clusterRequest{a, cmp.Or(kindCommands[program+" "+own], own), a.last("name", "n"), "kind", "kind-"}
	switch program {
	case "kwokctl":
		r.defaultName, r.prefix = "kwok", "kwok-"
	case "k3d":
		r.name, r.defaultName, r.prefix = a.word(2), "k3s-default", "k3d-"
	case "minikube":
		r.name, r.defaultName, r.prefix = a.last("p", "profile"), "minikube", ""
	}
	if a.all("version") != nil {
		r.command = "version"
	}
	return r
}

func runClusterTool(ctx context.Context, c *call) error {
	r := readClusterRequest(c.program, c.args)
	if r.all("h", "help") != nil {
		return c.pass()
	}
	name := cmp.Or(r.name, child.Getenv(c.env, "KIND_CLUSTER_NAME"), r.defaultName)
	skipped := decision{words: r.words, reason: reasonCluster}
	switch r.command {
	case "create cluster":
		if err := c.exportKubeconfig(ctx, r.last("kubeconfig"), r.prefix+name); err != nil {
			return err
		}
		skipped.made.Clusters = []string{name}
		return c.skip(skipped)
	case "delete cluster", "build node-image":
		return c.skip(skipped)
	case "export logs":
		if r.word(2) != "" {
			// The suite may go on to read the folder, and then reports its absence better.
			_ = os.MkdirAll(r.word(2), 0o755)
		}
		return c.skip(decision{words: r.words[:2], reason: "devloop saves its own evidence of a failure"})
	case "get clusters":
		return c.print(slices.Compact(slices.Sorted(slices.Values(append(c.made.Clusters, listedCluster))))...)
	case "get kubeconfig":
		content, err := c.withContext(clientapi.NewConfig(), r.prefix+name, true)
		if err != nil {
			return err
		}
		return c.print(strings.TrimSpace(string(content)))
	case "export kubeconfig":
		if c.program == "k3d" {
			// k3d prints the file's path, for use as in KUBECONFIG=$(k3d kubeconfig write).
			file := cmp.Or(r.last("o", "output"), c.Kubeconfig)
			return errors.Join(c.exportKubeconfig(ctx, file, r.prefix+name), c.print(file))
		}
		return c.exportKubeconfig(ctx, r.last("kubeconfig"), r.prefix+name)
	case "get nodes":
		return c.withNodes(ctx, func(n *cluster.Nodes) error { return c.print(slices.Sorted(maps.Keys(n.IDs))...) })
	case "load docker-image", "load image-archive":
		for _, image := range r.words[2:] {
			isArchive := r.command == "load image-archive" || c.program != "kind" && strings.Contains(image, ".tar") && disk.Exists(image)
			if err := c.loadImage(ctx, []string{r.word(0), r.word(1), image}, isArchive); err != nil {
				return err
			}
		}
		return nil
	case "version":
		if c.path == "" && c.program == "kind" {
			return c.print(kindversion.DisplayVersion())
		} else if c.path == "" {
			return c.print(c.program + " is not installed; devloop stands in for it")
		}
	}
	return c.pass()
}

// withNodes calls use if devloop's cluster is one of kind.
func (c *call) withNodes(ctx context.Context, use func(*cluster.Nodes) error) error {
	if c.Cluster.Provider != config.ProviderKind {
		return nil
	}
	scratch, err := os.MkdirTemp(c.Folder, "nodes-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	nodes, err := cluster.OpenNodes(ctx, c.Cluster, append(slices.Clone(c.env), "PATH="+c.Path), scratch)
	if err != nil {
		return err
	}
	return use(nodes)
}

// loadImage loads the image or archive that the last of a command's words names.
func (c *call) loadImage(ctx context.Context, words []string, isArchive bool) error {
	image := last(words)
	switch {
	case isArchive && isSkippedArchive(image), !isArchive && c.isOperatorImage(image):
		return c.skip(decision{words: words, reason: reasonImage})
	case !c.Cluster.RunsPods():
		return c.skip(decision{words: words, reason: "the embedded cluster runs no pods"})
	case c.Cluster.Shared():
		return fmt.Errorf("devloop cannot load %s into the existing cluster %s; push it to a registry, or use `--cluster kind`", image, c.Cluster.Name)
	}
	return c.withNodes(ctx, func(n *cluster.Nodes) error {
		if isArchive {
			return n.LoadArchive(ctx, image)
		}
		if found, err := n.LoadImage(ctx, image); found {
			return err
		}
		// Many suites leave building the operator's image to their Makefile, under a name that devloop cannot know.
		return c.skip(decision{words: words, reason: c.Cluster.Engine + " has no such image; unless it is the operator's, build or pull it first"})
	})
}

func homeKubeconfig(env []string) string {
	return filepath.Join(child.Getenv(env, "HOME"), ".kube", "config")
}

// saveKubeconfig copies a kubeconfig's current context, because the suite may change or delete the original.
func saveKubeconfig(from, to string) error {
	kubeconfig, err := clientcmd.LoadFromFile(from)
	if err != nil {
		return err
	}
	if err := errors.Join(clientapi.MinifyConfig(kubeconfig), clientapi.FlattenConfig(kubeconfig)); err != nil {
		return err
	}
	return clientcmd.WriteToFile(*kubeconfig, to)
}

// withContext returns a kubeconfig with one more context, which leads where the process's own did at the start. As in
// kind's, it has no namespace.
func (c *call) withContext(kubeconfig *clientapi.Config, name string, makeCurrent bool) ([]byte, error) {
	own, err := clientcmd.LoadFromFile(filepath.Join(c.Folder, kubeconfigFile))
	if err != nil {
		return nil, fmt.Errorf("this scenario was given no kubeconfig: %w", err)
	}
	from := own.Contexts[own.CurrentContext]
	kubeconfig.Clusters[name], kubeconfig.AuthInfos[name] = own.Clusters[from.Cluster], cmp.Or(own.AuthInfos[from.AuthInfo], clientapi.NewAuthInfo())
	kubeconfig.Contexts[name] = &clientapi.Context{Cluster: name, AuthInfo: name}
	if makeCurrent {
		kubeconfig.CurrentContext = name
	}
	return clientcmd.Write(*kubeconfig)
}

// exportKubeconfig makes a context the current one in file or, if that is "", in the kubeconfig that kubectl would use.
func (c *call) exportKubeconfig(ctx context.Context, file, name string) error {
	file = disk.Absolute(cmp.Or(file, cmp.Or(filepath.SplitList(child.Getenv(c.env, "KUBECONFIG"))...), homeKubeconfig(c.env)))
	return c.addContext(ctx, file, name, true)
}

// addContext leaves a context that file has already as it is, unless that is to become the current one.
func (c *call) addContext(ctx context.Context, file, name string, makeCurrent bool) error {
	if slices.ContainsFunc(c.UserKubeconfigs, func(own string) bool { return own == file || disk.Same(own, file) }) || c.isTracked(ctx, file) {
		return fmt.Errorf("the suite wants its cluster in %s, but devloop never changes your kubeconfig or a tracked file; "+
			"have the suite use the KUBECONFIG that it is given, or a temporary file", file)
	}
	kubeconfig, err := clientcmd.LoadFromFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		kubeconfig, err = clientapi.NewConfig(), os.MkdirAll(filepath.Dir(file), 0o755)
	}
	if err != nil {
		return fmt.Errorf("add the context %s to %s: %w", name, file, err)
	} else if kubeconfig.Contexts[name] != nil && !makeCurrent {
		return nil
	}
	content, err := c.withContext(kubeconfig, name, makeCurrent)
	if err != nil {
		return err
	}
	return disk.WritePrivate(file, content)
}

// provideContext adds a context of kind or k3d to the process's own kubeconfig, for a suite that expects a cluster that
// was made beforehand.
func (c *call) provideContext(ctx context.Context, name string) error {
	if c.Kubeconfig == "" || !strings.HasPrefix(name, "kind-") && !strings.HasPrefix(name, "k3d-") {
		return nil
	}
	return c.addContext(ctx, c.Kubeconfig, name, false)
}
