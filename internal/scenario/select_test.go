package scenario

import (
	"fmt"
	"strings"
	"testing"
)

var catalogue = []Scenario{
	{ID: "e2e:TestScaleUp", Name: "scale-up", Test: "TestScaleUp", Package: "e2e", Labels: []string{"slow"}},
	{ID: "e2e:TestScaleUpTwice", Name: "scale-up-twice", Test: "TestScaleUpTwice", Package: "e2e", Labels: []string{"slow", "flaky"}},
	{ID: "e2e:TestBackup", Name: "e2e:backup", Test: "TestBackup", Package: "e2e"},
	{ID: "e2e/s3:TestBackup", Name: "e2e/s3:backup", Test: "TestBackup", Package: "e2e/s3"},
	{ID: "a/b [c]", Name: "a/b [c]", Test: "a/b [c]", base: "a/b [c]", Kind: Command},
}

func TestSelect(t *testing.T) {
	for _, c := range []struct {
		names, labels []string
		want, err     string
	}{
		{want: "scale-up scale-up-twice e2e:backup e2e/s3:backup a/b [c]"},
		{names: []string{"scale-up", "TestScaleUp", "ScaleUp"}, want: "scale-up"},
		{names: []string{"scale-*"}, want: "scale-up scale-up-twice"},
		{names: []string{"backup"}, want: "e2e:backup e2e/s3:backup"},
		{names: []string{"e2e/s3:backup/x y", "e2e:TestBackup"}, want: "e2e:backup e2e/s3:backup[x_y]"},
		{names: []string{"scale-up/a", "scale-up/b*"}, want: "scale-up[a b*]"},
		{names: []string{"scale-up/a", "scale-up"}, want: "scale-up"},
		{names: []string{"a/b [c]"}, want: "a/b [c]"},
		{labels: []string{"slow", "!flaky"}, want: "scale-up"},
		{labels: []string{"!slow"}, want: "e2e:backup e2e/s3:backup a/b [c]"},
		{names: []string{"scale-up", "TestScaleOp"}, err: `no scenario matches "TestScaleOp"; did you mean "scale-up"?`},
		{names: []string{"(*\xff"}, err: "--list"},
		{names: []string{""}, err: "--list"},
		{names: []string{"scale-up"}, labels: []string{"!unused"}, want: "scale-up"},
		{names: []string{"./e2e/s3:backup"}, want: "e2e/s3:backup"},
		{names: []string{"./e2e/s3"}, want: "e2e/s3:backup"},
		{names: []string{"e2e/..."}, labels: []string{"!slow"}, want: "e2e:backup e2e/s3:backup"},
		{labels: []string{"slwo"}, err: `did you mean "slow"?`},
		{names: []string{"backup"}, labels: []string{"slow"}, err: "no scenario fits"},
	} {
		chosen, err := Select(catalogue, Selection{Names: c.names, Labels: c.labels})
		if c.err != "" {
			wantError(t, err, c.err)
			continue
		}
		var got []string
		for _, s := range chosen {
			got = append(got, s.Name+strings.TrimSuffix(fmt.Sprint(s.Only), "[]"))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q with the labels %q gives %q, %v; want %s", c.names, c.labels, got, err, c.want)
		}
	}
	_, err := Select(nil, Selection{})
	wantError(t, err, "has no scenarios")
}

func TestShardsHoldEachScenarioOnce(t *testing.T) {
	for count := 1; count <= len(catalogue)+2; count++ {
		var ids []string
		for index := 1; index <= count; index++ {
			shard, err := ParseShard(fmt.Sprintf("%d/%d", index, count))
			must(t, err)
			part, err := Select(catalogue, Selection{Shard: shard})
			must(t, err)
			if len(part) > (len(catalogue)+count-1)/count {
				t.Errorf("shard %v has %d scenarios", shard, len(part))
			}
			for _, s := range part {
				ids = append(ids, s.ID)
			}
		}
		if len(ids) != len(catalogue) || len(distinct(ids)) != len(catalogue) {
			t.Errorf("%d shards hold %q", count, ids)
		}
	}
	for _, bad := range []string{"", "1", "0/2", "3/2", "-1/-1", "1/0", "a/b", "1/2/3"} {
		_, err := ParseShard(bad)
		wantError(t, err, "I/N")
	}
}
