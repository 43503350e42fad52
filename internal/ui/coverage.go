package ui

import (
	"io"

	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/shell"
)

// CoverageSummary writes the total and the least covered files. It writes nothing for nil.
func CoverageSummary(out io.Writer, c *scenario.Coverage) {
	if c == nil {
		return
	}
	Linef(out, "coverage: %.1f%% of %d statements; see `go tool cover %s`", c.Percent, c.Statements, OneLine(shell.Command("-html="+c.Profile)))
	if c.Lost > 0 {
		Linef(out, "    incomplete: %d of the operator's processes ended without saving its counters, as in a crash", c.Lost)
	}
	if len(c.Least) > 0 {
		Linef(out, "    least covered:")
	}
	for _, f := range c.Least {
		Linef(out, "    %5.1f%%  %s (%d of %d)", f.Percent, OneLine(f.File), f.Covered, f.Statements)
	}
}
