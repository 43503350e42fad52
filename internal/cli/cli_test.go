package cli

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/doctor"
	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/timing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// project is a folder in which commands that need no cluster are run.
type project struct {
	t   *testing.T
	dir string
	env []string
}

const suite = `package e2e

import (
	"os"
	"testing"

	_ "example.com/not/downloaded"
)

func init() { os.WriteFile("../ran", nil, 0o644) }

//devloop:labels slow
func TestScaleUp(t *testing.T) {}

//devloop:labels slow,flaky
func TestScaleDown(t *testing.T) {}

func TestBackup(t *testing.T) {}
`

const configuration = `
manifests: [{files: deploy}]
versions: {v1: {image: a, manifests: [{files: v1}]}}
scenarios:
  - {go: ./e2e}
  - {name: "it's $(smoke)", command: ["true"], labels: [quick]}
  - {name: "two\nlines", command: ["true"]}
`

func newProject(t *testing.T) project {
	// Name a container engine that is not installed, so that the tests do not depend on this machine's engine.
	p := project{t, t.TempDir(), append(os.Environ(), "GOPROXY=off", "KIND_EXPERIMENTAL_PROVIDER=nerdctl.lima")}
	p.write("go.mod", "module example.com/operator\n\ngo 1.22\n")
	p.write("main.go", "package main\n\nfunc main() {}\n")
	p.write("e2e/e2e_test.go", suite)
	p.write(config.FileName, configuration)
	return p
}

