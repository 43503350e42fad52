package deploy

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/runner"
)

func TestAForwardDoesNotDialItself(t *testing.T) {
	fw := &forwarder{}
	fw.targets.Store(config.FirstOperator, &forwardTarget{ports: runner.HostPorts{8080: 9090}, forwardPorts: []int{9090}})
	if _, err := fw.dial(t.Context(), config.Forward{Port: 8080, Local: 9090}); err == nil || !strings.Contains(err.Error(), "a forward's") {
		t.Errorf("got %v", err)
	}
}
