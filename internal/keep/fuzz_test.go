package keep

import (
	"testing"
)

func FuzzParsePoint(f *testing.F) {
	f.Add("after:create:deployments.apps/status:web-%3A+:1")
	f.Add("before:delete:pods::0")
	f.Fuzz(func(t *testing.T, text string) {
		point, err := ParsePoint(text)
		if err != nil {
			return
		}
		if again, err := ParsePoint(point.String()); err != nil || again.Name != point.Name || again.Nth != point.Nth {
			t.Errorf("%+v is written %s, which reads as %+v, %v", point, point, again, err)
		}
	})
}

func FuzzParseExclusion(f *testing.F) {
	f.Add("Secret/* data.token")
	f.Add("metadata.labels.a/b[\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parseExclusion(text); err == nil && (e.object == nil || e.path == nil) {
			t.Errorf("incomplete exclusion %+v", e)
		}
	})
}
