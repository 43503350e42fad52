package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

const (
	embeddedStartTimeout = 2 * time.Minute
	// embeddedRecheckTimeout is how long live processes may fail to answer before they are restarted.
	embeddedRecheckTimeout = 30 * time.Second
)

// embedded is a control plane of three host processes: etcd, the API server and the controller manager. All its state is
// in files, so that any devloop process can take it over.
type embedded struct {
	o   Options
	dir string
}

func newEmbedded(o Options) *embedded {
	return &embedded{o: o, dir: filepath.Join(o.StateDir, "embedded")}
}

func (e *embedded) Info() Info {
	return Info{Name: e.o.Config.Name, Provider: config.ProviderEmbedded, Arch: runtime.GOARCH, Kubeconfig: KubeconfigPath(e.o.StateDir)}
}

func (e *embedded) Images() ImageStore { return nil }

func (e *embedded) path(names ...string) string {
	return filepath.Join(append([]string{e.dir}, names...)...)
}

func (e *embedded) process(name string) process {
	p := process{name: name, log: e.path(name + ".log"), pidFiles: []string{e.path(name + ".pid")}}
	// Keep two pid files: the first moves with the checkout, and the one in the cache survives a deleted .devloop.
	if dir := e.runDir(); dir != "" {
		p.pidFiles = append(p.pidFiles, filepath.Join(dir, name+".pid"))
	}
	return p
}

func (e *embedded) runDir() string {
	if e.o.CacheDir == "" || e.o.CheckoutID == "" {
		return ""
	}
	return filepath.Join(e.o.CacheDir, "embedded", e.o.CheckoutID)
}

// stoppedPrograms returns the programs that are not running.
func (e *embedded) stoppedPrograms() []string {
	return slices.DeleteFunc(slices.Clone(programNames), func(name string) bool { return e.process(name).running() })
}

// exists reports whether there is an embedded cluster, from its data and its processes, not from the record.
func (e *embedded) exists() bool {
	return disk.Exists(e.path(etcdData)) || len(e.stoppedPrograms()) < len(programNames)
}

func (e *embedded) Ensure(ctx context.Context) error {
	if err := os.MkdirAll(e.dir, 0o700); err != nil {
		return err
	}
	unlock, err := lockState(ctx, e.o)
	if err != nil {
		return err
	}
	defer unlock()
	// A moved checkout has no valid record. Its processes need a restart, because they use the old paths.
	_, err = readRecord(e.o.StateDir)
	if err == nil && len(e.stoppedPrograms()) == 0 && credentialsComplete(e.path(pkiFolder)) {
		if ports, err := e.readPorts(); err == nil && e.waitReady(ctx, ports, embeddedRecheckTimeout) == nil {
			return nil
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	programs, err := findPrograms(ctx, e.o)
	if err != nil {
		return err
	}
	verb := "creating"
	if disk.Exists(e.path(etcdData)) {
		verb = "restarting"
	}
	e.o.progressf(ctx, "%s the embedded cluster %s", verb, e.o.Config.Name)
	if err := writeRecord(e.o.StateDir, record{Info: e.Info()}); err != nil {
		return err
	}
	// Retry, because another program can take a port after it is chosen and before it is bound.
	const attempts = 3
	for attempt := 1; ; attempt++ {
		err = e.restart(ctx, programs)
		if err == nil {
			return nil
		}
		err = errors.Join(err, e.stop(context.WithoutCancel(ctx)))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if attempt == attempts || !strings.Contains(err.Error(), "address already in use") {
			return fmt.Errorf("start the embedded cluster: %w\nits logs are in %s; remove the cause, or %s", err, e.dir, adviceDown)
		}
	}
}

// restart replaces all three processes, which takes hardly longer than replacing one. It starts each only when the
// previous one answers, because they wait a second before retrying a refused connection.
func (e *embedded) restart(ctx context.Context, programs map[string]string) error {
	if err := e.stop(ctx); err != nil {
		return err
	}
	if err := ensureCredentials(e.path(pkiFolder)); err != nil {
		return err
	}
	before, _ := e.readPorts()
	ports, err := choosePorts(before)
	if err != nil {
		return err
	}
	if err := disk.WriteJSON(e.path(portsFile), ports); err != nil {
		return err
	}
	client, kubeconfig, err := e.connect(ports.APIServer)
	if err != nil {
		return err
	}
	if err := disk.WritePrivate(e.path(controllerManagerKubeconfig), kubeconfig); err != nil {
		return err
	}

	if err := e.process(etcd).start(programs[etcd], e.etcdArgs(ports)); err != nil {
		return err
	}
	err = e.await(ctx, embeddedStartTimeout, programNames[:1], func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(ports.Etcd))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		return err
	}
	if err := e.process(apiServer).start(programs[apiServer], e.apiServerArgs(ports)); err != nil {
		return err
	}
	err = e.await(ctx, embeddedStartTimeout, programNames[:2], func(ctx context.Context) error {
		return checkPath(ctx, client, "/readyz")
	})
	if err != nil {
		return err
	}
	if err := e.process(controllerManager).start(programs[controllerManager], e.managerArgs(ports)); err != nil {
		return err
	}
	return e.waitReady(ctx, ports, embeddedStartTimeout)
}

// await polls check, but gives up at once when one of the named processes has ended.
func (e *embedded) await(ctx context.Context, timeout time.Duration, names []string, check func(context.Context) error) error {
	return poll(ctx, timeout, pollInterval/2, func(ctx context.Context) error {
		for _, name := range names {
			if p := e.process(name); !p.running() {
				return permanentError{fmt.Errorf("%s exited:\n%s", name, p.lastOutput())}
			}
		}
		return check(ctx)
	})
}

// waitReady waits until the cluster can be used, and then writes the private kubeconfig.
func (e *embedded) waitReady(ctx context.Context, ports ports, timeout time.Duration) error {
	api, kubeconfig, err := e.connect(ports.APIServer)
	if err != nil {
		return err
	}
	manager, _, err := e.connect(ports.ControllerManager)
	if err != nil {
		return err
	}
	err = e.await(ctx, timeout, programNames, func(ctx context.Context) error {
		if err := checkPath(ctx, api, "/readyz"); err != nil {
			return fmt.Errorf("%s: %w", apiServer, err)
		}
		if err := checkPath(ctx, manager, "/healthz"); err != nil {
			return fmt.Errorf("%s: %w", controllerManager, err)
		}
		// Create the default ServiceAccount now. The controller manager does so only once all its controllers run.
		accounts := api.ServiceAccounts(metav1.NamespaceDefault)
		_, err := accounts.Get(ctx, "default", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
		}
		return err
	})
	if err != nil {
		return err
	}
	path := KubeconfigPath(e.o.StateDir)
	if current, _ := os.ReadFile(path); bytes.Equal(current, kubeconfig) {
		return os.Chmod(path, 0o600)
	}
	return disk.WritePrivate(path, kubeconfig)
}

func (e *embedded) stop(ctx context.Context) error {
	var errs []error
	for _, name := range slices.Backward(programNames) {
		errs = append(errs, e.process(name).kill(ctx))
	}
	return errors.Join(errs...)
}

// delete stops the processes and removes their files. It returns name, or "" if there was no cluster.
func (e *embedded) delete(ctx context.Context, name string) (deleted string, err error) {
	if e.exists() {
		deleted = name
		e.o.progressf(ctx, "deleting the embedded cluster %s", name)
	}
	if err := e.stop(ctx); err != nil {
		return "", err
	}
	return deleted, errors.Join(os.RemoveAll(e.dir), os.RemoveAll(e.runDir()))
}
