package loop

import (
	"errors"
	"strings"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/deploy"
)

// problemOf describes an error of the given stage, with the tool's own output apart.
func problemOf(stage string, err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	if failed, ok := errors.AsType[*build.Error](err); ok {
		return &Problem{Stage: stageBuild, Message: "the build failed", Output: strings.TrimSpace(failed.Output)}
	}
	if fault, ok := errors.AsType[*deploy.OperatorError](err); ok {
		return &Problem{Stage: StageOperator, Message: fault.Reason, Output: strings.Join(fault.Output, "\n")}
	}
	if _, lossy := errors.AsType[*deploy.LossError](err); lossy {
		stage = StageUnconfirmed
	}
	message, output, _ := strings.Cut(strings.TrimSpace(err.Error()), "\n")
	return &Problem{Stage: stage, Message: message, Output: output}
}

// in marks an error, if there is one, with its stage.
func in(stage string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, errSuperseded) {
		return err
	}
	return problemOf(stage, err)
}

// Problem is a failure, as it is shown.
type Problem struct {
	// Stage is where it arose: config, generate, build, render, cluster, deploy, held, version, debugger or operator.
	Stage   string `json:"stage"`
	Message string `json:"message"`
	// Output is what the failing tool, or the operator, wrote.
	Output string `json:"output,omitempty"`

	// transient marks a failure that may clear with no change on disk.
	transient bool
}

// The stages of a Problem that callers tell apart.
const (
	StageConfig   = "config"
	StageDebugger = "debugger"
	StageOperator = "operator"
	// StageUnconfirmed is a CRD change that waits to be confirmed.
	StageUnconfirmed = "held"
)

func (p *Problem) Error() string {
	if p.Output == "" {
		return p.Message
	}
	return p.Message + "\n" + p.Output
}
