package debug

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/disk"
)

// The values of State.Clients.
const (
	ClientDAP = "DAP"
	ClientRPC = "JSON-RPC"
)

// The values of State.Reason.
const (
	ReasonBreakpoint = "breakpoint"
	ReasonStep       = "step"
	ReasonHalt       = "halt"
	ReasonPanic      = "panic"
	ReasonFatal      = "fatal error"
)

// State describes the program that a Command runs, and the editors that are attached to it.
type State struct {
	Address string `json:"address,omitempty"`
	// PID is the program's.
	PID int `json:"pid,omitempty"`
	// Clients holds the protocol of each attached editor.
	Clients []string `json:"clients,omitempty"`
	// EditorReady is whether one of them has set its breakpoints and let the program run.
	EditorReady bool `json:"editorReady,omitempty"`
	// Waiting is true from a start with Wait until an editor continues. Paused is then false.
	Waiting bool `json:"waiting,omitempty"`
	Paused  bool `json:"paused,omitempty"`
	// HoldsSaves is whether Session.Yield would refuse. Unlike Paused, it stays true during a step.
	HoldsSaves bool `json:"holdsSaves,omitempty"`
	// Reason and the fields below it are set only while paused. After a panic or a fatal error,
	// the position is that of the code that caused it, not the runtime's.
	Reason   string `json:"reason,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Function string `json:"function,omitempty"`
	// FileSum is File's entry in Debuggee.Sources.
	FileSum string `json:"fileSum,omitempty"`
	// Panic is the message of the panic or fatal error.
	Panic string `json:"panic,omitempty"`
}

// stateFormat is the version of the state file's format.
const stateFormat = 1

type storedState struct {
	Version int `json:"version"`
	State
}

// ReadState returns the state of the Command that has this StateFile. It returns false until
// editors can attach, and again once the command has ended.
func ReadState(stateFile string) (State, bool) {
	stored, err := disk.ReadVersioned[storedState](stateFile, stateFormat)
	return stored.State, err == nil
}

// RunAlone tells the Command that has this StateFile to keep its program running whenever no editor is attached: it no
// longer waits at its start, nor at a panic.
func RunAlone(stateFile string) error { return os.WriteFile(stateFile+aloneSuffix, nil, 0o600) }

const aloneSuffix = ".alone"

// stateWriter replaces a state file atomically whenever the state differs.
type stateWriter struct {
	file string
	last []byte
}

func (w *stateWriter) write(s State) error {
	data, err := json.Marshal(storedState{Version: stateFormat, State: s})
	if err != nil || w.file == "" || bytes.Equal(data, w.last) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(w.file), 0o755); err != nil {
		return err
	}
	// No sync, which can stall for long: the file means nothing after a reboot.
	if err := os.WriteFile(w.file+".new", data, 0o600); err != nil {
		return err
	}
	if err := os.Rename(w.file+".new", w.file); err != nil {
		return err
	}
	w.last = data
	return nil
}

// remove deletes the file if this writer has written it.
func (w *stateWriter) remove() {
	if w.last != nil {
		_ = os.Remove(w.file)
		_ = os.Remove(w.file + aloneSuffix)
	}
}
