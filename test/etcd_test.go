package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/testenv"
)

// TestEtcd runs a part of what `make e2e` does, on a repository whose last commit makes other pods.
func TestEtcd(t *testing.T) {
	t.Parallel()
	testenv.RequireKind(t)
	p := newExample(t, "etcd")
	undo := p.edit("internal/controller/pods.go", `FailureThreshold: \d+`, "FailureThreshold: 9")
	p.sh("git", "init", "--quiet")
	p.commit()
	undo()
	p.devloop("up", "--detach")

	p.step("crashes, an upgrade and a row of the matrix", func(t *testing.T, p *project) {
		const row = "lifecycle/reconcile=auto,members=1,backup=local,client-tls=on,peer-tls=on,backup-tls=on"
		results := p.scenarios(0, "--upgrade-from", "HEAD", "crash-after-*", "upgrade", row)
		wantStatuses(t, results, "crash-after-add passed", "crash-after-remove passed", "lifecycle passed", "upgrade passed")
		contains(t, p.devloop("timings", "upgrade"), "startup-db")
		p.wantChanges(" M internal/controller/pods.go\n")
	})

	p.step("editing the member rebuilds only its image", func(t *testing.T, p *project) {
		p.devloop("reload")
		build, before := p.status().Operator.Build, p.operatorEnv()
		round := p.roundOf(func() { p.edit("cmd/member/main.go", `usage: `, "use: ") })
		var made []string
		for _, stage := range round.Stages {
			if slices.Contains([]string{"build", "ko", "load"}, stage.Name) {
				made = append(made, stage.Name)
			}
		}
		after := p.operatorEnv()
		if strings.Join(made, " ") != "build ko load" || round.Operator.Build != build {
			t.Errorf("the round had %v, and the operator's build went from %s to %s", made, build, round.Operator.Build)
		}
		if before["MEMBER_IMAGE"] == after["MEMBER_IMAGE"] || before["S3_IMAGE"] != after["S3_IMAGE"] {
			t.Errorf("the variables went from %v to %v", before, after)
		}
	})

	withoutRepair := p.step("on the host, the operator dials its members, with TLS", func(t *testing.T, p *project) {
		p.write(config.LocalFileName, "operator: {mode: host, args: [--repair=false]}\n")
		p.devloop("reload")
		if mode := p.status().Mode; mode != config.ModeHost {
			t.Fatalf("the mode is %s", mode)
		}
		p.scenarios(0, "lifecycle/reconcile=manual,members=1,backup=s3,client-tls=on,peer-tls=on,backup-tls=on")
	})

	p.after(withoutRepair).step("without the repair, both crashes fail", func(t *testing.T, p *project) {
		results := p.scenarios(1, "crash-after-*", "--keep", "none")
		wantStatuses(t, results, "crash-after-add failed", "crash-after-remove failed")
		contains(t, results["crash-after-add"].Output, "etcd's member list has 2 and the StatefulSet has 1")
		contains(t, results["crash-after-remove"].Output, "etcd's member list has 2 and the StatefulSet has 3")
	})
}

func (p *project) operatorEnv() map[string]string {
	p.t.Helper()
	env := map[string]string{}
	for _, variable := range p.pod().Spec.Containers[0].Env {
		env[variable.Name] = variable.Value
	}
	return env
}
