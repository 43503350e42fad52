package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/timing"
)

func TestCompareExitStatus(t *testing.T) {
	p := newProject(t)
	history := timing.Path(filepath.Join(p.dir, config.StateDirName))
	must(t, os.MkdirAll(filepath.Dir(history), 0o700))
	took := func(seconds float64) {
		series := timing.Series{Kind: timing.Scenario, Scenario: "scale-up"}
		must(t, timing.Save(history, []timing.Sample{{Time: time.Now(), Series: series, Seconds: seconds}}))
	}
	took(10)
	p.run(0, "timings", "--save", "baseline.jsonl")
	p.run(2, "timings", "--compare", "baseline.jsonl")
	p.run(2, "timings", "--compare", "absent.jsonl")
	took(11)
	p.run(0, "timings", "--compare", "baseline.jsonl")
	took(15)
	if table := p.run(1, "timings", "--compare", "baseline.jsonl"); !strings.Contains(table, "+50%") {
		t.Errorf("the table is:\n%s", table)
	}
	p.run(0, "timings", "--compare", "baseline.jsonl", "--threshold", "60%")
}
