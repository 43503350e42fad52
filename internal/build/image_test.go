package build

import (
	"archive/tar"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

var node = Platform{OS: "linux", Arch: host.Arch}

func imageRequest(t *testing.T, b *Builder) ImageRequest {
	t.Helper()
	r := request(t, b)
	r.Platform = node
	return ImageRequest{Recipe: r.Recipe, Binary: must(b.Compile(t.Context(), r))(t), Repository: "devloop.local/op"}
}

func unpack(t *testing.T, archive, ref string) (v1.Config, map[string]layerFile) {
	t.Helper()
	image := must(tarball.ImageFromPath(archive, new(must(name.NewTag(ref))(t))))(t)
	contents := mutate.Extract(image)
	defer func() { _ = contents.Close() }()
	files := map[string]layerFile{}
	for r := tar.NewReader(contents); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return must(image.ConfigFile())(t).Config, files
		}
		must(header, err)(t)
		files[path.Join("/", header.Name)] = layerFile{mode: header.Mode, owner: header.Uid, target: header.Linkname, data: must(io.ReadAll(r))(t)}
	}
}

func TestPackage(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"cmd/kodata/web/index.html": "hello", "supervisor": "super"})
	r := imageRequest(t, b)
	r.Aliases, r.Supervisor = []string{"devloop.local/op:stable"}, filepath.Join(b.opts.Dir, "supervisor")
	r.Command = "/manager"
	// Packaging happens in the background, while the source is being edited.
	write(t, b.opts.Dir, map[string]string{"cmd/main.go": "broken", "go.mod": "broken"})
	image := must(b.Package(t.Context(), r))(t)

	config, files := unpack(t, image.Archive, r.Aliases[0])
	if config.User != "65532:65532" || !slices.Equal(config.Entrypoint, []string{r.Recipe.Entrypoint()}) {
		t.Errorf("got the configuration %+v", config)
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(files["/ko-app/cmd"].data)); sum != r.Binary.Sum {
		t.Errorf("the image's binary has the sum %s, want %s", sum, r.Binary.Sum)
	}
	for file, want := range map[string]string{"/var/run/ko/web/index.html": "hello", SupervisorPath: "super", "/etc/passwd": "nonroot:x:65532"} {
		if got := string(files[file].data); !strings.Contains(got, want) {
			t.Errorf("%s holds %q, want %q", file, got, want)
		}
	}
	if got := files["/manager"].target; got != "/ko-app/cmd" {
		t.Errorf("/manager leads to %q", got)
	}
	if files["/tmp"].mode != 0o1777 || files["/home/nonroot"].owner != 65532 || files[SupervisorPath].mode != 0o555 {
		t.Error("/tmp, the home folder or the supervisor is not usable by the non-root user")
	}
	if !x509.NewCertPool().AppendCertsFromPEM(files[certFile].data) {
		t.Error("the image has no CA roots")
	}
	must(time.LoadLocationFromTZData("Europe/Oslo", files["/usr/share/zoneinfo/Europe/Oslo"].data))(t)

	r.Background = true
	if again := must(b.Package(t.Context(), r))(t); again.Ref != image.Ref || again.Archive == image.Archive {
		t.Errorf("the same inputs gave %+v, then %+v", image, again)
	}
	write(t, b.opts.Dir, map[string]string{"cmd/kodata/web/index.html": "changed"})
	if changed := must(b.Package(t.Context(), r))(t); changed.Ref == image.Ref {
		t.Error("new kodata did not change the reference")
	}
	wantNoScratch(t, b)
}

