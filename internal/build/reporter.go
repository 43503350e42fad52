package build

import (
	"slices"

	"golang.org/x/mod/semver"

	"github.com/devloop-k8s/devloop/internal/failpoint"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/watch"
)

const (
	controllerRuntime = "sigs.k8s.io/controller-runtime"
	logr              = "github.com/go-logr/logr"
	// firstReporting is the first version of controller-runtime that logs the start and the end of every reconcile.
	firstReporting = "v0.16.0"
)

// Reporter returns the source for Request.Reporter, or "" if the program cannot have one. inputs is from watch.GoInputs.
func (r Recipe) Reporter(inputs watch.Set) string {
	flags := slices.Concat(r.GoFlags, r.Flags)
	controllers, _ := inputs.ModuleOf(controllerRuntime + "/pkg/internal/controller")
	logging, _ := inputs.ModuleOf(logr)
	// The reporter's imports must not make the go command ask for a change to go.mod, or make one itself.
	required := slices.Contains(r.Modules.Required, controllerRuntime) && slices.Contains(r.Modules.Required, logr)
	rewrites := goenv.FlagValue(flags, "mod") == "mod" && (controllers.Indirect || logging.Indirect)
	if semver.Compare(controllers.Version, firstReporting) < 0 || !required || rewrites || goenv.HasFlag(flags, "overlay") {
		return ""
	}
	if _, imported := inputs.ModuleOf(controllerRuntime); imported {
		return failpoint.Reporter(controllerRuntime)
	}
	return failpoint.Reporter(controllerRuntime + "/pkg/log")
}
