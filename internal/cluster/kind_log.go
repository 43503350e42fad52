package cluster

import (
	"fmt"
	"strings"
	"unicode"

	kindexec "sigs.k8s.io/kind/pkg/exec"
	kindlog "sigs.k8s.io/kind/pkg/log"
)

// stepLogger passes on the beginning of each of kind's steps, and nothing else.
type stepLogger struct {
	kindlog.NoopLogger
	step func(string)
}

func (l stepLogger) V(level kindlog.Level) kindlog.InfoLogger {
	if level > 0 {
		return kindlog.NoopInfoLogger{}
	}
	return l
}

func (stepLogger) Enabled() bool { return true }

func (l stepLogger) Infof(format string, args ...any) { l.Info(fmt.Sprintf(format, args...)) }

func (l stepLogger) Info(message string) {
	text, begins := strings.CutPrefix(strings.TrimSpace(message), "•")
	text = strings.Trim(strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return -1
		}
		return r
	}, text), " .")
	if begins && text != "" {
		l.step(strings.ToLower(text[:1]) + text[1:])
	}
}

// withOutput adds what the failed command said, which kind's errors leave out.
func withOutput(err error) error {
	failed := kindexec.RunErrorForError(err)
	if failed == nil || len(failed.Output) == 0 {
		return err
	}
	return fmt.Errorf("%w\n%s", err, lastLines(string(failed.Output)))
}
