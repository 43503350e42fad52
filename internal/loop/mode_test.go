package loop

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestDebugInPodNeedsPods(t *testing.T) {
	embedded := api.Cluster{Provider: config.ProviderEmbedded}
	if err := CheckMode(embedded, config.ModeDebug, true); err == nil || !strings.Contains(err.Error(), "runs no pods; leave --pod out") {
		t.Errorf("with --pod: %v", err)
	}
	if err := CheckMode(embedded, config.ModeDebug, false); err != nil {
		t.Errorf("without --pod: %v", err)
	}
}

func TestALaterModeReplacesTheFlagPod(t *testing.T) {
	c := &checkout{modes: map[string]api.Request{}}
	started := config.Operator{Name: config.FirstOperator, Mode: config.ModeDebug, DebugInPod: true}
	for _, r := range []api.Request{{Mode: config.ModeDebug}, {Mode: config.ModeDebug, Pod: true}, {Mode: config.ModeHost}} {
		before := c.decide(started)
		c.Choose(r)
		if !r.Moves(api.Status{Mode: before.Mode, DebugInPod: before.DebugInPod}) {
			t.Errorf("%+v is no move from %+v", r, before)
		}
		if got := c.decide(started); got.Mode != r.Mode || got.InPod() != r.Pod {
			t.Errorf("%+v gives %+v", r, got)
		}
	}
}
