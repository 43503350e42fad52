package config

import "testing"

func TestCgoIsSpeltAsGoReadsIt(t *testing.T) {
	for written, want := range map[string]string{"true": "1", "1": "1", "'1'": "1", "False": "0", "off": "0", "0": "0"} {
		p := load(t, project(t, scaffold(tree{FileName: "build: {env: {CGO_ENABLED: " + written + "}}"})))
		same(t, p.Build.Env["CGO_ENABLED"], want)
	}
	_, err := Load(project(t, scaffold(tree{FileName: "build: {env: {CGO_ENABLED: 2}}"})), Overrides{})
	wantError(t, err, "build.env.CGO_ENABLED must be 0 or 1")
}

func TestFilesAndFlagsOverrideDefaultReload(t *testing.T) {
	for _, tt := range []struct {
		file       string
		flag, want Reload
	}{
		{want: ReloadImage},
		{file: "operator: {reload: swap}", want: ReloadSwap},
		{flag: ReloadSwap, want: ReloadSwap},
	} {
		p, err := Load(project(t, scaffold(tree{FileName: tt.file})), Overrides{Reload: tt.flag, DefaultReload: ReloadImage})
		if err != nil {
			t.Fatal(err)
		}
		same(t, p.Operator.Reload, tt.want)
	}
}

func TestAllowForeignObjects(t *testing.T) {
	same(t, load(t, project(t, scaffold(tree{FileName: "cluster: {allowForeignObjects: true}"}))).Cluster.AllowForeignObjects, true)
}
