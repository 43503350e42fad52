package ui

import "strings"

var lineBreaks = strings.NewReplacer("\n", `\n`, "\t", `\t`, "\u2028", `\u2028`, "\u2029", `\u2029`)

// OneLine is Inert for a name, which must not pass for a further line or column of the output.
func OneLine(name string) string { return lineBreaks.Replace(Inert(name)) }

// withoutPointers drops the lines in which the e2e library says where to look, which are for
// `go test`. A view that calls it says the same itself.
func withoutPointers(output, namespace, evidence string) string {
	var kept strings.Builder
	for line := range strings.Lines(output) {
		_, message, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if message != "kept namespace "+namespace+"; look at it with `devloop inspect`" && message != "evidence: "+evidence {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
