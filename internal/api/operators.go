package api

import (
	"cmp"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
)

// NamedOperator is the state of one of a project's operators. Status has the same fields for the first operator.
type NamedOperator struct {
	// Name is "operator" for the first. An entry also has the keys of api.Operator.
	Name string `json:"name"`
	Operator
	Mode       config.Mode   `json:"mode"`
	Reload     config.Reload `json:"reload,omitempty"`
	DebugInPod bool          `json:"debugInPod,omitempty"`
	WantedMode config.Mode   `json:"wantedMode,omitempty"`
	NotPatched string        `json:"notPatched,omitempty"`
	Debug      Debug         `json:"debug"`
}

// Names returns the operators' names.
func (s Status) Names() (names []string) {
	for _, o := range s.Operators {
		names = append(names, o.Name)
	}
	return names
}

// CheckOperator returns a *config.Error that lists the operators, unless name is one of them or is empty.
func (s Status) CheckOperator(name string) error {
	if name == "" {
		return nil
	}
	return config.CheckOperator(name, s.Names())
}

// For returns the status with the named operator in the place of the first. An empty or unknown name is the first.
func (s Status) For(name string) Status {
	if i := slices.Index(s.Names(), cmp.Or(name, config.FirstOperator)); i >= 0 {
		o := s.Operators[i]
		s.Operator, s.Mode, s.Reload, s.WantedMode, s.Debug = o.Operator, o.Mode, o.Reload, o.WantedMode, o.Debug
		s.NotPatched, s.DebugInPod = o.NotPatched, o.DebugInPod
	}
	return s
}

// Count returns the number of operators for which a condition holds.
func (s Status) Count(holds func(NamedOperator) bool) (n int) {
	for _, o := range s.Operators {
		if holds(o) {
			n++
		}
	}
	return n
}

// IsRunning reports whether the operator is ready for work.
func (o NamedOperator) IsRunning() bool { return o.State == Running }

// IsDebugged reports whether a restart of the operator would lose a pause in the debugger.
func (o NamedOperator) IsDebugged() bool { return o.Debug.Busy() }
