package release

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// silent is a Reporter that shows nothing.
type silent struct{}

func (silent) Stage(string) func()               { return func() {} }
func (silent) Step(string, string)               {}
func (silent) Progress(string, string, int, int) {}
func (silent) Notice(string)                     {}
func (silent) NoticeOnce(string)                 {}

// generatorProject is a repository whose generator reads api/a.go.
type generatorProject struct {
	t   *testing.T
	dir string
}

func newGeneratorProject(t *testing.T) generatorProject {
	p := generatorProject{t, t.TempDir()}
	p.sh(`git init -q && mkdir api .devloop && echo 'package first' >api/a.go && printf '.devloop\nignored.yaml\nruns\n' >.gitignore`)
	p.commit()
	return p
}

func (p generatorProject) sh(script string) string {
	p.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = p.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (p generatorProject) commit() {
	p.t.Helper()
	p.sh("git add -A && git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -qm a")
}

// start does what a new loop does about a detected generator that runs command.
func (p generatorProject) start(command ...string) error {
	project := &config.Project{Dir: p.dir, Generate: []config.Generator{{Watch: []string{"api/*.go"}, Run: command, Detected: true}}}
	options := Options{Root: config.Root{Path: p.dir}, Env: os.Environ(), Report: silent{}}
	ws := &workspace{Options: options, project: project, inputs: newInputs(nil)}
	defer ws.inputs.watcher.Close()
	generators := newGenerators(ws)
	for pass := 0; ; pass++ {
		ran, err := generators.runDue(p.t.Context(), watch.GeneratorQuery{}, pass)
		if err != nil || !ran {
			return err
		}
	}
}

func (p generatorProject) generate(script string) {
	p.t.Helper()
	if err := p.start("sh", "-ec", script); err != nil {
		p.t.Fatal(err)
	}
}

func TestGeneratorRunsAgainAfterASaveThatWasUndoneMeanwhile(t *testing.T) {
	t.Parallel()
	p := newGeneratorProject(t)
	p.sh("echo 'package second' >api/a.go; echo 'package undone' >undone")
	p.generate(`if [ -e undone ]; then mv undone api/a.go; fi; cp api/a.go out.yaml; grep -q second api/a.go || { echo 'package second' >new; mv new api/a.go; }`)
	if got := p.sh("cat out.yaml"); got != "package second" {
		t.Errorf("the output is that of %q", got)
	}
}

func TestGeneratorThatRewritesItsInputsRunsTwice(t *testing.T) {
	t.Parallel()
	p := newGeneratorProject(t)
	p.sh("echo 'package second' >api/a.go")
	for range 2 {
		p.generate("cp api/a.go new; mv new api/a.go; printf x >>runs")
	}
	if got := p.sh("cat runs"); got != "xx" {
		t.Errorf("it ran %d times", len(got))
	}
}

func TestOnlyCommittedOutputIsTakenFromANewCommit(t *testing.T) {
	t.Parallel()
	for output, want := range map[string]string{"tracked.yaml": "package second", "ignored.yaml": "package third"} {
		p := newGeneratorProject(t)
		p.sh("echo 'package second' >api/a.go")
		p.generate("cp api/a.go " + output)
		p.sh("echo 'package third' >api/a.go")
		p.commit()
		p.generate("cp api/a.go " + output)
		if got := p.sh("cat " + output); got != want {
			t.Errorf("%s holds %q, want %q", output, got, want)
		}
	}
}

func TestDetectedGeneratorThatIsNotInstalledSaysHowToTurnItOff(t *testing.T) {
	t.Parallel()
	p := newGeneratorProject(t)
	p.sh("echo 'package second' >api/a.go")
	if err := p.start("a-program-that-is-not-installed"); err == nil || !strings.Contains(err.Error(), "`generate: []`") {
		t.Errorf("the error is %v", err)
	}
}

func TestLacksTool(t *testing.T) {
	for output, want := range map[string]bool{
		"make: *** [Makefile:2: manifests] Error 127":                                       true,
		"make[1]: *** [Makefile:2: manifests] Error 127\nmake[1]: Leaving directory '/src'": true,
		"make[1]: *** [Makefile:2: manifests] Error 1\nmake[1]: Leaving directory '/src'":   false,
		"make: *** [Makefile:2: optional] Error 127\ntypes.go:3: unknown marker":            false,
	} {
		if got := lacksTool(&api.Problem{Output: output}); got != want {
			t.Errorf("%q: got %t", output, got)
		}
	}
}
