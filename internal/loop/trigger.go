package loop

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
)

// trigger is the reason for a round, and what that round has to do.
type trigger struct {
	// cause is in words. Where it is empty, files are the cause.
	cause string
	files []string
	// build makes a new release from the disk. Without it, the round converges on the last good one.
	build bool
	// repair trusts nothing that is known about the cluster.
	repair bool
	// force is the user's own reload, which trusts no cache and applies every object again.
	force bool
	// confirm allows a change that loses data.
	confirm bool
	// restart names the operators whose process is replaced even if nothing has changed, and even while they are
	// paused in the debugger. An empty name stands for all.
	restart []string
	// interrupt replaces an operator's process even while it is paused in the debugger.
	interrupt bool
	// stock runs the stock linker's binaries in place of patched ones.
	stock bool
}

var startTrigger = trigger{cause: "start", build: true}

// with adds what a request asks for.
func (t trigger) with(r *request) trigger {
	if r.restart {
		t.restart = append(slices.Clip(t.restart), r.Operator)
		return t
	} else if r.version != nil {
		t.interrupt = true
		return t
	} else if r.fromEditor {
		return t
	}
	if r.Mode != "" {
		t.cause = config.About(cmp.Or(r.Operator, config.FirstOperator), "mode "+r.Mode.Spelled(r.Pod))
	} else if r.Reload != "" {
		t.cause = "reload by " + string(r.Reload)
	}
	t.build = true
	t.confirm = t.confirm || r.Confirm
	t.force = t.force || r.Force
	t.interrupt = t.interrupt || r.Force
	return t
}

// options returns how the round converges on operators with these settings, given the present status. An operator
// that changes its mode does not wait for its debugger, and leaves those of the others alone.
func (t trigger) options(operators []config.Operator, now api.Status) deploy.ConvergeOptions {
	options := deploy.ConvergeOptions{Reapply: t.repair || t.force, Confirm: t.confirm}
	for _, o := range operators {
		restart := slices.Contains(t.restart, o.Name) || slices.Contains(t.restart, "")
		if restart {
			options.Restart = append(options.Restart, o.Name)
		}
		if restart || t.interrupt || o.Mode != now.For(o.Name).Mode || o.DebugInPod != now.For(o.Name).DebugInPod {
			options.Interrupt = append(options.Interrupt, o.Name)
		}
	}
	return options
}

// again returns the trigger of the round that replaces a superseded one. The newest files come first.
func (t trigger) again(files []string) trigger {
	older := slices.DeleteFunc(slices.Clone(t.files), func(file string) bool { return slices.Contains(files, file) })
	t.files, t.build = slices.Concat(files, older), true
	return t
}

// describe returns the cause as the user sees it, and the files relative to the project's folder.
func (t trigger) describe(root string) (cause string, files []string) {
	for _, file := range t.files {
		if relative, err := filepath.Rel(root, file); err == nil {
			file = relative
		}
		files = append(files, file)
	}
	switch {
	case t.cause != "" && (len(files) == 0 || t.cause != api.CauseReload):
		return t.cause, files
	case len(files) == 0:
		return "a change that was undone", nil
	case len(files) == 1:
		return files[0], files
	}
	return fmt.Sprintf("%s and %d more", files[0], len(files)-1), files
}
