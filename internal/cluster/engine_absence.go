package cluster

import "errors"

// EngineAbsence explains an error of ProbeEngine. silent is false for a bad setting, and
// installed is whether an engine's CLI was found at all.
func EngineAbsence(err error) (silent, installed bool) {
	none, silent := errors.AsType[*noEngineError](err)
	return silent, silent && none.installed
}
