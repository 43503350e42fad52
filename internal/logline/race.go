package logline

import "strings"

// longestRace bounds a report. The race detector cuts each of its stacks at 256 frames, of two lines each.
const longestRace = 2500

// RaceWarning begins a report of Go's race detector. Its line may hold other output too, since the newline is written apart.
const RaceWarning = "WARNING: DATA RACE"

// RaceReader finds the reports of Go's race detector in the output of one process. The zero value is ready for use.
type RaceReader struct{ lines []string }

// Read takes the next line, and returns the report that it completes, if any. The detector writes a report in pieces, so
// that may include lines that other goroutines have logged meanwhile.
func (r *RaceReader) Read(line string) (report []string) {
	switch {
	case !r.InReport() && !strings.Contains(line, RaceWarning):
		return nil
	case strings.HasSuffix(line, "==================") || len(r.lines) == longestRace:
		return r.End()
	}
	r.lines = append(r.lines, line)
	return nil
}

// InReport reports whether a report has begun and not ended.
func (r *RaceReader) InReport() bool { return r.lines != nil }

// End returns the report that has begun, if any, as far as it has been read.
func (r *RaceReader) End() (report []string) {
	report, r.lines = r.lines, nil
	return report
}
