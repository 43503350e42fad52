package runner

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/kube"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// host runs the operator as a process on this machine, under a supervisor of its own.
type host struct {
	*Options
	life    context.Context
	watcher *watcher
	leases  *leases
	// dir holds the operator's binary, credentials and mounted files.
	dir string

	local *supervisor.Local
	// executable is the supervisor's, which also makes the operator's mounts.
	executable string
	// tried is a digest of the mounts that were last tried, and refusal is why the system refused them, or nil.
	tried   string
	refusal error
	// startedWith is a digest of everything that the operator was last started with.
	startedWith string
	// volumesOf is a digest of the pod whose volumes are below mountRoot.
	volumesOf string
	// build is the sum of the host's binary. stagedBuild is that of the Linux binary from the same
	// source, once the pod has it.
	build, stagedBuild string
	relay              *relay
	proxy              *proxy
	// stopFollowing returns once nothing updates the operator's tokens and mounted files any more.
	stopFollowing func()
}

// ensureSupervisor starts the local supervisor, unless one runs and answers.
func (h *host) ensureSupervisor(ctx context.Context) error {
	if h.local != nil {
		_, err := h.local.Status(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		h.closeSupervisor()
	}
	executable, err := supervisor.Compile(ctx, h.CacheDir, h.Env, runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return err
	}
	h.executable = executable
	h.local, err = supervisor.StartLocal(executable, filepath.Join(h.RunDir, config.OwnName(h.Checkout, h.Name)+"-supervisor.sock"))
	return err
}

// run starts the operator, unless it already runs as spec says and has no problem, and watches it. pod is the one
// that relays for it, or nil.
func (h *host) run(ctx context.Context, spec *Spec, pod *corev1.Pod, restart RestartPolicy, c checks) error {
	s, err := h.surroundingsFor(ctx, spec, pod)
	if err != nil {
		return err
	}
	if err := awaitAccount(ctx, s); err != nil {
		return err
	}
	r := s.resolver(ctx)
	l, err := s.launch(r)
	if err != nil {
		return err
	}
	var debugSettings string
	if spec.Settings.Mode == config.ModeDebug {
		debugSettings = apply.Digest(spec.Settings.Debug)
	}
	// The content of the volumes is left out, since it follows the cluster without a restart.
	key := apply.Digest([]string{spec.Binary.Sum, spec.Dir, spec.Assets, spec.Configuration,
		apply.Digest(l.Command), apply.Digest(l.Env), apply.Digest(spec.OnHost.Deployment.Spec.Template), spec.OnHost.Deployment.Namespace,
		debugSettings, apply.Digest(spec.Tap.Spec), fmt.Sprint(spec.WaitForDebugger)})
	if key != h.startedWith || !h.watcher.follows(h.local.Client) || restart.Always || h.watcher.hasProblem() {
		if h.watcher.blocksRestart(restart) {
			return ErrDebugging
		}
		h.startedWith = ""
		if err := h.start(ctx, s, r, restart); err != nil {
			return err
		}
		h.startedWith = key
	}
	h.watcher.debug(spec, debug.DialSocket(h.delveSocket()))
	c.advise = s.advise
	// Only the user's setting turns the tap off on the host.
	return h.watcher.watch(ctx, target{client: h.local.Client, tapOffByChoice: true}, c)
}

// start replaces the running operator.
func (h *host) start(ctx context.Context, s *surroundings, r resolver, restart RestartPolicy) error {
	spec := s.spec
	defer h.Report.Stage("start")()
	h.watcher.shutDownGracefully(ctx, spec, restart)
	// Ignore cancellation: stopping half-way would leave no operator running.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apply.SettleTimeout)
	defer cancel()
	if err := h.local.Stop(ctx, wire.Stop{}); err != nil {
		return err
	}
	if name, err := os.Hostname(); err == nil {
		h.leases.note(name, false)
	}
	h.leases.note(s.hostname(), s.pod != nil && s.hostname() == s.pod.Name)
	h.leases.release(ctx, "")
	l, err := h.writeFiles(ctx, s, r)
	if err != nil {
		return err
	}
	view, err := h.viewOf(s)
	if err != nil {
		return err
	}

	// Give the file the name that it has in the pod, since client-go derives the operator's field manager from it.
	program := filepath.Join(h.dir, "bin", path.Base(l.Command[0]))
	if err := os.MkdirAll(filepath.Dir(program), 0o700); err != nil {
		return err
	}
	if err := disk.LinkOrCopy(spec.Binary.Path, program); err != nil {
		return err
	}
	process := specOf(spec.Program)
	process.Env, process.Dir = l.Env, spec.Dir
	if spec.Binary.Variant.Cover {
		process.CoverFolder = filepath.Join(h.dir, wire.CoverFolder)
		process.Env = append(slices.Clip(l.Env), wire.EnvCover+"="+process.CoverFolder)
	}
	process.Command = view.Command(append([]string{program}, l.Command[1:]...))
	if spec.Settings.Mode == config.ModeDebug {
		settings := spec.Settings.Debug
		process.Grace = 2 * time.Second
		process.Command = debug.Command(debug.Launch{Self: h.Self, Dlv: settings.Dlv, Socket: h.delveSocket(), Program: program, Args: l.Command[1:],
			SkipGoVersionCheck: settings.SkipGoVersionCheck, View: view})
	}
	_, err = h.local.Start(ctx, process)
	return err
}

// writeFiles opens the tap, and writes the operator's credentials and volumes, which from then on follow the cluster.
// It resolves the launch again, from what r has read, since the tap's address is part of it.
func (h *host) writeFiles(ctx context.Context, s *surroundings, r resolver) (launch, error) {
	h.stopFollowing()
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return launch{}, err
	}
	if err := s.tokens.writeDefault(ctx, h.tokenFile()); err != nil {
		return launch{}, err
	}
	if err := h.writeKubeconfig(ctx, s); err != nil {
		return launch{}, err
	}
	l, err := s.launch(r)
	if err != nil {
		return l, err
	}
	// An emptyDir outlasts a restart of the operator, but not a change that would replace its pod.
	spec := s.spec
	if pod := apply.Digest([]string{apply.Digest(spec.Workload.Deployment), spec.Configuration, spec.Version}); pod != h.volumesOf {
		if err := os.RemoveAll(s.root); err != nil {
			return l, err
		}
		h.volumesOf = pod
	}
	if err := writeVolumes(s.root, l.Volumes); err != nil {
		return l, err
	}
	if err := l.makeHome(h.kubeconfig()); err != nil {
		return l, err
	}
	h.follow(s, l)
	return l, nil
}

