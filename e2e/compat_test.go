package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	rbacv1apply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func goCommand(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return output
}

// Any higher requirement would be forced on each operator that imports the library.
func TestGoModAsksForNoMoreThanTheOldestControllerRuntime(t *testing.T) {
	const controllerRuntime, oldest = "sigs.k8s.io/controller-runtime", "v0.17.0"
	requirements := func(path string) map[string]string {
		var file struct {
			Go, Toolchain string
			Require       []struct{ Path, Version string }
		}
		check(t, json.Unmarshal(goCommand(t, "mod", "edit", "-json", path), &file))
		versions := map[string]string{"go": file.Go, "toolchain": file.Toolchain}
		for _, r := range file.Require {
			versions[r.Path] = r.Version
		}
		return versions
	}
	allowed := map[string]string{controllerRuntime: oldest, "toolchain": ""}
	// Only client-go names the modules for exec and port-forward.
	for _, module := range []string{controllerRuntime, "k8s.io/client-go"} {
		var found struct{ GoMod string }
		check(t, json.Unmarshal(goCommand(t, "list", "-m", "-json", module+"@"+allowed[module]), &found))
		for path, version := range requirements(found.GoMod) {
			if _, known := allowed[path]; !known {
				allowed[path] = version
			}
		}
	}
	for path, version := range requirements("go.mod") {
		if version != allowed[path] {
			t.Errorf("go.mod asks for %s %s, where controller-runtime %s asks for %q", path, version, oldest, allowed[path])
		}
	}
}

func TestApplyDefaultsTheNamespace(t *testing.T) {
	s := connect(t)
	if !reflect.ValueOf(s.Client.Status()).MethodByName("Apply").IsValid() {
		t.Skip("this controller-runtime has no Apply for subresources")
	}
	apply := func(to, configuration any) {
		t.Helper()
		args := []reflect.Value{reflect.ValueOf(s.Context()), reflect.ValueOf(configuration), reflect.ValueOf(fieldOwner)}
		err, _ := reflect.ValueOf(to).MethodByName("Apply").Call(args)[0].Interface().(error)
		check(t, err)
	}
	apply(s.Client, corev1apply.Service("web", "").WithSpec(corev1apply.ServiceSpec().WithClusterIP(corev1.ClusterIPNone)))
	apply(s.Client.Status(), corev1apply.Service("web", "").WithStatus(corev1apply.ServiceStatus()))
	check(t, s.Client.Get(s.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "web"}, &corev1.Service{}))

	apply(s.Client, corev1apply.ConfigMap(s.Namespace, "default"))
	check(t, s.Client.Delete(s.Context(), &corev1.ConfigMap{ObjectMeta: namedIn("default", s.Namespace)}))
	apply(s.Client, rbacv1apply.ClusterRole(s.Namespace))
	s.Delete(&rbacv1.ClusterRole{ObjectMeta: named(s.Namespace)})
}

// The server is a proxy that refuses SPDY, in front of a pod whose port echoes.
func TestDialFallsBackOnAWebSocket(t *testing.T) {
	tunnel := websocket.Server{Handler: func(socket *websocket.Conn) {
		socket.PayloadType = websocket.BinaryFrame
		session, err := spdy.NewServerConnection(socket, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				_, _ = io.Copy(stream, stream)
			}()
			return nil
		})
		if err == nil {
			<-session.CloseChan()
		}
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Sec-WebSocket-Protocol") != "SPDY/3.1+portforward.k8s.io" {
			http.Error(w, "no SPDY here", http.StatusForbidden)
			return
		}
		tunnel.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	s := Connect(t, &rest.Config{Host: proxy.URL}, "ns")
	dialed, err := s.Dial(context.Background(), "tcp", "web:80")
	check(t, err)
	forwarded, err := net.Dial("tcp", s.PortForward("web", 80))
	check(t, err)
	sent := strings.Repeat("0123456789", 20000)
	for _, conn := range []net.Conn{dialed, forwarded} {
		go func(conn net.Conn) { _, _ = io.WriteString(conn, sent) }(conn)
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != sent {
			t.Errorf("the echo differs: %v", err)
		}
		check(t, conn.Close())
	}
}

func TestASuccessIsNoRefusal(t *testing.T) {
	if isUpgradeRefused(nil) {
		t.Error("a command that has succeeded would run again")
	}
}
