package timing

import (
	"fmt"
	"strings"
)

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Prometheus returns, in Prometheus's text format, the median of each series at its latest revision.
func Prometheus(samples []Sample) string {
	rows := History(samples, 1)
	var text strings.Builder
	for _, family := range []struct {
		kind       Kind
		name, help string
	}{
		{Scenario, "devloop_scenario_duration_seconds", "How long a passed scenario took."},
		{Named, "devloop_timing_duration_seconds", "How long a named part of a scenario took."},
		{Stage, "devloop_stage_duration_seconds", "How long a stage of the loop took."},
	} {
		header := fmt.Sprintf("# HELP %s %s\n# TYPE %[1]s gauge\n", family.name, family.help)
		for _, row := range rows {
			if row.Kind != family.kind {
				continue
			}
			var labels []string
			for _, label := range [][2]string{
				{"scenario", row.Scenario}, {"name", row.Name}, {"provider", row.Provider}, {"mode", row.Mode},
				{"revision", row.Commit}, {"dirty", fmt.Sprint(row.Dirty)},
			} {
				if label[1] != "" {
					labels = append(labels, label[0]+`="`+labelEscapes.Replace(label[1])+`"`)
				}
			}
			fmt.Fprintf(&text, "%s%s{%s} %.6g\n", header, family.name, strings.Join(labels, ","), row.Median)
			header = ""
		}
	}
	return text.String()
}
