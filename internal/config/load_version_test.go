package config

import (
	"fmt"
	"testing"
)

func TestLoadVersion(t *testing.T) {
	const local = "cluster: {kubeconfig: mine, context: dev}\noperator: {env: {WHERE: local}, debug: {dlv: bin/dlv}}\n"
	for name, c := range map[string]struct {
		own, working, local string
		want, reason        string
	}{
		"no files":                            {want: "[] map[]"},
		"the commit's file wins":              {own: "operator: {args: [old]}", working: "operator: {args: [new]}", want: "[old] map[]"},
		"the working file, without loop keys": {working: "operator: {args: [new]}\nscenarios: [{go: ./absent}]\ncluster: {kindConfig: absent.yaml}", want: "[new] map[]"},
		"an invalid working file is reported": {working: "operator: {main: ./moved, args: [new]}", want: "[] map[]", reason: "moved"},
		"the local file adds only machine settings": {
			own: "cluster: {provider: existing}\noperator: {args: [old]}", local: local + "manifests: [{files: untracked}]", want: "[old] map[WHERE:local]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := tree{"main.go": mainFile, "deploy/a.yaml": ""}
			if c.own != "" {
				files[FileName] = c.own
			}
			p, reason, err := LoadVersion(project(t, files), project(t, tree{FileName: c.working, LocalFileName: c.local}))
			if err != nil {
				t.Fatal(err)
			}
			same(t, fmt.Sprint(p.Operator.Args, p.Operator.Env), c.want)
			if c.reason != "" {
				wantError(t, reason, c.reason)
			} else if reason != nil {
				t.Error(reason)
			}
		})
	}
}
