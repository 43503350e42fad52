package shim

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestMain(m *testing.M) {
	if code, handled := RunChild(os.Args[1:], os.Environ(), os.Stdin, os.Stdout, os.Stderr); handled {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

var (
	onKind     = api.Cluster{Name: "dev", Provider: config.ProviderKind, Engine: "docker", Arch: "amd64"}
	onEmbedded = api.Cluster{Name: "dev", Provider: config.ProviderEmbedded}
	onExisting = api.Cluster{Name: "staging", Provider: config.ProviderExisting}
)

const (
	mainFile   = "package main\n\nfunc main() { println() }\n"
	kubeconfig = `{apiVersion: v1, kind: Config, current-context: own, users: [{name: u, user: {token: t}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}], contexts: [{name: own, context: {cluster: c, user: u, namespace: given}}]}`
)

var projectFiles = map[string]string{
	".gitignore":                        "bin/\n*.out\n",
	"go.mod":                            "module example.com/op\n",
	"cmd/main.go":                       mainFile,
	"cmd/agent/main.go":                 mainFile,
	"Dockerfile":                        "FROM golang\nARG MAIN=cmd/main.go\nRUN go build -o manager ${MAIN}\nENTRYPOINT [\"/manager\"]\n",
	"test/helper/Dockerfile":            "FROM golang\nCOPY test/helper cmd\nRUN go build -o manager cmd/main.go\n",
	"config/default/kustomization.yaml": "resources: []\n",
	"Makefile":                          makefile,
}

const makefile = `IMG ?= controller:latest
TOOL ?= docker
FILE ?= Dockerfile
LOCALBIN ?= $(shell pwd)/bin
KIND ?= $(LOCALBIN)/kind
KUSTOMIZE ?= $(LOCALBIN)/kustomize
.PHONY: docker-build deploy install test-e2e
docker-build: ## Build the image.
	$(TOOL) build $(if $(BASE),--build-arg BASE=$(BASE)) -f $(FILE) -t ${IMG} .
docker-push:
	$(TOOL) push ${IMG}
helper-image: FILE = test/helper/Dockerfile
helper-image: docker-build
image-build: unit
	docker build -t $(IMG) .
unit:
	go test ./...
install: $(KUSTOMIZE)
	@out="$$( "$(KUSTOMIZE)" build config/crd || true )"; \
	if [ -n "$$out" ]; then echo "$$out" | "kubectl" apply -f -; fi
uninstall:
	rm $(GOBIN)/op
deploy deploy-secure:
	cd config/manager && $(KUSTOMIZE) edit set image controller=${IMG}
	$(KUSTOMIZE) build config/default | kubectl apply -f -
undeploy:
	./hack/undeploy.sh
deploy-samples:
	$(KUSTOMIZE) build config/samples | kubectl apply -f -
deploy-and-probe:
	$(KUSTOMIZE) build config/default | kubectl apply -f - && ./hack/probe.sh
kind-down:
	./hack/kind-down.sh
$(KIND):
	exit 9
test-e2e: docker-build install deploy $(KIND)
	@$(KIND) create cluster --name e2e
	@$(KIND) load docker-image $(IMG)
	@$(MAKE) -s undeploy
	@echo the tests ran; exit $(STATUS)
tool:
	@mkdir -p bin && echo v1 >bin/tool-v1 && ln -sf $(LOCALBIN)/tool-v1 bin/tool && echo $(LOCALBIN)/tool
here:
	@echo edit >>$(PWD)/go.mod
script:
	@$$SCRIPT
`

// suite is a project in a git repository, with a PATH that has only a few real programs and the fakes that a test adds.
type suite struct {
	t *testing.T
	Options
	home, dir string
	folder    *Folder
}

func newSuite(t *testing.T, cluster api.Cluster) *suite {
	t.Parallel()
	home := resolved(t.TempDir())
	s := &suite{t: t, home: home, dir: filepath.Join(home, "src", "op")}
	self, err := os.Executable()
	s.check(err)
	for name, content := range projectFiles {
		s.write(name, content)
	}
	s.write("../../proxy", kubeconfig)
	s.check(os.Mkdir(filepath.Join(home, "path"), 0o700))
	for _, name := range strings.Fields("sh make git cat mkdir ln rm mv grep readlink mkfifo echo pwd sed touch find") {
		path, err := exec.LookPath(name)
		s.check(err)
		s.check(os.Symlink(path, filepath.Join(home, "path", name)))
	}
	env := []string{"HOME=" + home, "PATH=" + filepath.Join(home, "path"), "GORACE=atexit_sleep_ms=0"}
	s.Options = Options{Self: self, CacheDir: filepath.Join(home, "cache"), Cluster: cluster, Env: append(env, "KUBECONFIG="+filepath.Join(home, "proxy")), UserEnv: env,
		Project: &config.Project{Root: s.dir, Dir: s.dir, Operator: config.Operator{Main: filepath.Join(s.dir, "cmd")},
			Manifests: []config.Manifest{{Kustomize: filepath.Join(s.dir, "config", "default")}}}}
	return s
}

func (s *suite) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *suite) write(name, content string) {
	s.t.Helper()
	s.check(os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o755))
	// Some of these files are run, which fails while a child of another test has them open.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	s.check(os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o755))
}

// fake installs a program that records its calls in $HOME/calls, and then runs script.
func (s *suite) fake(name, script string) {
	s.write("../../path/"+name, "#!/bin/sh\necho "+name+" \"$*\" >>\"$HOME/calls\"\n"+script+"\n")
}

func (s *suite) commit() {
	s.expect("git init -q 2>/dev/null && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first", "")
	// The stand-ins were made outside a repository.
	s.folder = nil
}

// expect runs a script with the stand-ins, and compares its standard output. The script must succeed.
func (s *suite) expect(script, want string) {
	s.t.Helper()
	if s.folder == nil {
		var err error
		s.folder, err = New(s.home, s.Options)
		s.check(err)
	}
	var stderr strings.Builder
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, slices.Concat(s.Env, s.folder.Env), &stderr
	out, err := cmd.Output()
	if got := strings.TrimSpace(string(out)); err != nil || got != want {
		s.t.Fatalf("%s\nprinted %q, want %q; error %v\n%s", script, got, want, err, &stderr)
	}
}

func (s *suite) expectSkipped(want ...string) {
	s.t.Helper()
	var got []string
	for _, step := range s.folder.Skipped() {
		got = append(got, step.Command)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("skipped steps (-want +got):\n%s", diff)
	}
}

// rules returns the rules for a call in the project's folder, after the suite has "built" op:test.
func (s *suite) rules() rules {
	return rules{settings: newSettings(s.home, s.Options), cwd: s.dir, made: made{Images: []string{"op:test"}, Releases: []string{"mine"}}}
}
