// Package doctor says whether a machine and a project are fit for devloop, and what to do where
// they are not. It gathers facts first and judges them afterwards, and changes nothing.
package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
)

// Status is the verdict of a check.
type Status string

// The statuses.
const (
	OK Status = "ok"
	// Warning means that the loop runs, but some part of devloop does not, or not well.
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Check is one finding. Any but an OK one has a remedy.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// reportFormat is the version of a Report's JSON. Within one, fields are only added.
const reportFormat = 1

// Report is what `devloop doctor --json` prints.
type Report struct {
	Version int `json:"version"`
	// OK means that no check has failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Options say what to examine.
type Options struct {
	// Root is the project. The zero value is for the machine alone.
	Root      config.Root
	Overrides config.Overrides
	Env       []string
	// CacheDir is devloop's cache, which need not exist.
	CacheDir string
}

// Examine makes every check, whatever the earlier ones found.
func Examine(ctx context.Context, o Options) Report { return judge(gather(ctx, o)) }

func judge(f facts) Report {
	checks := []Check{f.checkConfiguration(), f.checkGo(), f.checkEngine()}
	if f.os == "linux" {
		checks = append(checks, f.checkInotify())
	}
	for _, p := range f.ports {
		checks = append(checks, p.check())
	}
	checks = append(checks, f.checkDelve())
	if f.os == "darwin" {
		checks = append(checks, f.checkDebugserver(), f.checkDeveloperMode(), f.checkRosetta())
	}
	checks = append(checks, f.checkDisk())
	return Report{Version: reportFormat, OK: !slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Failed }), Checks: checks}
}

// topic is the name of a check.
type topic string

func (t topic) okf(format string, args ...any) Check {
	return Check{Name: string(t), Status: OK, Detail: fmt.Sprintf(format, args...)}
}

func (t topic) found(status Status, detail, remedy string) Check {
	return Check{Name: string(t), Status: status, Detail: detail, Remedy: remedy}
}

// failedIf is the status of a fault in something that the project may do without.
func failedIf(needed bool) Status {
	if needed {
		return Failed
	}
	return Warning
}
