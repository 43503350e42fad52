package manifest

import (
	"io"
	"log"
	"os"
	"strings"
	"sync"
)

// nullDevice stays open, since another goroutine may have picked it up as os.Stderr.
var nullDevice = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

// kustomizeMute keeps kustomize from writing over the terminal's view. For a deprecated field it
// prints to os.Stderr, and about vars to the standard logger, with no option for either. Rewriting
// the fields would not do: vars has no equivalent, and the newer patches apply in another order.
// So both outputs are replaced for the rest of a run that has met such a field. A writer that was
// handed os.Stderr earlier is unaffected.
type kustomizeMute struct {
	stderr *os.File
	logger io.Writer
	logged strings.Builder
}

func (m *kustomizeMute) begin() {
	null, err := nullDevice()
	if err != nil || m.stderr != nil {
		return
	}
	m.stderr, m.logger = os.Stderr, log.Writer()
	os.Stderr = null
	log.SetOutput(&m.logged)
}

// end restores the outputs, and returns the lines that were logged, less their timestamps.
func (m *kustomizeMute) end() []string {
	if m.stderr == nil {
		return nil
	}
	os.Stderr, m.stderr = m.stderr, nil
	log.SetOutput(m.logger)
	var lines []string
	for line := range strings.Lines(m.logged.String()) {
		lines = append(lines, "kustomize: "+strings.TrimSpace(strings.TrimLeft(line, "0123456789/:. ")))
	}
	return lines
}
