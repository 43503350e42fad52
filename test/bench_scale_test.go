package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/devloop-k8s/devloop/internal/config"
)

// BenchmarkScale measures devloop's own share of a swap, which is all but the time of the `go build`
// process, on the scaffold and on one with ten times its packages and manifests.
func BenchmarkScale(b *testing.B) {
	rounds := eachRound(b)
	sides := []struct {
		*contender
		size    string
		shares  samples
		reloads reloads
	}{{contender: newContender(b)}, {contender: newContender(b)}}
	small, large := &sides[0], &sides[1]
	lastRole := large.grow(10)
	for i := range sides {
		side := &sides[i]
		side.size = fmt.Sprintf("%d packages and %d objects", side.packages(), side.render().Size())
		side.timeBuilds()
		side.up()
	}
	_, err := arena.RbacV1().Roles(large.namespace()).Get(b.Context(), lastRole, metav1.GetOptions{})
	must(b, err)

	for range rounds {
		for i := range sides {
			side := &sides[i]
			awaitQuietMachine(b)
			saved, written := side.saveInLoop(&side.reloads, changeConstant)
			side.shares = append(side.shares, written.Sub(saved)-side.buildBetween(saved, written))
		}
	}
	fmt.Printf("\n%s\n  %s: %s\n  %s: %s\n", stagesHeading, small.size, small.reloads.stages, large.size, large.reloads.stages)
	compare(b, "devloop's share of a reload with "+large.size, large.shares, "that with "+small.size, small.shares, 2)
}

// packages counts those of the project's own that the operator is built from.
func (e *contender) packages() int {
	return strings.Count(e.sh("go", "list", "-deps", "./cmd"), "example.com/"+e.name+"/")
}

// grow multiplies the packages, the CRDs and the objects, and returns the name of the last Role that it added.
func (e *contender) grow(factor int) (lastRole string) {
	packages, objects := e.packages(), e.render().Size()
	imports := "package main\n\n"
	for i := range packages * (factor - 1) {
		// The scaffold's packages have about two files of a hundred lines.
		for file := range 2 {
			source := fmt.Sprintf("package part%d\n", i)
			for function := range 25 {
				source += fmt.Sprintf("\nfunc Add%dTo%d(n int) int {\n\treturn n + %[1]d\n}\n", function, file)
			}
			e.write(fmt.Sprintf("internal/part%d/file%d.go", i, file), source)
		}
		imports += fmt.Sprintf("import _ \"example.com/%s/internal/part%d\"\n", e.name, i)
	}
	e.write("cmd/parts.go", imports)

	crd, role := e.read("config/crd/bases/"+e.group()+"_widgets.yaml"), e.read("config/rbac/leader_election_role.yaml")
	resources := "resources:\n"
	for i := range objects * (factor - 1) {
		name := fmt.Sprint("part", i)
		if i < factor-1 {
			e.write("config/parts/"+name+".yaml", strings.ReplaceAll(crd, e.group(), name+"."+e.group()))
		} else {
			e.write("config/parts/"+name+".yaml", strings.ReplaceAll(role, "leader-election-role", name))
			lastRole = e.name + "-" + name
		}
		resources += "- " + name + ".yaml\n"
	}
	e.write("config/parts/kustomization.yaml", resources)
	e.edit(kustomization, `(?m)^resources:\n`, "resources:\n- ../parts\n")
	return lastRole
}

// timeBuilds puts a `go` on the project's PATH that notes when each build begins and ends.
func (e *contender) timeBuilds() {
	goTool, err := exec.LookPath("go")
	must(e.b, err)
	scripts := filepath.Dir(e.script("go-timed.sh", "go"))
	// A replay would leave nothing to time from outside.
	e.write(config.FileName, "build: {shortcuts: false}\n")
	e.env = append(e.env, "BENCH_GO="+goTool, "PATH="+scripts+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

// buildBetween returns for how long the latest `go build` ran between a save and its effect.
func (e *contender) buildBetween(saved, written time.Time) time.Duration {
	noted := func(event string) time.Time {
		info, err := os.Stat(e.path("../scripts/go." + event))
		must(e.b, err)
		return info.ModTime()
	}
	began, ended := noted("began"), noted("ended")
	if ended.Before(began) || ended.Before(saved) || ended.After(written) {
		e.b.Fatalf("the latest `go build` ran from %v to %v after the save, so it is not the one whose code wrote after %v",
			began.Sub(saved), ended.Sub(saved), written.Sub(saved))
	}
	return min(ended.Sub(began), ended.Sub(saved))
}
