package namespace

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/nsset"
)

func TestNames(t *testing.T) {
	for _, c := range []struct{ test, scenario, stem string }{
		{"TestScaleUp", "scale-up", "scale-up"},
		{"TestTLSPeer/size=1", "tls-peer/size=1", "tls-peer-size-1"},
		{"Test_scale_Up", "scale-up", "scale-up"},
		{"TestE2E", "e2e", "e2e"},
		{"TestV2Upgrade", "v2-upgrade", "v2-upgrade"},
		{"TestCRDsStay", "crds-stay", "crds-stay"},
		{"Test3Members", "3-members", "test-3-members"},
		{"TestKubeSystem", "kube-system", "test-kube-system"},
		{"TestKube", "kube", "test-kube"},
		{"Test日本", "日本", "test"},
		{"Test", "test", "test"},
		{"Testify", "Testify", "testify"},
		{"Smoke test.sh", "Smoke test.sh", "smoke-test-sh"},
		{"Test" + strings.Repeat("Abcd", 20), strings.Repeat("abcd-", 19) + "abcd", strings.Repeat("abcd-", 5) + "abcd"},
	} {
		if got := api.ScenarioName(c.test); got != c.scenario {
			t.Errorf("ScenarioName(%q) = %q, want %q", c.test, got, c.scenario)
		}
		name := NewName(c.scenario)
		if name[:len(name)-suffixLength] != c.stem+"-" {
			t.Errorf("NewName(%q) = %q, want the stem %q", c.scenario, name, c.stem)
		}
		if problems := append(validation.IsDNS1035Label(name), validation.IsValidLabelValue(slug(c.scenario, maxLabel))...); len(problems) > 0 {
			t.Errorf("%s: %v", name, problems)
		}
		if !(nsset.Set{name}).NamedBy("role-of-" + name) {
			t.Errorf("nsset does not recognise the random suffix of %q", name)
		}
	}
}
