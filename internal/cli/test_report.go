package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/scenario"
	"github.com/devloop-k8s/devloop/internal/ui"
)

type reportFile struct {
	flag, path string
	write      func(io.Writer, scenario.Report) error
}

func (t *tester) reportFiles() (files []reportFile) {
	for _, file := range []reportFile{{"--junit", t.flags.junit, ui.JUnit}, {"--markdown", t.flags.markdown, ui.Markdown}} {
		if file.path != "" {
			files = append(files, file)
		}
	}
	return files
}

// checkReportFiles finds a bad path before the run rather than after it. It also empties the
// files, so that a run that is killed does not leave an earlier one's passes.
func (t *tester) checkReportFiles() error {
	for _, file := range t.reportFiles() {
		err := os.MkdirAll(filepath.Dir(file.path), 0o755)
		if err == nil {
			err = os.WriteFile(file.path, nil, 0o644)
		}
		if err != nil {
			return usagef("%s: %w", file.flag, err)
		}
	}
	return nil
}

func (t *tester) writeReports(report scenario.Report) (failures error) {
	for _, file := range t.reportFiles() {
		var text bytes.Buffer
		if err := errors.Join(file.write(&text, report), os.WriteFile(file.path, text.Bytes(), 0o644)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", file.flag, err))
		}
	}
	if t.flags.json {
		return errors.Join(failures, writeIndented(t.Out, report))
	}
	return failures
}

func writeIndented[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
