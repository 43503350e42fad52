package build

import (
	"bytes"
	"cmp"
	_ "embed" // For the hook's source.
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// The go command gives its cover tool the files on disk, whatever -overlay says. Failpoints would be lost, and a file
// that only the overlay has would fail the build. So a build with coverage runs its tools through devloop, which lets
// the cover tool see the user's files alone, and applies the overlay to its output. The profile then has the same
// blocks as that of `go test -cover`.

// toolArg starts devloop as the go command's -toolexec. The overlay's JSON file and the tool's command line follow.
const toolArg = "__tool"

//go:embed cover_hook.go.txt
var coverHook string

// addCoverHook adds the file that saves the counters when the supervisor asks for them.
func (j *compileJob) addCoverHook() error {
	for _, name := range []string{"overlay", "toolexec"} {
		if goenv.HasFlag(slices.Concat(j.Recipe.GoFlags, j.Recipe.Flags), name) {
			return fmt.Errorf("--cover needs -%s, which GOFLAGS or .ko.yaml already sets; remove that flag for this run", name)
		}
	}
	hook := strings.NewReplacer("VARIABLE", wire.EnvCover, "IN_POD", wire.PodStore+"/"+wire.CoverFolder, "REQUEST", wire.CoverRequest).Replace(coverHook)
	j.failpoints.files[filepath.Join(j.Recipe.Main, "zz_devloop_cover.go")] = []byte(hook)
	return nil
}

// toolexecFlags returns the flags that lead to runTool, if the build needs that.
func (j *compileJob) toolexecFlags(w scratchDir) []string {
	if !j.Variant.Cover {
		return nil
	}
	quote := func(path string) string {
		if strings.Contains(path, "'") {
			return `"` + path + `"`
		}
		return "'" + path + "'"
	}
	return []string{"-toolexec=" + quote(j.builder.opts.Self) + " " + toolArg + " " + quote(w.path("overlay.json"))}
}

// runTool runs one of the go command's tools. Any but the cover tool replaces this process.
func runTool(overlayFile string, tool, env []string, output io.Writer) error {
	listAt := slices.Index(tool, "-outfilelist") + 1
	if filepath.Base(tool[0]) != "cover" || listAt == 0 {
		program, err := exec.LookPath(tool[0])
		if err != nil {
			return err
		}
		return syscall.Exec(program, tool, env)
	}
	var overlay struct{ Replace map[string]string }
	list, err := os.ReadFile(tool[listAt])
	if err := errors.Join(err, readJSON(overlayFile, &overlay)); err != nil {
		return err
	}
	originals := map[string]string{}
	for original, replacement := range overlay.Replace {
		originals[replacement] = original
	}
	// The list has a file for the tool's own variables, and then one for each source, which are the last arguments.
	outputs := strings.Split(strings.TrimSpace(string(list)), "\n")
	sourcesAt := len(tool) - len(outputs) + 1
	args, counted := slices.Clone(tool[1:sourcesAt]), []string{outputs[0]}
	for i, source := range tool[sourcesAt:] {
		// A go command that does honour the overlay names the replacement.
		source = cmp.Or(originals[source], source)
		replacement, out := overlay.Replace[source], outputs[i+1]
		if replacement != "" && !disk.Exists(source) {
			text, readErr := os.ReadFile(replacement)
			err = errors.Join(err, readErr, os.WriteFile(out, fmt.Appendf(nil, "//line %s:1:1\n%s", source, text), 0o600))
			continue
		}
		args, counted = append(args, source), append(counted, out)
	}
	cover := exec.Command(tool[0], args...)
	cover.Env, cover.Stdout, cover.Stderr = env, output, output
	if err := errors.Join(err, os.WriteFile(tool[listAt], []byte(strings.Join(counted, "\n")), 0o600), cover.Run()); err != nil {
		return err
	}
	for _, file := range counted[1:] {
		err = errors.Join(err, addFailpoints(file))
	}
	return err
}

// countedLabel matches a marker that labels a statement, and the counter that the cover tool has put between the two.
var countedLabel = regexp.MustCompile(`(?m)^[ \t]*` + failpoint.MarkerPrefix + `\s*(\S+:)(\s*\n\s*)(_cover_atomic_\.AddUint32\([^;]*;)`)

// addFailpoints turns the markers in a file from the cover tool into code.
func addFailpoints(file string) error {
	text, err := os.ReadFile(file)
	// The tool puts a line before a byte order mark, which is then no longer valid.
	text = bytes.Replace(text, []byte("\n\ufeff"), []byte("\n"), 1)
	if err := errors.Join(err, os.WriteFile(file, countedLabel.ReplaceAll(text, []byte("$3 $1$2")), 0o600)); err != nil {
		return err
	}
	found, err := failpoint.Instrument([]string{file}, func(string) bool { return true })
	if err := errors.Join(err, found.Unparsed[file]); err != nil || found.Files[file] == nil {
		return err
	}
	return os.WriteFile(file, found.Files[file], 0o600)
}
