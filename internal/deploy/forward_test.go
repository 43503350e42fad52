package deploy

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/config"
)

func TestAForwardDoesNotDialItself(t *testing.T) {
	d := &Deployer{}
	d.forwards.operator.Store(&reachable{ports: hostPorts{8080: 9090}, locals: []int{9090}})
	if _, err := d.dialForward(t.Context(), config.Forward{Port: 8080, Local: 9090}); err == nil || !strings.Contains(err.Error(), "a forward's") {
		t.Errorf("got %v", err)
	}
}
