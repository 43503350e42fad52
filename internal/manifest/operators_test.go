package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// deployments returns a Deployment for each "NAME: CONTAINERS".
func deployments(t *testing.T, all ...string) []Object {
	t.Helper()
	var text string
	for _, one := range all {
		name, containers, _ := strings.Cut(one, ": ")
		text += fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {template: {spec: {containers: [%s]}}}}\n", name, containers)
	}
	objects, err := Decode("m.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

// projectWith returns the project example.com/keda with main packages in cmd, of which "operator" is the first operator.
func projectWith(t *testing.T, mains ...string) *config.Project {
	t.Helper()
	dir := t.TempDir()
	files := map[string]string{"go.mod": "module example.com/keda\n"}
	for _, name := range append(mains, "operator") {
		files["cmd/"+name+"/main.go"] = "package main\nfunc main() { println() }\n"
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return &config.Project{Dir: dir, Operator: config.Operator{Name: config.FirstOperator, Main: dir + "/cmd/operator"}}
}

const firstDeployment = "main: {name: manager, image: 'reg.test/keda:1', command: [/keda]}"

func TestFindOperators(t *testing.T) {
	project := projectWith(t, "webhook")
	for _, c := range []struct {
		name        string
		entry       config.Operator
		deployments []string
		// want is the Deployment and container of each operator, or a part of the error.
		want string
	}{
		{"by its main package", config.Operator{}, []string{firstDeployment, "b: {name: s, image: keda-webhook}", "c: {name: db, image: db}"}, "main/manager b/s"},
		{"by its name", config.Operator{}, []string{firstDeployment, "keda-hooks: {name: s, image: x}"}, "main/manager keda-hooks/s"},
		{"by ko's image", config.Operator{}, []string{"a: {name: a, image: 'ko://example.com/keda/cmd/operator'}", "b: {name: s, image: 'ko://example.com/keda/cmd/webhook'}"}, "a/a b/s"},
		{"beside a sidecar", config.Operator{Deployment: "b"}, []string{firstDeployment, "b: {name: proxy, image: proxy}, {name: webhook, image: x}"}, "main/manager b/webhook"},
		{"the first is the one that is left", config.Operator{Deployment: "b"}, []string{"a: {name: a, image: x}", "b: {name: b, image: x}"}, "a/a b/b"},
		{"the further one is the one that is left", config.Operator{Image: "x"}, []string{"a: {name: controller, image: x, command: [/operator]}", "b: {name: b, image: x}"}, "a/controller b/b"},
		{"no name fits", config.Operator{}, []string{firstDeployment, "b: {name: db, image: db}"}, "f.yaml:3: found no container for the operator hooks"},
		{"it has no Deployment", config.Operator{}, []string{firstDeployment}, "hooks; add its Deployment"},
		{"two fit", config.Operator{}, []string{firstDeployment, "b: {name: webhook, image: x}", "c: {name: webhook, image: z}"}, "{deployment: c, image: z}"},
		{"one container", config.Operator{Deployment: "main"}, []string{firstDeployment, "b: {name: db, image: db}"}, "f.yaml:3: the operators operator and hooks both match container manager"},
		{"one pod", config.Operator{}, []string{firstDeployment + ", {name: webhook, image: x}"}, "f.yaml:3: the operators operator and hooks are containers of one pod"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.entry.Name, c.entry.Main, c.entry.Origin = "hooks", project.Dir+"/cmd/webhook", "f.yaml:3"
			found, rest, err := FindOperators(deployments(t, c.deployments...), project.AllOperators(c.entry))
			var got []string
			for _, o := range found {
				got = append(got, o.Deployment.Name+"/"+o.Container().Name)
			}
			if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && (strings.Join(got, " ") != c.want || len(rest) != len(c.deployments)-2) {
				t.Errorf("got %v and %d other objects, or the error %v; want %s", got, len(rest), err, c.want)
			}
		})
	}
}

func TestDetectOperators(t *testing.T) {
	for _, c := range []struct {
		name        string
		deployments []string
		change      func(*config.Project)
		want        string
	}{
		{"by command, image and container", []string{
			"a: {name: metrics, image: 'reg.test/keda-metrics:1', command: [/keda-adapter]}",
			"b: {name: server, image: 'reg.test/keda-admission-webhooks:1'}",
			"c: {name: redis, image: 'reg.test/store:1'}",
		}, nil, "adapter=a webhooks=b redis=c"},
		{"another program of the same image", []string{"a: {name: a, image: 'reg.test/keda:1', command: [/bin/adapter]}"}, nil, "adapter=a"},
		{"ko's image", []string{"a: {name: a, image: 'ko://example.com/keda/cmd/adapter'}"}, func(p *config.Project) { p.Operator.Deployment = "main" }, "adapter=a"},
		{"beside a sidecar", []string{"a: {name: proxy, image: proxy}, {name: a, image: 'reg.test/adapter:1'}"}, nil, "adapter=a"},
		{"one program twice", []string{"a: {name: a, image: 'reg.test/adapter:1'}", "b: {name: b, image: 'reg.test/adapter:1'}"}, nil, "a=a b=b"},
		{"the first operator's program", []string{"a: {name: adapter, image: 'reg.test/keda:1'}"}, nil, ""},
		{"somebody else's image", []string{"a: {name: redis, image: 'redis:1'}"}, nil, ""},
		{"another version", []string{"a: {name: a, image: 'reg.test/adapter:0'}", "b: {name: b, image: 'reg.test/keda:0', command: [/adapter]}"}, nil, ""},
		{"a tool or a shell", []string{"a: {name: a, image: 'reg.test/adapter:1', command: [sleep]}", "b: {name: b, image: 'reg.test/webhooks:1', command: [sh]}"}, nil, ""},
		{"names that disagree", []string{"a: {name: webhooks, image: 'reg.test/adapter:1'}"}, nil, ""},
		{"two in one pod", []string{"a: {name: a, image: 'reg.test/adapter:1'}, {name: b, image: 'reg.test/webhooks:1'}"}, nil, ""},
		{"an entry of images", []string{"a: {name: a, image: 'reg.test/adapter:1'}"}, func(p *config.Project) { p.Images = []config.Image{{Replaces: "adapter"}} }, ""},
		{"turned off", []string{"a: {name: a, image: 'reg.test/adapter:1'}"}, func(p *config.Project) { p.Operators = []config.Operator{} }, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			project, objects := projectWith(t, "adapter", "webhooks", "redis"), deployments(t, append(c.deployments, firstDeployment)...)
			if c.change != nil {
				c.change(project)
			}
			detected := DetectOperators(project, objects)
			var got []string
			for _, o := range detected {
				got = append(got, o.Name+"="+o.Deployment)
			}
			if _, _, err := FindOperators(objects, project.AllOperators(detected...)); strings.Join(got, " ") != c.want || err != nil {
				t.Errorf("got %v, which gives the error %v; want %s", got, err, c.want)
			}
		})
	}
}

func TestEachOperatorGetsAWorkloadIfTheManifestsHaveNone(t *testing.T) {
	project := projectWith(t, "webhook")
	objects, settings, _ := WithWorkloads(nil, "added", project.AllOperators(config.Operator{Name: "webhook", Main: project.Dir + "/cmd/webhook"}))
	found, _, err := FindOperators(objects, settings)
	if err != nil || found[0].Deployment.Name != "added" || found[1].Deployment.Name != "added-webhook" {
		t.Errorf("got %+v, %v", found, err)
	}
}
