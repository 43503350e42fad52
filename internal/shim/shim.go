// Package shim keeps a test suite that sets up its own world on devloop's cluster and build. It puts stand-ins for kind,
// docker, make, kubectl and the like first on the suite's PATH. They skip the steps that would build, deploy or remove
// the operator or the cluster, record those steps, and pass every other call to the real program.
package shim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// Options describe one process of a suite, and the world that devloop has made for it.
type Options struct {
	// Self is devloop's executable. Its main must call RunChild first.
	Self        string
	Project     *config.Project
	Cluster     api.Cluster
	CertManager api.CertManager
	// Env is the process's environment. Its KUBECONFIG must be an existing file that only this process uses, since the
	// contexts that the suite asks for are added to it.
	Env []string
	// UserEnv is devloop's own environment. The kubeconfigs to which it leads are never written.
	UserEnv []string
}

// Step is something that a suite asked for, and that was not done.
type Step struct {
	// Command leaves out flags and variables, whose values may be secret.
	Command, Reason string
}

// Folder holds the stand-ins of one process, and what they have recorded.
type Folder struct {
	// Env holds the variables to append to Options.Env.
	Env []string
	dir string
}

// The files in a Folder.
const (
	binFolder      = "bin"
	worldFile      = "world.json"
	recordsFile    = "records.jsonl"
	kubeconfigFile = "kubeconfig"
	// contextMark, followed by a context's name, is a file that shows that the process's kubeconfig has that context.
	contextMark = "context-"
)

// skipCertManager is the variable by which kubebuilder's suite leaves out cert-manager.
const skipCertManager = "CERT_MANAGER_INSTALL_SKIP"

// world is what the stand-ins know of Options.
type world struct {
	Dir, StateDir string
	// Mains and Images are those of the operators. Manifests are the files and folders from which devloop deploys them.
	Mains, Images, Manifests, Releases, Tags []string
	Cluster                                  api.Cluster
	CertManager                              api.CertManager
	// Path is the PATH without the stand-ins.
	Path, Kubeconfig string
	UserKubeconfigs  []string
}

func newWorld(o Options) world {
	p := o.Project
	w := world{
		Dir: p.Dir, StateDir: config.Root{Path: p.Root}.StateDir(), Tags: p.Build.Tags, Cluster: o.Cluster, CertManager: o.CertManager,
		// This is where kubebuilder writes the operator's chart.
		Manifests: []string{filepath.Join(p.Dir, "dist", "chart")},
		Path:      child.Getenv(o.Env, "PATH"), Kubeconfig: child.Getenv(o.Env, "KUBECONFIG"),
		UserKubeconfigs: []string{homeKubeconfig(o.UserEnv)},
	}
	for _, file := range filepath.SplitList(child.Getenv(o.UserEnv, "KUBECONFIG")) {
		w.UserKubeconfigs = append(w.UserKubeconfigs, disk.Absolute(file))
	}
	for _, operator := range p.AllOperators() {
		w.Mains, w.Images = append(w.Mains, operator.Main), append(w.Images, cmp.Or(operator.Image, "controller"))
	}
	for _, m := range p.Manifests {
		if m.Helm != nil {
			w.Manifests, w.Releases = append(w.Manifests, m.Helm.Chart), append(w.Releases, cmp.Or(m.Helm.Release, filepath.Base(m.Helm.Chart)))
		} else if m.Command == nil {
			w.Manifests = append(w.Manifests, cmp.Or(m.Kustomize, m.Files))
		}
	}
	if child.Getenv(o.Env, skipCertManager) == "false" {
		w.CertManager = ""
	} else if !o.Cluster.RunsPods() {
		w.CertManager = api.CertManagerReplaced
	}
	return w
}

// New makes the stand-ins for one process, in a new folder below parent, or below the system's folder for temporary files
// if parent is "". It runs no program, so it is cheap. Call Remove when the process has ended.
func New(parent string, o Options) (*Folder, error) {
	if strings.ContainsRune(parent, filepath.ListSeparator) {
		return nil, fmt.Errorf("%s cannot be on PATH, because it has a colon", parent)
	}
	dir, err := os.MkdirTemp(parent, "devloop-shim-")
	if err != nil {
		return nil, err
	}
	f, w := &Folder{dir: disk.Absolute(dir)}, newWorld(o)
	f.Env = []string{"PATH=" + strings.TrimSuffix(filepath.Join(f.dir, binFolder)+":"+w.Path, ":")}
	// An operator that imports cert-manager's API may need the real one for objects that it makes itself.
	module, _ := os.ReadFile(filepath.Join(w.Dir, "go.mod"))
	if child.Getenv(o.Env, skipCertManager) == "" && (w.CertManager != "" || !bytes.Contains(module, []byte("/cert-manager"))) {
		f.Env = append(f.Env, skipCertManager+"=true")
	}
	// kubebuilder's suite runs the kind that this variable names.
	if isOwnKind(child.Getenv(o.Env, "KIND")) {
		f.Env = append(f.Env, "KIND=kind")
	}
	if err := f.write(w, o); err != nil {
		return nil, errors.Join(fmt.Errorf("make the stand-ins for the suite's programs: %w", err), f.Remove())
	}
	return f, nil
}

