package cluster

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func TestRegistryImages(t *testing.T) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	ctx, host, dir := t.Context(), server.Listener.Addr().String(), t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	writeFile(t, filepath.Join(dir, "config.json"), "{}")

	store := registryImages{repository: host + "/me/operator"}
	ref, alias, archive := store.repository+":1", store.repository+":stable", filepath.Join(dir, "image.tar")
	image, err := random.Image(100, 1)
	checkError(t, err, "")
	tag, err := name.NewTag(ref)
	checkError(t, err, "")
	checkError(t, tarball.WriteToFile(archive, tag, image), "")
	wantImage := func(ref string, want bool) {
		t.Helper()
		if has, err := store.Has(ctx, ref); err != nil || has != want {
			t.Errorf("Has(%s) = %v, %v; want %v", ref, has, err, want)
		}
	}

	wantImage(ref, false)
	checkError(t, store.Load(ctx, archive), "docker login "+host)
	writeFile(t, filepath.Join(dir, "config.json"), fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": "secret"}}}`, host))
	checkError(t, store.Load(ctx, archive), "")
	wantImage(ref, true)
	wantImage(alias, false)
	checkError(t, store.Tag(ctx, ref, alias), "")
	wantImage(alias, true)
}
