package testrun

import (
	"testing"

	"github.com/devloop-k8s/devloop/internal/api"
)

func FuzzParsePoint(f *testing.F) {
	f.Add("after:create:deployments.apps/status:web-%3A+:1")
	f.Add("before:delete:pods::0")
	f.Fuzz(func(t *testing.T, text string) {
		point, err := api.ParsePoint(text)
		if err != nil {
			return
		}
		if again, err := api.ParsePoint(point.String()); err != nil || again.Name != point.Name || again.Nth != point.Nth {
			t.Errorf("%+v is written %s, which reads as %+v, %v", point, point, again, err)
		}
	})
}