// stop returns once no operator runs on this machine.
func (h *host) stop() {
	h.closeSupervisor()
	h.closeRelay()
	h.startedWith, h.build, h.stagedBuild = "", "", ""
}

func (h *host) closeSupervisor() {
	if h.local == nil {
		return
	}
	if h.watcher.follows(h.local.Client) {
		h.watcher.unwatch()
		h.Report.Health(Health{State: api.Stopped})
	}
	h.local.Close()
	h.local = nil
	_ = os.Remove(h.delveSocket())
	h.stopFollowing()
	// Keep the operator's mounted Secrets on disk only while it runs.
	_ = os.RemoveAll(h.mountRoot())
	h.closeRelay()
}

// mountRoot is the folder on this machine that takes the place of the container's root folder.
func (h *host) mountRoot() string { return filepath.Join(h.dir, "root") }

func (h *host) delveSocket() string {
	return filepath.Join(h.RunDir, config.OwnName(h.Checkout, h.Name)+"-delve.sock")
}

func (h *host) kubeconfig() string { return filepath.Join(h.dir, "kubeconfig") }

func (h *host) tokenFile() string { return filepath.Join(h.dir, "token") }

// awaitAccount returns once the operator's ServiceAccount has given a token.
func awaitAccount(ctx context.Context, s *surroundings) error {
	namespace, account := s.operator.Deployment.Namespace, s.tokens.account
	// A new namespace gets its default account later, once the cluster's controllers have started.
	comesLater := func(err error) bool { return apierrors.IsNotFound(err) && account == "default" }
	err := kube.Retry(ctx, apply.SettleTimeout, comesLater, func() error {
		_, err := s.tokens.get(ctx, defaultToken)
		return err
	})
	if err != nil {
		return fmt.Errorf("get a token for the operator's ServiceAccount %s/%s, which the manifests must define: %w", namespace, account, err)
	}
	return nil
}

// proxyFor returns the proxy through which client-go reaches a server when the kubeconfig names none.
// The supervisor on the host has no environment in which to find it.
func proxyFor(server string) string {
	address, err := url.Parse(server)
	if err != nil {
		return ""
	}
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: address})
	if err != nil || proxy == nil {
		return ""
	}
	return proxy.String()
}

// writeKubeconfig writes the operator's kubeconfig. It points at the tap or, if that is off, at the API server,
// and so does the in-cluster configuration.
func (h *host) writeKubeconfig(ctx context.Context, s *surroundings) error {
	spec := s.spec
	private, err := clientcmd.LoadFromFile(h.Cluster.Info().Kubeconfig)
	if err != nil {
		return err
	}
	server, tapSpec := private.Clusters[private.Contexts[private.CurrentContext].Cluster], spec.Tap.Spec
	if spec.Tap.enabled() {
		tapSpec.Upstream, tapSpec.CA = server.Server, server.CertificateAuthorityData
		tapSpec.ServerName, tapSpec.Insecure = server.TLSServerName, server.InsecureSkipTLSVerify
		tapSpec.Proxy = cmp.Or(server.ProxyURL, proxyFor(server.Server))
	}
	address, err := h.local.OpenTap(ctx, tapSpec)
	if err != nil {
		return err
	} else if address != "" {
		server = &clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: spec.Tap.Trust}
	}
	if err := s.pointAt(server); err != nil {
		return err
	}
	const name = "devloop"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: h.tokenFile()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: spec.Workload.Deployment.Namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return disk.WritePrivate(h.kubeconfig(), content)
}
