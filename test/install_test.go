package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/testenv"
)

const module = "github.com/devloop-k8s/devloop"

func TestInstall(t *testing.T) {
	if os.Getenv("DEVLOOP_TEST_INSTALL") != "1" {
		t.Skip("it builds devloop twice more; run `make test-install`")
	}
	testenv.RequireKind(t)
	for _, way := range []struct {
		name    string
		install func(*project) (binary, version string)
	}{{"archive", (*project).unpackArchive}, {"go install", (*project).goInstall}} {
		t.Run(way.name, func(t *testing.T) {
			devloop, version := way.install(newProject(t))
			p := newScaffold(t)
			p.moveDebugPorts()
			contains(t, p.sh(devloop, "version"), version)
			p.sh(devloop, "doctor")
			awaitGreeting := func(greeting string) {
				p.awaitField(p.resource(widgetVersion, "Widget", "default"), "sample", "metadata.annotations.greeting", greeting)
			}
			p.sh(devloop, "up", "--detach", "--cluster", "kind")
			p.mustApply(widget("sample", "{}"))
			awaitGreeting("hello")
			p.greetWidgets("saved")
			awaitGreeting("saved")
			p.sh(devloop, "down")
			p.wantNoCluster()
		})
	}
}

// unpackArchive makes this platform's archive, with the flags that share the build cache.
func (p *project) unpackArchive() (binary, version string) {
	const stamp = "v0.0.0-test"
	name := fmt.Sprintf("devloop-%s-%s-%s", stamp, runtime.GOOS, runtime.GOARCH)
	p.sh("make", "-C", repository, "dist", "VERSION="+stamp, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "DIST_FLAGS=", "DIST_DIR="+p.dir)
	if got, want := p.read("checksums.txt"), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(p.read(name+".tar.gz"))), name); got != want {
		p.t.Errorf("the checksums are %q; want %q", got, want)
	}
	p.sh("tar", "-xzf", name+".tar.gz")
	contains(p.t, p.read(name+"/LICENSE"), "Apache License")
	contains(p.t, p.read(name+"/README.md"), "# devloop")
	return p.path(name + "/devloop"), "devloop " + stamp + ","
}

// goInstall installs the last commit with no network: git reads this repository in place of the
// published one, and the module cache stands in for the proxy.
func (p *project) goInstall() (binary, version string) {
	commit := strings.TrimSpace(p.sh("git", "-C", repository, "rev-parse", "HEAD"))
	downloads := filepath.Join(strings.TrimSpace(p.sh("go", "env", "GOMODCACHE")), "cache", "download")
	p.env = append(p.env, "GOBIN="+p.dir, "GOPRIVATE="+module, "GOPROXY=file://"+downloads, "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	p.sh("go", "install", module+"/cmd/devloop@"+commit)
	// A commit with a tag goes by that name.
	version = strings.TrimSpace(p.sh("go", "list", "-m", "-f", "{{.Version}}", module+"@"+commit))
	return p.path("devloop"), "devloop " + version + ","
}
