package test

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

// withCommands adds scenarios that are shell scripts, by name, and returns what removes them.
func (p *project) withCommands(scripts map[string]string) (undo func()) {
	p.t.Helper()
	entries := "scenarios:\n"
	for name, script := range scripts {
		entry, err := json.Marshal(map[string][]string{"command": {"sh", "-c", script, name}, "labels": {"added"}})
		must(p.t, err)
		entries += fmt.Sprintf("  - {name: %+q, %s\n", name, entry[1:])
	}
	return p.edit(config.FileName, `scenarios:\n`, entries)
}

func shardedScenarios(t *testing.T, p *project) {
	const log = `echo "$0" >> ran.log`
	defer p.withCommands(map[string]string{"ran-a": log, "ran-b": log})()
	var results []string
	// The third shard gets only a test that skips, and the fourth gets none.
	for shard := range 4 {
		for name, r := range p.scenarios(0, "ran-*", "skipped", "--shard", fmt.Sprint(shard+1, "/4")) {
			results = append(results, name+" "+string(r.Status))
		}
	}
	ran := strings.Fields(p.read("ran.log"))
	slices.Sort(ran)
	slices.Sort(results)
	if fmt.Sprint(results, ran) != "[ran-a passed ran-b passed skipped skipped] [ran-a ran-b]" {
		t.Errorf("the results are %q, and %q have run", results, ran)
	}
}

func oddlyNamedScenarios(t *testing.T, p *project) {
	const echo = `printf '%s\n' "$0"; exit 1`
	names := []string{"../../../up", "it's \"$(touch obeyed)\" | ]]><b>", "a\nPASS    forged\x1b[2J", "試験" + strings.Repeat("é", 300)}
	defer p.withCommands(map[string]string{names[0]: echo, names[1]: echo, names[2]: echo, names[3]: echo})()
	results := p.scenarios(1, "--label", "added", "--keep", "none", "--junit", "reports/names.xml")
	var junit struct {
		Failures []string `xml:"testsuite>testcase>failure"`
	}
	if err := xml.Unmarshal([]byte(p.read("reports/names.xml")), &junit); err != nil || len(junit.Failures) != len(names) {
		t.Errorf("JUnit has the failures %q, %v", junit.Failures, err)
	}
	for _, name := range names {
		r := results[name]
		if filepath.Dir(r.Evidence) != p.path(".devloop/evidence") || !regexp.MustCompile(`^\w+-[a-z0-9-]{1,63}$`).MatchString(filepath.Base(r.Evidence)) {
			t.Fatalf("the evidence of %q is %q", name, r.Evidence)
		}
		// The namespace has gone or is going, so there is nothing to point kubectl at.
		shown := p.devloop("inspect", name)
		contains(t, shown, r.Namespace)
		if strings.Contains(shown, "kubectl") || strings.Contains(shown, "\x1b") || strings.Contains(shown, "\nPASS") {
			t.Errorf("inspect shows %q", shown)
		}
	}
}