func (p project) write(name, content string) {
	path := filepath.Join(p.dir, name)
	must(p.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(p.t, os.WriteFile(path, []byte(content), 0o644))
}

func (p project) record(series ...timing.Series) {
	path := timing.Path(filepath.Join(p.dir, config.StateDirName))
	must(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	for i, s := range series {
		must(p.t, timing.Append(path, timing.Sample{Series: s, Seconds: float64(100 * i)}))
	}
}

// run returns the standard output of a command that must end with code.
func (p project) run(code int, args ...string) string {
	p.t.Helper()
	p.t.Chdir(p.dir)
	var out, progress strings.Builder
	if got := Main(args, p.env, Streams{Out: &out, Err: &progress}); got != code {
		p.t.Fatalf("devloop %q: exit %d, want %d\n%s%s", args, got, code, &progress, &out)
	}
	return out.String()
}

func (p project) wantCompletions(line, want string) {
	p.t.Helper()
	lines := strings.Split(p.run(0, append([]string{"__complete"}, strings.Split(line, " ")...)...), "\n")
	// The directive 4 keeps the shell from offering files.
	if got := strings.Join(lines, "|"); got != want+":4|" {
		p.t.Errorf("%q is completed with %q; want %q", line, got, want)
	}
}

func TestCompletion(t *testing.T) {
	p := newProject(t)
	p.record(timing.Series{Kind: timing.Scenario, Scenario: "gone"}, timing.Series{Kind: timing.Stage, Name: "reload"})
	p.write(".devloop/evidence/a/summary.json", `{"version": 1, "scenario": "sizes/size=1"}`)
	for line, want := range map[string]string{
		"test ":                     "backup|it's $(smoke)|scale-down|scale-up|",
		"test scale-up sc":          "scale-down|",
		"-C e2e test b":             "backup|",
		"test --label ":             "flaky|quick|slow|",
		"test --label slow,!f":      "slow,!flaky|",
		"test --keep ":              "failed|all|none|",
		"test --upgrade-from v":     "v1|",
		"test --shard ":             "",
		"up --reload ":              "swap|image|",
		"mode h":                    "host|",
		"inspect ":                  "sizes/size=1|",
		"inspect sizes ":            "",
		"timings ":                  "gone|reload|",
		"status ":                   "",
		"-C /no/such/folder test b": "",
	} {
		p.wantCompletions(line, want)
	}
	if _, err := os.Stat(filepath.Join(p.dir, "ran")); err == nil {
		t.Error("the tests' code was run")
	}
	p.write("e2e/broken_test.go", "package e2e\nfunc {")
	p.wantCompletions("test ", "")
	p.write(config.FileName, "[")
	p.wantCompletions("test ", "")
}

func TestTimingsByName(t *testing.T) {
	p := newProject(t)
	p.record(timing.Series{Kind: timing.Stage, Name: "reload"}, timing.Series{Kind: timing.Stage, Name: "reload/build"},
		timing.Series{Kind: timing.Stage, Name: "start"}, timing.Series{Kind: timing.Scenario, Scenario: "a\n\x1b[2J\"b"})
	if out := p.run(0, "timings", "reload"); strings.Count(out, "\n") != 3 || !strings.Contains(out, "loop: reload/build") {
		t.Errorf("the reloads are:\n%s", out)
	}
	if out := p.run(0, "timings"); strings.Count(out, "\n") != 5 {
		t.Errorf("a name has broken the table:\n%s", out)
	}
	if out := p.run(0, "timings", "--prometheus"); !strings.Contains(out, `scenario="a\\n\\x1b[2J\"b"`) {
		t.Errorf("the gauges are:\n%s", out)
	}
}

// Each shard is listed in a checkout with its own recorded timings and failures, as in separate CI jobs.
func TestShardsListEachScenarioOnce(t *testing.T) {
	list := func(p project, args ...string) (names []string) {
		var scenarios []scenario.Scenario
		must(t, json.Unmarshal([]byte(p.run(0, append([]string{"test", "--list", "--json"}, args...)...)), &scenarios))
		for _, s := range scenarios {
			names = append(names, fmt.Sprint(s.ID, s.Only))
		}
		return names
	}
	fresh, used := newProject(t), newProject(t)
	used.record(timing.Series{Kind: timing.Scenario, Scenario: "scale-up"}, timing.Series{Kind: timing.Scenario, Scenario: "backup"})
	used.write(".devloop/failures.json", `{"version": 1, "tests": {"e2e:TestBackup": ["TestBackup"]}}`)
	for _, c := range []struct {
		args         []string
		total, count int
	}{{nil, 5, 2}, {[]string{"--label", "!flaky"}, 4, 3}, {[]string{"backup/b", "scale-*/size=1", "backup/a"}, 3, 4}} {
		var all []string
		for index := range c.count {
			all = append(all, list([]project{fresh, used}[index%2], append(c.args, "--shard", fmt.Sprint(index+1, "/", c.count))...)...)
		}
		whole := list(fresh, c.args...)
		slices.Sort(all)
		slices.Sort(whole)
		if len(whole) != c.total || !slices.Equal(all, whole) {
			t.Errorf("%d shards of %q hold %q; want %q", c.count, c.args, all, whole)
		}
	}
	fresh.run(0, "test", "--shard", "9/9", "--junit", "junit.xml")
	if junit, err := os.ReadFile(filepath.Join(fresh.dir, "junit.xml")); !strings.Contains(string(junit), `tests="0"`) {
		t.Errorf("the report of an empty shard is %q, %v", junit, err)
	}
	fresh.write("cover.out", "mode: set\nearlier/run.go:1.1,2.2 1 1\n")
	fresh.run(2, "test", "--cover", "cover.out", "no-such-scenario")
	if profile, err := os.ReadFile(filepath.Join(fresh.dir, "cover.out")); string(profile) != "mode: atomic\n" {
		t.Errorf("a run that did not start has left the profile %q, %v", profile, err)
	}
}

func TestDoctor(t *testing.T) {
	p := newProject(t)
	examine := func(p project, code int, want ...string) {
		t.Helper()
		var report doctor.Report
		must(t, json.Unmarshal([]byte(p.run(code, "doctor", "--json")), &report))
		var got []string
		for _, c := range report.Checks {
			got = append(got, c.Name+" "+string(c.Status))
		}
		if slices.ContainsFunc(want, func(check string) bool { return !slices.Contains(got, check) }) {
			t.Errorf("want %q in %+v", want, report.Checks)
		}
	}
	examine(project{t, t.TempDir(), p.env}, 0, "configuration warning", "go ok", "engine warning", "delve ok")

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	p.write(config.LocalFileName, fmt.Sprintf("cluster: {provider: kind}\nforward: [{port: %d}]", listener.Addr().(*net.TCPAddr).Port))
	p.write("go.mod", "module example.com/operator\n\ngo 1.999.0\n")
	p.env = append(p.env, "GOTOOLCHAIN=local")
	examine(p, 1, "configuration ok", "go failed", "engine failed", "port failed")

	p.write(config.LocalFileName, "operatr: {}")
	p.env = append(p.env, "PATH=/nowhere")
	examine(p, 1, "configuration failed", "go failed", "engine warning")
	if out := p.run(1, "doctor"); !strings.Contains(out, config.LocalFileName+":1: unknown key") || !strings.Contains(out, "remedy: install Docker") {
		t.Errorf("doctor printed:\n%s", out)
	}
	if _, err := os.Stat(filepath.Join(p.dir, config.StateDirName)); err == nil {
		t.Error("doctor created the state folder")
	}
	p.run(2, "doctor", "-C", "missing")
}
