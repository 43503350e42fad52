package e2e

import "testing"

func TestSumSeries(t *testing.T) {
	const text = `# HELP jobs Jobs.
jobs{kind="a",note="x\"},kind=\"b"} 1
jobs{kind="b"} 2.5e+01 1700000000
jobs_total 100
up 0
`
	for _, c := range []struct {
		name   string
		labels []string
		want   float64
		found  bool
	}{
		{"jobs", nil, 26, true},
		{"jobs", []string{"kind=b"}, 25, true},
		{"jobs", []string{"kind=a", `note=x"},kind="b`}, 1, true},
		{"jobs", []string{"kind=a", "note=x"}, 0, false},
		{"up", nil, 0, true},
		{"job", nil, 0, false},
	} {
		if got, found := sumSeries(text, c.name, c.labels); got != c.want || found != c.found {
			t.Errorf("%s%q: got %v and %t, want %v and %t", c.name, c.labels, got, found, c.want, c.found)
		}
	}
}
