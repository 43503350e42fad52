package loop

import (
	"fmt"
	"path/filepath"
	"slices"
)

// cause is the reason for a round, and what it has to do.
type cause struct {
	// why is in words; where it is empty, the files say it.
	why   string
	files []string
	// make takes a new release from the disk. Without it the round converges on the last good one.
	make bool
	// repair trusts nothing that is known about the cluster.
	repair bool
	// insist is the user's own reload, which applies everything again.
	insist bool
	// confirm lets stored objects lose by a CRD change.
	confirm bool
	// restart replaces the operator's process in any case, and interrupt even while it is being debugged.
	restart, interrupt bool
}

// again is the cause of the round that takes a superseded one's place.
func (c cause) again(files []string) cause {
	c.files = slices.Concat(files, slices.DeleteFunc(c.files, func(f string) bool { return slices.Contains(files, f) }))
	c.make = true
	return c
}

func (c cause) describe(root string) (text string, files []string) {
	for _, file := range c.files {
		if relative, err := filepath.Rel(root, file); err == nil {
			file = relative
		}
		files = append(files, file)
	}
	switch {
	case c.why != "" && (len(files) == 0 || c.why != whyReload):
		return c.why, files
	case len(files) == 0:
		return "a change that was undone", nil
	case len(files) == 1:
		return files[0], files
	}
	return fmt.Sprintf("%s and %d more", files[0], len(files)-1), files
}

// Causes of rounds, and the beginnings of such. All but the first are the doing of scenarios.
const (
	whyReload         = "reload"
	whyRestart        = "restart"
	whyProfile        = "profile "
	whyDefaultProfile = "the default profile"
	whyVersion        = "version "
	whyWorkingVersion = "the working version"
)
