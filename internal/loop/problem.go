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
	if _, held := errors.AsType[*deploy.LossError](err); held {
		stage = StageHeld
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
