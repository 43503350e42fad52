package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/testenv"
)

// newPeer is a contender for another tool than devloop, with the name of a base image in the engine.
// Only a way that waits out a lease keeps the scaffold's leader election.
func newPeer(b *testing.B, w *way) (e *contender, base string) {
	e = newContender(b)
	e.env = append(e.env, "KUBECONFIG="+arena.kubeconfig, "KUBECACHEDIR="+b.TempDir())
	if !w.leased {
		e.edit(managerFile, ` *- --leader-elect\n`, "")
	}
	// Drop the command, so that the image's entry point runs.
	e.edit(managerFile, `- command:\s+- /manager\s+`, "- ")

	if e.exec("docker", "image", "inspect", testenv.Image()).code != 0 {
		e.sh("docker", "pull", testenv.Image())
	}
	// ko looks in the engine only for a name under ko.local.
	base = fmt.Sprintf("ko.local/%s-%s", arena.name, e.name)
	e.sh("docker", "tag", testenv.Image(), base)
	b.Cleanup(func() { e.sh("docker", "rmi", base) })
	return e, base
}

// writeManifests renders the scaffold's manifests into operator.yaml.
func (e *contender) writeManifests(image string) {
	e.edit(managerFile, `image: controller:latest`, "image: "+image)
	rendered, err := e.render().AsYaml()
	must(e.b, err)
	e.write("operator.yaml", string(rendered))
}

// byKo runs `ko build` into kind and then `kubectl set image`.
func byKo(b *testing.B, w *way) func() time.Duration {
	e, base := newPeer(b, w)
	e.env = append(e.env, "KO_DOCKER_REPO=kind.local", "KIND_CLUSTER_NAME="+arena.name, "KO_DEFAULTBASEIMAGE="+base,
		"KO_GO_PATH="+e.script("go-untrimmed.sh", "go-untrimmed"))
	if !w.leased {
		// With no lease the first write does not wait for the probe. Only the old pod's end does, and so the next sample.
		e.edit(managerFile, `initialDelaySeconds: 5\s+periodSeconds: 10`, "initialDelaySeconds: 2\n          periodSeconds: 2")
	}
	build := func() string {
		return strings.TrimSpace(e.sh("ko", "build", "--sbom=none", "--image-user=65532", "./cmd"))
	}
	e.writeManifests(build())
	e.sh("kubectl", "apply", "--server-side", "--filename", "operator.yaml")
	e.giveWork()
	return func() time.Duration {
		saved, written := e.save(changeConstant, func() {
			e.sh("kubectl", "set", "image", "--namespace", e.namespace(), "deployment/"+e.name+"-controller-manager", "manager="+build())
		})
		e.onlyPod()
		return written.Sub(saved)
	}
}

// byTilt leaves `tilt up` running on the Tiltfile in testdata/bench.
func byTilt(b *testing.B, w *way) func() time.Duration {
	e, base := newPeer(b, w)
	image := fmt.Sprintf("tilt.local/%s-%s", arena.name, e.name)
	// A sync writes to the container's files, and would be throttled by its limits.
	e.edit(managerFile, `readOnlyRootFilesystem: true`, "readOnlyRootFilesystem: false")
	e.edit(managerFile, `limits:\s+cpu: \S+\s+memory: \S+\s+`, "")
	e.writeManifests(image)
	e.install("bench/Tiltfile", "Tiltfile")
	e.install("bench/Dockerfile", "tilt/Dockerfile")
	e.install("bench/restart.sh", "tilt/app/restart.sh")
	b.Cleanup(func() {
		for name := range strings.FieldsSeq(e.sh("docker", "images", "--format", "{{.Repository}}:{{.Tag}}", image)) {
			e.sh("docker", "rmi", name)
		}
	})
	e.startTilt("BENCH_IMAGE="+image, "BENCH_BASE="+base)
	e.giveWork()
	container := func() string { return e.onlyPod().Status.ContainerStatuses[0].ContainerID }
	return func() time.Duration {
		before := container()
		saved, written := e.save(changeConstant, nil)
		if container() != before {
			b.Fatal("Tilt replaced the container, so this was no live update")
		}
		return written.Sub(saved)
	}
}

// startTilt runs Tilt until the benchmark ends, with none of the user's state and with analytics off.
func (e *contender) startTilt(env ...string) {
	b, state := e.b, e.b.TempDir()
	// Tilt asks its cloud for news whatever its settings say.
	cloud := httptest.NewServer(http.NotFoundHandler())
	b.Cleanup(cloud.Close)
	env = append(env, "TILT_DISABLE_ANALYTICS=1", "TILT_CLOUD_ADDRESS="+cloud.Listener.Addr().String(), "TILT_DEV_DIR="+state)
	// Pin Go's folders, whose defaults would follow the changed home folder.
	for _, name := range []string{"GOCACHE", "GOENV"} {
		env = append(env, name+"="+strings.TrimSpace(e.sh("go", "env", name)))
	}
	for _, name := range []string{"CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "STATE_HOME", "RUNTIME_DIR"} {
		env = append(env, "XDG_"+name+"="+state)
	}
	log, err := os.Create(filepath.Join(state, "log"))
	must(b, err)
	defer func() { _ = log.Close() }()
	tilt := e.command("tilt", "up", "--stream", "--host", "127.0.0.1", "--port", fmt.Sprint(freePort(b)))
	tilt.Env, tilt.Stdout, tilt.Stderr = append(tilt.Environ(), env...), log, log
	must(b, tilt.Start())
	b.Cleanup(func() {
		_ = tilt.Process.Signal(syscall.SIGTERM)
		_ = tilt.Wait()
		if output, _ := os.ReadFile(log.Name()); b.Failed() {
			fmt.Printf("Tilt's last lines:\n%s\n", lastLines(string(output), 40))
		}
	})
}
