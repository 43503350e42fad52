package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// obedientOperator crashes, or logs a recovered panic, when the file at the path order says so. It removes that file.
const obedientOperator = `package main

import (
	"os"
	"time"
)

const version, order = "one", %q

func main() {
	println("Starting workers controller=x version=" + version)
	for ; ; time.Sleep(10 * time.Millisecond) {
		switch text, _ := os.ReadFile(order); string(text) {
		case "crash":
			os.Remove(order)
			panic("out of its mind")
		case "recover":
			println("ERROR\tObserved a panic\t{\"controller\": \"x\", \"panic\": \"only for a moment\"}")
			os.Remove(order)
		}
	}
}
`

// TestScenariosStartedByHand speaks to the loop as e2e.New does under plain `go test`.
func TestScenariosStartedByHand(t *testing.T) {
	t.Parallel()
	p, order := newProject(t), filepath.Join(t.TempDir(), "order")
	p.withoutEngine()
	p.write("go.mod", "module example.test/obedient\n\ngo 1.24\n")
	p.write("cmd/main.go", fmt.Sprintf(obedientOperator, order))
	p.write("deploy/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}}\n")
	p.write(config.LocalFileName, "cluster: {provider: embedded}\n")
	p.devloop("up", "--detach")
	root, err := config.FindRoot(p.dir)
	must(t, err)
	client := api.NewClient(root)
	begin := func(t *testing.T) api.Grant {
		grant, err := client.Begin(t.Context(), api.Begin{Test: "TestByHand"})
		must(t, err)
		return grant
	}
	pass := func(t *testing.T, grant api.Grant) api.Record {
		record, err := client.End(t.Context(), grant.ID, api.End{Outcome: api.Passed})
		must(t, err)
		return record
	}

	t.Run("one that follows a save gets the new build", func(t *testing.T) {
		first := begin(t)
		p.in(t).edit("cmd/main.go", `"one"`, `"two"`)
		next := make(chan api.Grant)
		go func() {
			grant, _ := client.Begin(t.Context(), api.Begin{Test: "TestAfterTheSave"})
			next <- grant
		}()
		p.in(t).awaitStatus("the save to be seen", func(s api.Status) bool { return s.Operator.Stale })
		before, after := pass(t, first), pass(t, <-next)
		if before.Outcome != api.Passed || after.Outcome != api.Passed || after.Build == before.Build {
			t.Errorf("want two passes on two builds, got %+v and %+v", before, after)
		}
	})

	for text, want := range map[string]string{"crash": "panic: out of its mind", "recover": "only for a moment"} {
		t.Run("one fails if the operator is told to "+text, func(t *testing.T) {
			p, grant := p.in(t), begin(t)
			pid := p.status().Operator.PID
			must(t, os.WriteFile(order, []byte(text), 0o600))
			testenv.Eventually(t, "the operator to obey", func() error {
				if !strings.Contains(p.devloop("logs"), want) || text == "crash" && alive(pid) {
					return errors.New("it has not yet")
				}
				return nil
			})
			record := pass(t, grant)
			if record.Outcome != api.Failed || !record.Kept {
				t.Fatalf("want a kept failure, got %+v", record)
			}
			contains(t, strings.Join(record.Unmet, "\n"), want)
			contains(t, filesIn(t, record.Evidence), want)
			if record := pass(t, begin(t)); record.Outcome != api.Passed {
				t.Errorf("the next scenario failed too: %q", record.Unmet)
			}
		})
	}
}
