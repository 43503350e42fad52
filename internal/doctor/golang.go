package doctor

import (
	"context"
	"fmt"
	"go/version"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// goFacts describe the user's Go. Versions have the form "go1.26.3".
type goFacts struct {
	err error
	// installed is the go command's own version, and setting is GOTOOLCHAIN.
	installed, setting, arch, cache string
	// needed and preferred are the go and toolchain lines of the project's go.mod.
	needed, preferred string
	modErr            error
}

// goVersion finds the version in strings such as "go1.26.3 X:jsonv2" and "devel go1.27-a1b2c3".
var goVersion = regexp.MustCompile(`go\d+(\.\d+)*((rc|beta)\d+)?`)

// findGo queries the go command in a way that never downloads another toolchain.
func (m machine) findGo(ctx context.Context, dir string) (g goFacts) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var values []string
	for _, question := range []struct{ env, names []string }{
		{nil, []string{"GOTOOLCHAIN"}},
		{[]string{"GOTOOLCHAIN=local"}, []string{"GOVERSION", "GOHOSTARCH", "GOCACHE"}},
	} {
		env := slices.Concat(m.env, question.env, []string{"GOWORK=off"})
		cmd := child.Go(ctx, "/", env, append([]string{"env"}, question.names...)...)
		if cmd.Err != nil {
			return goFacts{err: cmd.Err}
		}
		out, err := cmd.Output()
		if err != nil {
			return goFacts{err: fmt.Errorf("`go env` fails: %w", err)}
		}
		values = append(values, strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")...)
	}
	if len(values) != 4 || !goVersion.MatchString(values[1]) {
		return goFacts{err: fmt.Errorf("`go env` names no version in %.200q", values)}
	}
	g = goFacts{setting: values[0], installed: goVersion.FindString(values[1]), arch: values[2], cache: values[3]}
	if dir != "" {
		g.needed, g.preferred, g.modErr = readModule(dir)
	}
	return g
}

// readModule reads the nearest go.mod. A missing one is not an error here: the configuration check reports it.
func readModule(dir string) (needed, preferred string, err error) {
	path := disk.FindUp(dir, "go.mod")
	if path == "" {
		return "", "", nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	file, err := modfile.Parse(path, content, nil)
	if err != nil {
		// The file may have directives from a Go that is newer than devloop.
		file, err = modfile.ParseLax(path, content, nil)
	}
	if err != nil {
		return "", "", err
	}
	if file.Go != nil {
		needed = "go" + file.Go.Version
	}
	if file.Toolchain != nil {
		preferred = goVersion.FindString(file.Toolchain.Name)
	}
	return needed, preferred, nil
}

// used returns the version that builds the project, by the rules of https://go.dev/doc/toolchain.
func (g goFacts) used() string {
	candidates := []string{g.installed}
	if pinned := goVersion.FindString(g.setting); pinned != "" {
		candidates[0] = pinned
	}
	if strings.HasSuffix(g.setting, "auto") || strings.HasSuffix(g.setting, "path") {
		candidates = append(candidates, g.needed, g.preferred)
	}
	return slices.MaxFunc(candidates, version.Compare)
}

func (f facts) checkGo() Check {
	g := f.golang
	switch used := g.used(); {
	case g.err != nil:
		return problem(Failed, g.err.Error(), "put a working Go on PATH; devloop builds your operator with it")
	case g.modErr != nil:
		return problem(Failed, g.modErr.Error(), "correct go.mod")
	case version.Compare(used, g.needed) < 0:
		return problem(Failed, fmt.Sprintf("go.mod needs %s, but GOTOOLCHAIN=%s keeps the go command at %s", g.needed, g.setting, used),
			"install a newer Go from https://go.dev/dl, or let it download one with GOTOOLCHAIN=auto")
	case used != g.installed:
		return okf("%s, which switches to %s", g.installed, used)
	case g.needed != "":
		return okf("%s; go.mod needs %s", used, g.needed)
	}
	return okf("%s", g.installed)
}

type delveFacts struct {
	// oldest and newest bound the Go releases that the built-in Delve knows.
	oldest, newest string
	// own is the path of the configured dlv, if that exists.
	own string
}

func (m machine) findDelve(settings config.Debug) (d delveFacts) {
	d.oldest, d.newest = debug.GoRange()
	if settings.Dlv != "" {
		d.own = m.find(settings.Dlv)
	}
	return d
}

// debugStatus is the status of a problem with something that only debugging needs.
func (f facts) debugStatus() Status { return failedIf(f.project.Operator.Mode == config.ModeDebug) }

func (f facts) checkDelve() Check {
	d, settings, used := f.delve, f.project.Operator.Debug, version.Lang(f.golang.used())
	knows := fmt.Sprintf("the built-in Delve debugs %s to %s", d.oldest, d.newest)
	switch {
	case settings.Dlv != "" && d.own == "":
		return problem(f.debugStatus(), "operator.debug.dlv is "+settings.Dlv+", which was not found",
			"install it, or remove the key to use the built-in Delve")
	case settings.Dlv != "":
		return okf("your own, %s, which checks the Go version when it starts", d.own)
	case used == "" || version.Compare(used, d.oldest) >= 0 && version.Compare(used, d.newest) <= 0:
		return okf("%s", knows)
	case settings.SkipGoVersionCheck:
		return okf("%s, and operator.debug.skipGoVersionCheck lets it try %s", knows, used)
	}
	first := "upgrade devloop"
	if version.Compare(used, d.oldest) < 0 {
		first = "upgrade Go"
	}
	return problem(f.debugStatus(), knows+", not "+used,
		first+", or name a dlv for that Go in operator.debug.dlv, or set operator.debug.skipGoVersionCheck")
}
