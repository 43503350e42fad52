// Package mountns runs a program that sees further files at paths of the caller's choice, as a container sees its
// volumes. The program gets a user and a mount namespace of its own, so this needs no root, and changes nothing
// for other processes. Only Linux has such namespaces.
//
// The package is compiled into the supervisor, so it may import only the standard library of Go 1.22.
package mountns

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
)

// Arg is the first argument of the helper, whose main must pass the other arguments to Enter.
const Arg = "__mountns"

// Mount shows the file or folder Source at Target. Both are absolute, and Target need not exist.
type Mount struct{ Source, Target string }

// View is this machine's file system with some mounts added.
type View struct {
	// Helper is the executable that makes the mounts, and then becomes the program.
	Helper string
	// Stage is an empty folder, on which the helper puts the view together. Other processes see it stay empty.
	Stage  string
	Mounts []Mount
	// Hostname replaces the machine's name, unless it is empty.
	Hostname string
}

// Command returns the command line that runs command in the view. It must be started with Prepare.
// A nil view returns command as it is.
func (v *View) Command(command []string) []string {
	if v == nil {
		return command
	}
	settings, _ := json.Marshal(v) // Strings always encode.
	return append([]string{v.Helper, Arg, string(settings)}, command...)
}

// Prepare makes cmd start in new namespaces if its command line comes from View.Command. Call it after setting SysProcAttr.
func Prepare(cmd *exec.Cmd) {
	if len(cmd.Args) > 1 && cmd.Args[1] == Arg {
		unshare(cmd)
	}
}

// Try returns an error unless a program can start in the view, in the folder dir. Only trying tells: Ubuntu, for
// one, lets a user make the namespaces, and then refuses the mounts.
func (v *View) Try(ctx context.Context, dir string) error {
	command := v.Command(nil)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, []string{}
	Prepare(cmd)
	output, err := cmd.CombinedOutput()
	if err != nil && len(output) > 0 {
		return errors.New(string(bytes.TrimSpace(output)))
	}
	// The kernel's refusal is reported as a failure to start the helper, whose path would only mislead.
	if cause := errors.Unwrap(err); cause != nil {
		return errors.New("create a user namespace: " + cause.Error())
	}
	return err
}

// Hides reports whether a mount at target would hide the absolute path.
func Hides(target, path string) bool {
	return Within(target, path) || Within(resolve(target), resolve(path))
}

// Within reports whether path is dir or lies below it.
func Within(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// resolve follows the symbolic links in the part of an absolute path that exists, such as /var/run.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	} else if path == filepath.Dir(path) {
		return path
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}
