package scenario

import (
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
)

func TestOnlyAFailedSuiteThatDeploysMissesTheDeployment(t *testing.T) {
	embedded, kind := api.Cluster{Provider: config.ProviderEmbedded}, api.Cluster{Provider: config.ProviderKind}
	for _, c := range []struct {
		status  Status
		cluster api.Cluster
		deploys int
		want    bool
	}{{Failed, embedded, 1, true}, {Passed, embedded, 1, false}, {Failed, kind, 1, false}, {Failed, embedded, 0, false}} {
		if missesDeployment(c.status, c.cluster, func() int { return c.deploys }) != c.want {
			t.Errorf("%+v gives the opposite", c)
		}
	}
}
