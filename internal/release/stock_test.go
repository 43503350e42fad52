package release

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/watch"
)

func TestSettingsThatRuleOutShortcuts(t *testing.T) {
	node := build.Platform{OS: "linux", Arch: "arm64"}
	for name, test := range map[string]struct {
		operator         config.Operator
		off              bool
		replays, patches bool
	}{
		"swap":             {operator: config.Operator{Mode: config.ModePod, Reload: config.ReloadSwap}, replays: true, patches: true},
		"host":             {operator: config.Operator{Mode: config.ModeHost, Reload: config.ReloadImage}, replays: true, patches: HostPlatform.OS == "linux"},
		"image":            {operator: config.Operator{Mode: config.ModePod, Reload: config.ReloadImage}, replays: true},
		"debug":            {operator: config.Operator{Mode: config.ModeDebug}, replays: true},
		"shortcuts: false": {operator: config.Operator{Mode: config.ModePod, Reload: config.ReloadSwap}, off: true},
	} {
		c := &compiler{ws: &workspace{project: &config.Project{Build: config.Build{NoShortcuts: test.off}}}, node: node}
		replays, why := c.inputsOf(&program{listedFor: node}, node, watch.Snapshot{}) != nil, c.whyNotPatch(test.operator)
		if replays != test.replays || (why == "") != test.patches {
			t.Errorf("%s: replays = %t, and the reason against patches is %q", name, replays, why)
		}
	}
}

func TestTheScanFindsFlagsAndFailpoints(t *testing.T) {
	p := generatorProject{t, t.TempDir()}
	p.sh(`mkdir vendor && echo '"webhook-port" metrics-secure' >a.go && echo '// gofail: var A int' >b.go
		echo '"metrics-addr"' >vendor/c.go && echo '"metrics-secure" // gofail:' >d.txt`)
	scanner := watch.NewScanner(searchedWords()...)
	code := scanner.Scan(watch.Trees(p.dir))
	if got := knownFlagsIn(code); !slices.Equal(got, []string{FlagWebhookPort}) {
		t.Errorf("got the flags %v", got)
	}
	marked := filepath.Join(p.dir, "b.go")
	if got := code.Containing(failpoint.MarkerPrefix); !slices.Equal(got, []string{marked}) {
		t.Errorf("got markers in %v", got)
	}
	if err := os.WriteFile(marked, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := scanner.Scan(watch.Trees(p.dir)).Containing(failpoint.MarkerPrefix); got != nil {
		t.Errorf("after the edit, got markers in %v", got)
	}
}
