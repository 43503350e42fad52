package testrun

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/tap"
)

// timeline lists the operators' writes in some namespaces, one on each line, with who wrote if there are several. It
// leaves out events and lease renewals, and folds repeated lines into a count.
func timeline(ctx context.Context, t tapped, namespaces []string, since time.Time) string {
	writes, err := t.Writes(ctx, since)
	var lines []string
	if errors.Is(err, tap.ErrOff) {
		lines = []string{err.Error() + "\n"}
		if !t.Several() {
			return lines[0]
		}
	}
	last, repeats := "", 0
	for _, w := range writes {
		if !w.Concerns(namespaces) || w.Bookkeeping() {
			continue
		}
		at := w.Time.Format("15:04:05.000")
		if len(namespaces) == 1 {
			w.Namespace = "" // It is the same on every line.
		}
		text := w.String()
		if t.Several() {
			text = w.Operator + ": " + text
		}
		repeats++
		if text != last {
			last, repeats = text, 0
			lines = append(lines, at+" "+last+"\n")
		} else if repeats == 1 {
			lines = append(lines, at+" the same again\n")
		} else {
			lines[len(lines)-1] = fmt.Sprintf("%s the same again, %d times\n", at, repeats)
		}
	}
	return strings.Join(lines, "")
}
