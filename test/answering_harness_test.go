package test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

// answering is a project whose operator builds quickly, and reports its version and its files over a forwarded
// port.
type answering struct {
	*project
	port int
}

func newAnswering(t testing.TB) answering {
	t.Helper()
	a := answering{newProject(t), freePort(t)}
	a.write("go.mod", "module example.com/answering\n\ngo 1.24\n")
	a.install("answering/main.go.txt", "main.go")
	a.install("answering/operator.yaml", "deploy/operator.yaml")
	a.write(config.FileName, fmt.Sprintf("forward: [{port: 18090, local: %d}]\n", a.port))
	a.moveDebugPorts()
	return a
}

func (a answering) in(t testing.TB) answering { return answering{a.project.in(t), a.port} }

func (a answering) get(path string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d%s", a.port, path))
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

// sees returns a file as the operator reads it, or nothing. A "~" stands for its home folder.
func (a answering) sees(name string) string {
	a.t.Helper()
	content, err := a.get("/file?name=" + url.QueryEscape(name))
	must(a.t, err)
	return content
}

// wantAnswer asks once, with no retry, which code runs. It also checks that just one copy does.
func (a answering) wantAnswer(word string) {
	a.t.Helper()
	got, err := a.get("/word")
	s := a.status()
	if got != word {
		a.t.Fatalf("the operator answers %q (%v), want %q; the status is %+v", got, err, word, s)
	}
	onHost, inPods := 0, 0
	all, _ := a.processes()
	for _, args := range all {
		if strings.HasPrefix(args, a.path(".devloop/host/bin/answering")) {
			onHost++
		}
	}
	if s.Cluster.Provider == config.ProviderKind {
		inPods = len(strings.Fields(a.onNode("pgrep", "-f", "^/answering").stdout))
	}
	if onHost+inPods != 1 || (inPods == 1) != (s.Mode == config.ModePod) {
		a.t.Fatalf("in %s mode, %d copies run in pods and %d on the host", s.Mode, inPods, onHost)
	}
}

// heldScenario is a scenario with an exclusive hold on the operator. The test sends its requests by hand.
type heldScenario struct {
	p      *project
	client http.Client
	id     string
	end    func()
}

func (p *project) holdAlone() heldScenario {
	p.t.Helper()
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	ctx, end := context.WithCancel(p.t.Context())
	client := api.NewClient(root)
	grant, err := client.Begin(ctx, api.Begin{Test: "held", Alone: true})
	must(p.t, err)
	return heldScenario{p: p, client: http.Client{Transport: api.Transport(api.SocketPath(root))}, id: grant.ID, end: func() {
		defer end()
		_, err := client.End(ctx, grant.ID, api.End{Outcome: api.Passed})
		must(p.t, err)
	}}
}

// ask posts a request about the scenario, which the loop must grant.
func (s heldScenario) ask(path, body string) {
	s.p.t.Helper()
	resp, err := s.client.Post("http://loop"+api.PathScenarios+"/"+s.id+path, "", strings.NewReader(body))
	must(s.p.t, err)
	defer func() { _ = resp.Body.Close() }()
	if answer, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
		s.p.t.Fatalf("%s was refused: %s", path, answer)
	}
}
