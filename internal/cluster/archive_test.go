package cluster

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestRemoveIndexKeepsTheRest(t *testing.T) {
	pack := func(names ...string) []byte {
		files := fstest.MapFS{"manifest.json": {Data: []byte(`[{"RepoTags": ["postgres:17"]}]`)}}
		for _, name := range names {
			files[name] = &fstest.MapFile{Data: []byte(name)}
		}
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		checkError(t, w.AddFS(files), "")
		checkError(t, w.Close(), "")
		return archive.Bytes()
	}
	file := filepath.Join(t.TempDir(), "image.tar")
	writeFile(t, file, string(pack("blobs/index.json", "index.json", "oci-layout")))
	checkError(t, removeIndex(file), "")
	got, err := os.ReadFile(file)
	checkError(t, err, "")
	if diff := cmp.Diff(pack("blobs/index.json"), got); diff != "" {
		t.Error(diff)
	}
	if repository := repositoryIn(file); repository != "docker.io/library/postgres" {
		t.Errorf("the repository is %q", repository)
	}
}
