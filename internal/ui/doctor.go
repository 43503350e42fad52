package ui

import (
	"io"
	"strings"

	"github.com/devloop-k8s/devloop/internal/doctor"
)

var checkWords = map[doctor.Status]string{doctor.OK: "ok", doctor.Warning: "WARN", doctor.Failed: "FAIL"}

// Doctor writes a line for each check, and its remedy below it.
func Doctor(out io.Writer, report doctor.Report) {
	for _, c := range report.Checks {
		printLine(out, "%-5s %-14s %s", checkWords[c.Status], c.Name, strings.Join(strings.Fields(c.Detail), " "))
		if c.Remedy != "" {
			printLine(out, "%20s %s", "remedy:", c.Remedy)
		}
	}
}
