package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestMatrixRows(t *testing.T) {
	base := func() *Matrix { return NewMatrix().Axis("n", "1", "3").Axis("tls", "on", "off") }
	tests := []struct {
		name    string
		matrix  *Matrix
		want    string
		wantErr string
	}{
		{name: "product", matrix: base(), want: "n=1,tls=on n=1,tls=off n=3,tls=on n=3,tls=off"},
		{name: "exclusions", matrix: base().Exclude("tls=on,n=1", "n=3"), want: "n=1,tls=off"},
		{name: "chosen", matrix: base().Only("n=1,tls=on", "n=3").Exclude("tls=off"), want: "n=1,tls=on n=3,tls=on"},
		{name: "alternatives", matrix: base().Only("n=1,n=3,tls=off"), want: "n=1,tls=off n=3,tls=off"},
		{name: "no axes", matrix: NewMatrix(), wantErr: "no axes"},
		{name: "no values", matrix: base().Axis("x"), wantErr: "at least one value"},
		{name: "axis twice", matrix: base().Axis("n", "5"), wantErr: `"n" once`},
		{name: "value twice", matrix: base().Axis("x", "a", "a"), wantErr: "twice"},
		{name: "unusable value", matrix: base().Axis("x", "a/b"), wantErr: "subtest's name"},
		{name: "misspelt value", matrix: base().Exclude("tls=no"), wantErr: "the axes are n (1, 3), tls (on, off)"},
		{name: "misspelt axis", matrix: base().With("tsl=on", Alone()), wantErr: "tsl=on"},
		{name: "no pattern", matrix: base().Only("tls"), wantErr: "axis=value"},
		{name: "nothing left", matrix: base().Exclude("n=1,n=3"), wantErr: "every combination"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			rows, err := test.matrix.rows()
			var names []string
			for _, r := range rows {
				names = append(names, r.name)
			}
			if got := strings.Join(names, " "); got != test.want {
				t.Errorf("got %q (%v), want %q", got, err, test.want)
			}
			wantText(t, fmt.Sprint(err), test.wantErr)
		})
	}
}
