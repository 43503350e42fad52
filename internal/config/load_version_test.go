package config

import (
	"fmt"
	"testing"
)

func TestLoadVersion(t *testing.T) {
	const local = "cluster: {kubeconfig: mine, context: dev}\noperator: {env: {WHERE: local}, debug: {dlv: bin/dlv}}\n"
	for name, c := range map[string]struct {
		own, working, local string
		want, misfit        string
	}{
		"nothing anywhere":                   {want: "[] map[]"},
		"its own file wins":                  {own: "operator: {args: [old]}", working: "operator: {args: [new]}", want: "[old] map[]"},
		"it borrows all but the loop's keys": {working: "operator: {args: [new]}\nscenarios: [{go: ./absent}]\ncluster: {kindConfig: absent.yaml}", want: "[new] map[]"},
		"what does not fit is told":          {working: "operator: {main: ./moved, args: [new]}", want: "[] map[]", misfit: "moved"},
		"the local file suits it to this machine": {
			own: "cluster: {provider: existing}\noperator: {args: [old]}", local: local + "manifests: [{files: untracked}]", want: "[old] map[WHERE:local]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := tree{"main.go": mainFile, "deploy/a.yaml": ""}
			if c.own != "" {
				files[FileName] = c.own
			}
			p, misfit, err := LoadVersion(project(t, files), project(t, tree{FileName: c.working, LocalFileName: c.local}))
			if err != nil {
				t.Fatal(err)
			}
			same(t, fmt.Sprint(p.Operator.Args, p.Operator.Env), c.want)
			if c.misfit != "" {
				wantError(t, misfit, c.misfit)
			} else if misfit != nil {
				t.Error(misfit)
			}
		})
	}
}
