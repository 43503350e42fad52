// Package shim makes a test suite use devloop's cluster and build, instead of making its own. It puts stand-ins for kind,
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

// Options describe one process of a suite, and what devloop has deployed for it.
type Options struct {
	// Self is devloop's executable. Its main must call RunChild first.
	Self string
	// CacheDir gets the private copies of the work tree. If it is "", the Folder does.
	CacheDir    string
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
	settingsFile   = "settings.json"
	recordsFile    = "records.jsonl"
	kubeconfigFile = "kubeconfig"
)

// skipCertManager is the variable by which kubebuilder's suite leaves out cert-manager.
const skipCertManager = "CERT_MANAGER_INSTALL_SKIP"

// settings are what the stand-ins need of Options.
type settings struct {
	// Folder is the path of the Folder, Dir that of the project, and Top that of its git work tree.
	Folder, Dir, Top string
	// Copies has the private copies of the work tree, each at NUMBER/NAME. It must not be in the project, where
	// controller-gen would read a copy as one more module, and generate from both.
	Copies string
	// Mains and Images are those of the operators. Manifests are the files and folders from which devloop deploys them.
	Mains, Images, Manifests, Releases, Tags []string
	Cluster                                  api.Cluster
	CertManager                              api.CertManager
	// Path is the PATH without the stand-ins.
	Path, Kubeconfig string
	UserKubeconfigs  []string
}

func newSettings(folder string, o Options) settings {
	p := o.Project
	s := settings{
		Folder: folder, Dir: p.Dir, Top: filepath.Dir(disk.FindUp(p.Dir, ".git")), Copies: filepath.Join(resolved(cmp.Or(o.CacheDir, folder)), "trees", p.ID),
		Tags: p.Build.Tags, Cluster: o.Cluster, CertManager: o.CertManager,
		// This is where kubebuilder writes the operator's chart.
		Manifests: []string{filepath.Join(p.Dir, "dist", "chart")},
		Path:      child.Getenv(o.Env, "PATH"), Kubeconfig: child.Getenv(o.Env, "KUBECONFIG"),
		UserKubeconfigs: []string{homeKubeconfig(o.UserEnv)},
	}
	for _, file := range filepath.SplitList(child.Getenv(o.UserEnv, "KUBECONFIG")) {
		s.UserKubeconfigs = append(s.UserKubeconfigs, disk.Absolute(file))
	}
	for _, operator := range p.AllOperators() {
		s.Mains, s.Images = append(s.Mains, operator.Main), append(s.Images, cmp.Or(operator.Image, "controller"))
	}
	for _, m := range p.Manifests {
		if m.Helm != nil {
			s.Manifests, s.Releases = append(s.Manifests, m.Helm.Chart), append(s.Releases, cmp.Or(m.Helm.Release, filepath.Base(m.Helm.Chart)))
		} else if m.Command == nil {
			s.Manifests = append(s.Manifests, cmp.Or(m.Kustomize, m.Files))
		}
	}
	if child.Getenv(o.Env, skipCertManager) == "false" {
		s.CertManager = ""
	} else if !o.Cluster.RunsPods() {
		s.CertManager = api.CertManagerReplaced
	}
	return s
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
	f := &Folder{dir: disk.Absolute(dir)}
	s := newSettings(f.dir, o)
	f.Env = []string{"PATH=" + strings.TrimSuffix(filepath.Join(f.dir, binFolder)+":"+s.Path, ":")}
	// An operator that imports cert-manager's API may need the real one for objects that it makes itself.
	module, _ := os.ReadFile(filepath.Join(s.Dir, "go.mod"))
	if child.Getenv(o.Env, skipCertManager) == "" && (s.CertManager != "" || !bytes.Contains(module, []byte("/cert-manager"))) {
		f.Env = append(f.Env, skipCertManager+"=true")
	}
	// kubebuilder's suite runs the kind that this variable names.
	if ownKind.MatchString(child.Getenv(o.Env, "KIND")) {
		f.Env = append(f.Env, "KIND=kind")
	}
	if err := writeFolder(s, o); err != nil {
		return nil, errors.Join(fmt.Errorf("make the stand-ins for the suite's programs: %w", err), f.Remove())
	}
	return f, nil
}

// devloopScript leaves a private copy of the work tree, which devloop would take for another checkout.
const devloopScript = `case $(pwd -P) in %s/*) cd %s || exit; esac
PATH=%s exec %s "$@"`

// scriptFor returns the shell script that stands in for a program, or "" if the program is to stay missing.
func scriptFor(s settings, o Options, name string) string {
	path, _ := child.LookPath(o.Env, name)
	if name == "kubectl" && path == "" {
		path, _ = child.LookPath([]string{"PATH=" + child.Getenv(o.Env, "KUBEBUILDER_ASSETS")}, name)
	}
	// e2e-framework installs kind, k3d or kwokctl if it finds none, and the real one would make another cluster.
	if path == "" && !oneOf("kind k3d kwokctl")(name) && (name != "helm" || s.Releases == nil) {
		return ""
	}
	standIn, only := "exec "+shellescape.QuoteCommand([]string{o.Self, shimArg, s.Folder, name, path})+` "$@"`, programs[name].only
	if only == "" {
		return standIn
	} else if name == "kubectl" && s.CertManager == api.CertManagerReplaced {
		only += `|*' -f'*|*' --filename'*`
	}
	return fmt.Sprintf("case \" $* \" in %s) %s; esac\nexec %s \"$@\"", only, standIn, shellescape.Quote(path))
}

func writeFolder(s settings, o Options) error {
	quote := shellescape.Quote
	scripts := map[string]string{"devloop": fmt.Sprintf(devloopScript, quote(s.Copies), quote(s.Dir), quote(s.Path), quote(o.Self))}
	for name := range programs {
		if script := scriptFor(s, o, name); script != "" {
			scripts[name] = script
		}
	}
	content, err := json.Marshal(s)
	err = errors.Join(err, os.WriteFile(filepath.Join(s.Folder, settingsFile), content, 0o600), os.Mkdir(filepath.Join(s.Folder, binFolder), 0o700))
	if s.Kubeconfig != "" {
		err = errors.Join(err, saveKubeconfig(s.Kubeconfig, filepath.Join(s.Folder, kubeconfigFile)))
	}
	// A child that another goroutine forks would hold a script open for writing, and the script could then not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for name, script := range scripts {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.Folder, binFolder, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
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

// made is what skipped steps would have made. Later steps that use it are skipped too.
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