func TestAnUncompressedImageHasTheSameContentAsKos(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"cmd/kodata/index.html": "hello", "supervisor": "super",
		".ko.yaml": "builds: [{main: ./cmd, linux_capabilities: [NET_ADMIN]}]"})
	r := imageRequest(t, b)
	r.Supervisor = filepath.Join(b.opts.Dir, "supervisor")
	// The configuration holds a digest of each layer's content, modes and capabilities included.
	describe := func() (config v1.Hash, size int64) {
		archive := must(b.Package(t.Context(), r))(t).Archive
		return must(must(tarball.ImageFromPath(archive, nil))(t).ConfigName())(t), must(os.Stat(archive))(t).Size()
	}
	want, compressed := describe()
	r.Uncompressed = true
	if got, size := describe(); got != want || size <= compressed {
		t.Errorf("got the image %s of %d bytes, want ko's %s in more than its %d", got, size, want, compressed)
	}
}

func markedBase(t *testing.T, p Platform, mark string) v1.Image {
	t.Helper()
	return must(withLayer(must(emptyImage(p))(t), []layerFile{{path: "/mark", mode: 0o644, data: []byte(mark)}}, false))(t)
}

func wantBase(t *testing.T, b *Builder, r ImageRequest, mark string) string {
	t.Helper()
	image := must(b.Package(t.Context(), r))(t)
	if _, files := unpack(t, image.Archive, image.Ref); string(files["/mark"].data) != mark {
		t.Errorf("the base is marked %q, want %q", files["/mark"].data, mark)
	}
	return image.Ref
}

func TestBaseFromRegistry(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/base"
	push := func(tag string, p Platform, mark string) {
		t.Helper()
		if err := remote.Write(must(name.NewTag(repository+":"+tag))(t), markedBase(t, p, mark)); err != nil {
			t.Fatal(err)
		}
	}
	push("good", node, "first")
	push("foreign", Platform{OS: "linux", Arch: "s390x"}, "")
	b := project(t, map[string]string{".ko.yaml": "defaultBaseImage: " + repository + ":good"})
	r := imageRequest(t, b)
	age := func() {
		t.Helper()
		for _, file := range must(filepath.Glob(filepath.Join(b.opts.CacheDir, "bases", "*")))(t) {
			if err := os.Chtimes(file, time.Time{}, time.Now().Add(-2*refreshAfter)); err != nil {
				t.Fatal(err)
			}
		}
	}

	pulled := wantBase(t, b, r, "first")
	push("good", node, "second")
	if cached := wantBase(t, b, r, "first"); cached != pulled {
		t.Errorf("the cached base gave %s, and the pulled one %s", cached, pulled)
	}
	age()
	wantBase(t, b, r, "second")

	for tag, want := range map[string]string{"missing": "MANIFEST_UNKNOWN", "foreign": "it is an image for linux/s390x"} {
		bad := r
		bad.Recipe.Base = repository + ":" + tag
		_, err := b.Package(t.Context(), bad)
		wantError(t, err, bad.Recipe.Base, want, ".ko.yaml")
	}

	server.Close()
	age()
	wantBase(t, b, r, "second")
}

func TestBaseFromEngine(t *testing.T) {
	t.Parallel()
	b := project(t, map[string]string{"engine": `#!/bin/sh
case "$*" in
"image inspect "*" ko.local/base") echo sha256:1 ;;
"save -o "*) mv saved.tar "$3" ;;
*) exit 1 ;;
esac
`}, "KO_DEFAULTBASEIMAGE=ko.local/base")
	b.opts.Engine = filepath.Join(b.opts.Dir, "engine")
	saved := filepath.Join(b.opts.Dir, "saved.tar")
	if err := tarball.WriteToFile(saved, name.MustParseReference("ko.local/base"), markedBase(t, node, "local")); err != nil {
		t.Fatal(err)
	}
	r := imageRequest(t, b)
	wantBase(t, b, r, "local")
	// The fake engine can save the image only once, so this base must come from the cache.
	wantBase(t, b, r, "local")

	r.Recipe.Base = "ko.local/other"
	_, err := b.Package(t.Context(), r)
	wantError(t, err, "ko.local/other", errNotInEngine.Error())
}
