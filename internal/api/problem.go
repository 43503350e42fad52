package api

import (
	"errors"
	"strings"
)

// Problem is a failure, as it is shown to the user.
type Problem struct {
	// Stage is where the failure arose, such as "build". "held" means that a CRD change needs confirmation.
	Stage   string `json:"stage"`
	Message string `json:"message"`
	// Output is what the failing tool, or the operator, wrote.
	Output string `json:"output,omitempty"`
}

// The values of Problem.Stage. Some of them also name a Stage of a Round.
const (
	StageConfig   = "config"
	StageGenerate = "generate"
	StagePrepare  = "prepare"
	StageBuild    = "build"
	StageRender   = "render"
	StageCluster  = "cluster"
	StageDeploy   = "deploy"
	StageVersion  = "version"
	StageDebugger = "debugger"
	StageOperator = "operator"
	// StageUnconfirmed is a CRD change that needs confirmation.
	StageUnconfirmed = "held"
)

func (p *Problem) Error() string {
	if p.Output == "" {
		return p.Message
	}
	return p.Message + "\n" + p.Output
}

// ProblemOf returns the Problem in err's chain. If there is none, it makes one of that stage, whose
// Message is the first line of err and whose Output is the rest.
func ProblemOf(stage string, err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	message, output, _ := strings.Cut(strings.TrimSpace(err.Error()), "\n")
	return &Problem{Stage: stage, Message: message, Output: output}
}
