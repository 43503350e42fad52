package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// importRef matches the name that `ctr images import --digests` makes up if it is given no base
// name. Clusters that an earlier devloop used have such names.
var importRef = regexp.MustCompile(`^(docker\.io/library/)?import-\d{4}-\d{2}-\d{2}@sha256:`)

func (s *nodeImages) Prune(ctx context.Context, prefix string, keep []string) (int, error) {
	if prefix == "" {
		return 0, errors.New("prune images: an empty prefix would match the cluster's own images")
	}
	var mu sync.Mutex
	removed := refsByImage{}
	err := s.onEachNode(ctx, func(ctx context.Context, n node) error {
		list, err := s.ctrImages(ctx, n, "list")
		if err != nil {
			return err
		}
		known, err := s.engine.exec(ctx, n, nil, "crictl", "images", "--output=json")
		if err != nil {
			return err
		}
		images, err := parseImages(list, known)
		if err != nil {
			return fmt.Errorf("read the images of %s: %w", n.Name, err)
		}
		containers, err := s.engine.exec(ctx, n, nil, "crictl", "ps", "--all", "--output=json")
		if err != nil {
			return err
		}
		used, err := parseUsedImages(containers)
		if err != nil {
			return fmt.Errorf("read the containers of %s: %w", n.Name, err)
		}
		stale := staleImages(images, prefix, slices.Concat(keep, used))
		if len(stale) == 0 {
			return nil
		}
		refs := slices.Concat(slices.Collect(maps.Values(stale))...)
		if _, err := s.ctrImages(ctx, n, append([]string{"remove"}, refs...)...); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(removed, stale)
		return nil
	})
	return len(removed), err
}

// refsByImage holds every reference to each image, by ID. containerd keeps an image until the last one is removed.
type refsByImage map[string][]string

// parseImages reads the table of `ctr images list`, which has no other format, and the JSON of
// `crictl images`. ctr shows an index and its manifest as two images, so references are grouped by
// crictl's IDs. An image that crictl does not know is listed under its digest.
func parseImages(ctrTable, crictlJSON string) (refsByImage, error) {
	var known struct {
		Images []struct {
			ID          string
			RepoDigests []string
		}
	}
	if err := json.Unmarshal([]byte(crictlJSON), &known); err != nil {
		return nil, err
	}
	ids := map[string]string{}
	for _, image := range known.Images {
		for _, ref := range image.RepoDigests {
			ids[digestOf(ref)] = image.ID
		}
	}
	images := refsByImage{}
	for line := range strings.Lines(ctrTable) {
		if fields := strings.Fields(line); len(fields) >= 3 && strings.HasPrefix(fields[2], "sha256:") {
			id := cmp.Or(ids[fields[2]], fields[2])
			images[id] = append(images[id], fields[0])
		}
	}
	return images, nil
}

// digestOf returns the digest of a reference that has one, and any other reference unchanged.
func digestOf(ref string) string { return ref[strings.LastIndex(ref, "@")+1:] }

// parseUsedImages returns every way in which `crictl ps` names the containers' images: an ID or a
// digest reference, depending on containerd's version.
func parseUsedImages(ps string) ([]string, error) {
	var list struct {
		Containers []struct {
			Image             struct{ Image string }
			ImageRef, ImageID string
		}
	}
	if err := json.Unmarshal([]byte(ps), &list); err != nil {
		return nil, err
	}
	var used []string
	for _, c := range list.Containers {
		used = append(used, c.Image.Image, c.ImageRef, c.ImageID)
	}
	return used, nil
}

// staleImages returns the references to remove. If an image also has a name that devloop did not give it, only the
// references with the prefix are removed.
func staleImages(images refsByImage, prefix string, wanted []string) refsByImage {
	isWanted := func(ref string) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return digestOf(w) == digestOf(ref) })
	}
	stale := refsByImage{}
	for id, refs := range images {
		if isWanted(id) || slices.ContainsFunc(refs, isWanted) {
			continue
		}
		var ours []string
		var imported, foreign bool
		for _, ref := range refs {
			switch {
			case strings.HasPrefix(ref, prefix):
				ours = append(ours, ref)
			case importRef.MatchString(ref):
				imported = true
			case !strings.HasPrefix(ref, "sha256:"):
				foreign = true
			}
		}
		switch {
		case foreign && len(ours) > 0:
			stale[id] = ours
		case !foreign && (imported || len(ours) > 0):
			stale[id] = refs
		}
	}
	return stale
}
