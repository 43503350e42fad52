package logline

import (
	"slices"
	"testing"
)

func TestARaceIsFoundAmidOtherOutput(t *testing.T) {
	const edge = "=================="
	for _, first := range []string{RaceWarning, RaceWarning + "INFO\tReconciling", "printed in pieces" + RaceWarning} {
		var reader RaceReader
		var got []string
		for _, line := range []string{"before", edge, first, "Write at 0x1", "Previous read at 0x1", edge, "after"} {
			got = append(got, reader.Read(line)...)
		}
		if !slices.Equal(got, []string{first, "Write at 0x1", "Previous read at 0x1"}) || reader.InReport() {
			t.Errorf("the report that begins with %q is %q", first, got)
		}
	}
}
