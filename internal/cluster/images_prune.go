package cluster

import (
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

// importRef matches the name that `ctr images import --digests` makes up for an image.
var importRef = regexp.MustCompile(`^(docker\.io/library/)?import-\d{4}-\d{2}-\d{2}@sha256:`)

func (s *nodeImages) Prune(ctx context.Context, prefix string, keep []string) (int, error) {
	if prefix == "" {
		return 0, errors.New("prune images: an empty prefix would match the cluster's own")
	}
	var mu sync.Mutex
	removed := map[string]bool{}
	err := s.each(ctx, func(ctx context.Context, n node) error {
		list, err := s.ctrImages(ctx, n, "list")
		if err != nil {
			return err
		}
		containers, err := s.engine.exec(ctx, n, nil, "crictl", "ps", "--all", "--output=json")
		if err != nil {
			return err
		}
		used, err := parseUsedImages(containers)
		if err != nil {
			return fmt.Errorf("read the containers of %s: %w", n.Name, err)
		}
		stale := staleImages(parseImageList(list), prefix, slices.Concat(keep, used))
		if len(stale) == 0 {
			return nil
		}
		refs := slices.Concat(slices.Collect(maps.Values(stale))...)
		if _, err := s.ctrImages(ctx, n, append([]string{"remove"}, refs...)...); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for digest := range stale {
			removed[digest] = true
		}
		return nil
	})
	return len(removed), err
}

// refsByDigest holds every reference to each image. Its content stays while one of them does.
type refsByDigest map[string][]string

// parseImageList reads the table of `ctr images list`, which has no other format.
func parseImageList(table string) refsByDigest {
	images := refsByDigest{}
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) >= 3 && strings.HasPrefix(fields[2], "sha256:") {
			images[fields[2]] = append(images[fields[2]], fields[0])
		}
	}
	return images
}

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

// staleImages returns the references to remove. An image that also has somebody else's name loses
// only those with the prefix.
func staleImages(images refsByDigest, prefix string, wanted []string) refsByDigest {
	stale := refsByDigest{}
	for digest, refs := range images {
		if slices.ContainsFunc(wanted, func(w string) bool { return slices.Contains(refs, w) || strings.HasSuffix(w, digest) }) {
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
			stale[digest] = ours
		case !foreign && (imported || len(ours) > 0):
			stale[digest] = refs
		}
	}
	return stale
}
