package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFindRoot(t *testing.T) {
	for name, tt := range map[string]struct {
		files tree
		want  string
	}{
		"nearest module":           {tree{"a/go.mod": ""}, "a"},
		"broken file over modules": {tree{"a/go.mod": "", FileName: "{"}, "."},
		"local file alone":         {tree{"a/b/" + LocalFileName: "", FileName: ""}, "a/b"},
	} {
		t.Run(name, func(t *testing.T) {
			tt.files["a/b/c/file"] = ""
			top := project(t, tt.files).Path
			link := filepath.Join(t.TempDir(), "link")
			if err := os.Symlink(filepath.Join(top, "a/b/c"), link); err != nil {
				t.Fatal(err)
			}
			got, err := FindRoot(link)
			direct, _ := FindRoot(filepath.Join(top, tt.want))
			if err != nil || got != direct || got.Path != filepath.Join(top, tt.want) || len(got.ID) != 8 {
				t.Errorf("got %v, %v; want %s, as in %v", got, err, tt.want, direct)
			}
		})
	}
	if a, b := project(t, nil), project(t, nil); a.ID == b.ID {
		t.Errorf("two checkouts share the ID %s", a.ID)
	}
	_, err := FindRoot(filepath.Join(t.TempDir(), "absent"))
	wantError(t, err, "-C")
}

func TestAPathTakesItsCaseFromTheDisk(t *testing.T) {
	top := project(t, tree{"Code/op/go.mod": ""}).Path
	if got, want := spelledAsOnDisk(filepath.Join(top, "code/OP")), filepath.Join(top, "Code/op"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestClusterName(t *testing.T) {
	for folder, want := range map[string]string{
		"My_Operator.v2":               "devloop-my-operator-v2-0123abcd",
		"日本":                           "devloop-0123abcd",
		strings.Repeat("a", 80):        "devloop-" + strings.Repeat("a", 32) + "-0123abcd",
		strings.Repeat("a", 31) + " b": "devloop-" + strings.Repeat("a", 31) + "-0123abcd",
	} {
		same(t, Root{Path: "/src/" + folder, ID: "0123abcd"}.ClusterName(), want)
	}
}