// kubectlScript starts devloop only for the few calls that may be skipped, or that name a context for the first time.
const kubectlScript = `devloop_args=" $* "
case $devloop_args in *context[=\ ]kind-* | *context[=\ ]k3d-*)
	devloop_context=${devloop_args##*context[= ]}
	[ -e %[3]s"${devloop_context%%%% *}" ] || exec %[1]s "$@"
esac
case $devloop_args in
*' -- '*) ;;
*[/=n\ ]cert-manager[/\ ]* | *' -k'[=\ ]* | *' --kustomize'*) exec %[1]s "$@"
esac
exec %[2]s "$@"`

// devloopScript leaves a private copy of the work tree, which devloop would take for another checkout.
const devloopScript = `case $(pwd -P) in %s/*) cd %s || exit; esac
PATH=%s exec %s "$@"`

func (f *Folder) write(w world, o Options) error {
	quote := shellescape.Quote
	scripts := map[string]string{"devloop": fmt.Sprintf(devloopScript, quote(w.copies()), quote(w.Dir), quote(w.Path), quote(o.Self))}
	for name := range programs {
		path, _ := child.LookPath(o.Env, name)
		if assets := child.Getenv(o.Env, "KUBEBUILDER_ASSETS"); name == "kubectl" && path == "" {
			path, _ = child.LookPath([]string{"PATH=" + assets}, name)
		}
		standIn := shellescape.QuoteCommand([]string{o.Self, shimArg, f.dir, name, path})
		switch {
		case name == "kubectl" && path != "":
			scripts[name] = fmt.Sprintf(kubectlScript, standIn, quote(path), quote(filepath.Join(f.dir, contextMark)))
		// e2e-framework installs these three if it finds none, and the real one would make another cluster.
		case path != "", name == "kind", name == "k3d", name == "kwokctl", name == "helm" && w.Releases != nil:
			scripts[name] = "exec " + standIn + ` "$@"`
		}
	}
	settings, err := json.Marshal(w)
	err = errors.Join(err, os.WriteFile(filepath.Join(f.dir, worldFile), settings, 0o600), os.Mkdir(filepath.Join(f.dir, binFolder), 0o700))
	if w.Kubeconfig != "" {
		err = errors.Join(err, saveKubeconfig(w.Kubeconfig, filepath.Join(f.dir, kubeconfigFile)))
	}
	// A child that another goroutine forks would hold a script open for writing, and the script could then not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for name, script := range scripts {
		err = errors.Join(err, os.WriteFile(filepath.Join(f.dir, binFolder, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	}
	return err
}

// Skipped returns the steps that were skipped so far, in order and each once. It may be called while the process runs: a
// later result starts with an earlier one.
func (f *Folder) Skipped() (steps []Step) {
	for _, r := range readRecords(f.dir) {
		if !slices.Contains(steps, r.Step) {
			steps = append(steps, r.Step)
		}
	}
	return steps
}

// Deploys counts the skipped steps that would have deployed the operator, repeats included.
func (f *Folder) Deploys() (n int) {
	for _, r := range readRecords(f.dir) {
		if r.Reason == reasonDeployed && !removes.MatchString(r.Command) {
			n++
		}
	}
	return n
}

// Remove deletes the folder.
func (f *Folder) Remove() error { return os.RemoveAll(f.dir) }

// record is a line of recordsFile.
type record struct {
	Step
	Made made
}

// made is what the suite believes that its skipped steps have made.
type made struct {
	Images, Clusters, Releases []string
	CertManager                bool
}

func (m *made) add(more made) {
	m.Images, m.Clusters, m.Releases = append(m.Images, more.Images...), append(m.Clusters, more.Clusters...), append(m.Releases, more.Releases...)
	m.CertManager = m.CertManager || more.CertManager
}

// readRecords leaves out a last line that is still being written.
func readRecords(dir string) (records []record) {
	content, _ := os.ReadFile(filepath.Join(dir, recordsFile))
	for line := range bytes.Lines(content) {
		var r record
		if json.Unmarshal(line, &r) == nil {
			records = append(records, r)
		}
	}
	return records
}
