// Package goenv finds out the go command's settings and modules. Environment variables alone do not show them,
// because `go env -w`, the toolchain's go.env and the module files also set them.
package goenv

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/disk"
)

// Settings are the variables that `go env` prints, by name.
type Settings map[string]string

// Read runs `go env` in dir. A nil env means this process's environment.
func Read(ctx context.Context, dir string, env []string) (Settings, error) {
	cmd := child.Go(ctx, dir, env, "env", "-json")
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	out, err := cmd.Output()
	var settings Settings
	if err == nil {
		err = json.Unmarshal(out, &settings)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("`go env` failed in %s: %w", dir, err)
	}
	// GOGCCFLAGS contains a new temporary folder every time, which would make equal settings differ.
	delete(settings, "GOGCCFLAGS")
	return settings, nil
}

// Flags returns the flags in GOFLAGS.
func (s Settings) Flags() []string {
	fields := Fields(s["GOFLAGS"])
	for i, field := range fields {
		if quote := field[0]; len(field) > 1 && (quote == '"' || quote == '\'') && field[len(field)-1] == quote {
			fields[i] = field[1 : len(field)-1]
		}
	}
	return fields
}

// Cgo reports whether cgo is on.
func (s Settings) Cgo() bool { return s["CGO_ENABLED"] == "1" }

var field = regexp.MustCompile(`'[^']*'|"[^"]*"|[^ \t\r\n]+`)

// Fields splits text as the go command splits GOFLAGS and -ldflags: quotes count only around a whole
// field. The fields keep their quotes.
func Fields(text string) []string { return field.FindAllString(text, -1) }

// FlagName returns the name in -name, --name or -name=value, and "" for anything else.
func FlagName(arg string) string {
	if !strings.HasPrefix(arg, "-") {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	return name
}

// HasFlag reports whether args has the named flag.
func HasFlag(args []string, name string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return FlagName(arg) == name })
}

// FlagValues returns every value of the named flag in args, in order. The flag must not be a boolean one.
func FlagValues(args []string, name string) []string {
	var values []string
	for i, arg := range args {
		if FlagName(arg) != name {
			continue
		}
		_, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		values = append(values, value)
	}
	return values
}

// FlagValue returns the last value of the named flag, which is the one that the go command uses, or "".
func FlagValue(args []string, name string) string {
	values := FlagValues(args, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// Files returns the files, other than module files, that configure a go command that runs in dir with flags: the
// file of `go env -w`, the toolchain's go.env and VERSION, and the files of -overlay and -pgo. They need not exist.
func (s Settings) Files(dir string, flags []string) []string {
	var files []string
	if filepath.IsAbs(s["GOENV"]) {
		files = append(files, s["GOENV"])
	}
	if root := s["GOROOT"]; root != "" {
		files = append(files, filepath.Join(root, "go.env"), filepath.Join(root, "VERSION"))
	}
	flags = append(s.Flags(), flags...)
	if profile := FlagValue(flags, "pgo"); profile != "" && profile != "auto" && profile != "off" {
		files = append(files, disk.Resolve(dir, profile))
	}
	if list := FlagValue(flags, "overlay"); list != "" {
		files = append(files, disk.Resolve(dir, list))
		// Errors are ignored here, because the build reports an unreadable overlay.
		var overlay struct{ Replace map[string]string }
		text, _ := os.ReadFile(disk.Resolve(dir, list))
		_ = json.Unmarshal(text, &overlay)
		for _, replacement := range overlay.Replace {
			if replacement != "" {
				files = append(files, disk.Resolve(dir, replacement))
			}
		}
	}
	return files
}
