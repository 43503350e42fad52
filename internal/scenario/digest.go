package scenario

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/version"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// ofTheSession matches the variables that describe a shell, a terminal or a CI job, and so differ between two commands that are alike.
var ofTheSession = regexp.MustCompile(`^(_|(OLD)?PWD|SHLVL|LINES|COLUMNS|DISPLAY|WINDOWID|STY|GPG_TTY|SECURITYSESSIONID|` +
	`(SSH|TMUX|TERM|ITERM|KITTY|WEZTERM|ALACRITTY|GNOME|KONSOLE|VSCODE|XDG_SESSION|DBUS|GITHUB|RUNNER|ACTIONS|CI_)\w*)=`)

// digest is Trials.Digest. An envtest suite has none, since it has no loop to ask.
func (d *driven) digest(ctx context.Context) (string, error) {
	if !d.run.NeedsLoop() {
		return "", nil
	}
	operator, err := d.run.loop.client.Subject(ctx, d.run.loop.id)
	if err != nil {
		return "", err
	}
	files, err := findInputs(ctx, d.run.Project, nil, d.run.Env)
	if err != nil {
		return "", err
	}
	content := watch.NewScanner().Scan(watch.Union(files.code, files.data, d.readable(ctx))).Digest()
	env := slices.DeleteFunc(slices.Sorted(slices.Values(d.run.Env)), ofTheSession.MatchString)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %s %s %q", version.String(), operator, content, env))), nil
}

// readable returns the project's further files that a test may read or run: all that git tracks, but for documents and vendored
// code, and any manifest, script or template. Other untracked files are left out, because reports and logs are among them.
func (d *driven) readable(ctx context.Context) watch.Set {
	var tracked map[string]bool
	if status, err := (git.Repository{Dir: d.run.Project.Root, Env: d.run.Env}).Status(ctx); err == nil {
		tracked, _ = status.Tracked(ctx)
	}
	maps.DeleteFunc(tracked, func(path string, _ bool) bool {
		name, inside := strings.CutPrefix(path, d.run.Project.Root+"/")
		return !inside || filepath.Ext(name) == ".md" || strings.Contains("/"+name, "/vendor/")
	})
	patterns := []string{"**/*.{yaml,yml,tmpl,tpl,sh,bash,py,mk,go}", "**/*_test.go", "**/Makefile", "test*/**/*.json"}
	return watch.Union(watch.Files(slices.Collect(maps.Keys(tracked))...), watch.Globs(d.run.Project.Root, patterns...))
}
