package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/supervisor"
)

// keptImages is how many images of each program stay in the nodes.
const keptImages = 3

// parcel is a program on its way to the nodes.
type parcel struct {
	Program
	// supervised adds the supervisor, and stable moves the program's stable tag.
	supervised, stable bool
	background         bool
}

// repositoryOf tells programs apart, and names one's image where there is no store.
func repositoryOf(p Program) string { return cluster.LocalRegistry + digest(p.Recipe.Main) }

// repository starts with the checkout's ID, so that two which share a cluster prune only their own images.
func (s *shipper) repository(p Program) string {
	return s.store.Repository(s.Project.ID + "-" + digest(p.Recipe.Main))
}

// stableTag is the name in a swapping pod's template. It changes, and so replaces the pod, with
// any part of the image that a swap cannot deliver.
func (s *shipper) stableTag(p Program) string {
	return s.repository(p) + ":swap-" + digest([]string{p.Recipe.Main, s.Cluster.Info().Arch, p.Assets, supervisor.Version()})
}

// shipment is an image that was loaded.
type shipment struct {
	// Content is a digest of all that went into it.
	Content    string `json:"content"`
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	Stable     string `json:"stable,omitempty"`
	// Main is the program's folder, which for another commit goes with that checkout.
	Main string `json:"main,omitempty"`
}

// ledger is images.json. It is only a cache: the nodes are asked before an entry is believed.
type ledger struct {
	Version int `json:"version"`
	// Shipments has the latest first.
	Shipments []shipment `json:"shipments"`
}

// shipper packages programs with ko and gives them to the cluster's store.
type shipper struct {
	Options
	life  context.Context
	store cluster.ImageStore

	// turn is held for a whole shipment, so that a stable tag never moves backwards.
	turn   sync.Mutex
	ledger ledger
	// present holds the names that the nodes are known to have.
	present sync.Map

	// later cancels the latest background shipment, and laterDone closes when all have ended.
	later     context.CancelFunc
	laterDone chan struct{}
}

func newShipper(life context.Context, o Options, store cluster.ImageStore) *shipper {
	s := &shipper{Options: o, life: life, store: store, later: func() {}, laterDone: make(chan struct{})}
	close(s.laterDone)
	if data, err := os.ReadFile(s.ledgerPath()); err != nil || json.Unmarshal(data, &s.ledger) != nil {
		s.ledger = ledger{}
	}
	s.ledger.Version = 1
	return s
}

func (s *shipper) ledgerPath() string { return filepath.Join(s.StateDir, "images.json") }

func (s *shipper) has(ctx context.Context, name string) (bool, error) {
	if _, known := s.present.Load(name); known {
		return true, nil
	}
	has, err := s.store.Has(ctx, name)
	if has {
		s.present.Store(name, true)
	}
	return has, err
}

// ship makes sure that the nodes have the parcel's image, and returns its name.
func (s *shipper) ship(ctx context.Context, p parcel) (string, error) {
	if !p.background && p.stable {
		s.later()
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	next := shipment{Repository: repositoryOf(p.Program), Main: p.Recipe.Main, Content: digest([]string{p.Binary.Sum, p.Assets, supervisor.Version(), fmt.Sprint(p.supervised)})}
	if p.stable {
		next.Stable = s.stableTag(p.Program)
	}
	// The ledger outlasts a change of cluster or registry.
	same := func(old shipment) bool {
		return old.Content == next.Content && strings.HasPrefix(old.Ref, s.repository(p.Program)+":")
	}
	if i := slices.IndexFunc(s.ledger.Shipments, same); i >= 0 {
		old := s.ledger.Shipments[i]
		if has, err := s.has(ctx, old.Ref); err != nil {
			return "", err
		} else if has {
			next.Ref = old.Ref
			if !p.stable {
				next.Stable = old.Stable
			} else if _, known := s.present.Load(next.Stable); !known || old.Stable != next.Stable {
				if err := s.store.Tag(s.life, next.Ref, next.Stable); err != nil {
					return "", err
				}
			}
			return next.Ref, s.note(next)
		}
	}
	var err error
	if next.Ref, err = s.load(ctx, p, next.Stable); err != nil {
		return "", err
	}
	return next.Ref, s.note(next)
}

func (s *shipper) load(ctx context.Context, p parcel, stable string) (string, error) {
	stage := s.Report.Stage
	if p.background {
		stage = func(string) func() { return func() {} }
	}
	end := stage("ko")
	image, err := s.pack(ctx, p, stable)
	end()
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(image.Archive) }()
	defer stage("load")()
	// Not cancelled with ctx: the import would go on in the node, and could finish after a newer one.
	return image.Ref, s.store.Load(s.life, image.Archive)
}

func (s *shipper) pack(ctx context.Context, p parcel, stable string) (image build.Image, err error) {
	request := build.ImageRequest{Recipe: p.Recipe, Binary: p.Binary, Repository: s.repository(p.Program), Background: p.background,
		Uncompressed: s.Cluster.Info().Registry == ""}
	if p.supervised {
		if request.Supervisor, err = supervisor.Compile(ctx, s.CacheDir, s.Env, "linux", s.Cluster.Info().Arch); err != nil {
			return image, err
		}
	}
	if stable != "" {
		request.Aliases = []string{stable}
	}
	return s.Builder.Package(ctx, request)
}

// note puts a shipment at the head of the ledger, and drops its program's oldest, and those of
// programs that are gone.
func (s *shipper) note(latest shipment) error {
	s.present.Store(latest.Ref, true)
	if latest.Stable != "" {
		s.present.Store(latest.Stable, true)
	}
	if len(s.ledger.Shipments) > 0 && s.ledger.Shipments[0] == latest {
		return nil
	}
	kept, count := []shipment{latest}, map[string]int{latest.Repository: 1}
	for _, old := range s.ledger.Shipments {
		if old.Stable == latest.Stable {
			old.Stable = ""
		}
		if old.Content == latest.Content {
			continue
		}
		if count[old.Repository]++; count[old.Repository] <= keptImages && (old.Main == "" || disk.Exists(old.Main)) {
			kept = append(kept, old)
		} else {
			s.present.Delete(old.Ref)
			s.present.Delete(old.Stable)
		}
	}
	s.ledger.Shipments = kept
	data, err := json.Marshal(s.ledger)
	if err != nil {
		return err
	}
	return disk.WritePrivate(s.ledgerPath(), data)
}

// shipLater moves the operator's stable tag to p in the background, in place of any earlier such job.
func (s *shipper) shipLater(p Program) {
	s.inBackground(func(ctx context.Context) error {
		_, err := s.ship(ctx, parcel{Program: p, supervised: true, stable: true, background: true})
		return err
	})
}

// pruneLater removes old images in the background.
func (s *shipper) pruneLater() { s.inBackground(func(context.Context) error { return nil }) }

// inBackground runs job and then prunes.
func (s *shipper) inBackground(job func(context.Context) error) {
	s.later()
	ctx, cancel := context.WithCancel(s.life)
	previous, done := s.laterDone, make(chan struct{})
	s.later, s.laterDone = cancel, done
	go func() {
		defer close(done)
		defer cancel()
		<-previous
		err := job(ctx)
		if err == nil {
			err = s.prune(ctx)
		}
		if err != nil && ctx.Err() == nil {
			s.Report.Notice("the nodes' images are not up to date; the next reload tries again: " + err.Error())
		}
	}()
}

func (s *shipper) prune(ctx context.Context) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	var keep []string
	for _, kept := range s.ledger.Shipments {
		if keep = append(keep, kept.Ref); kept.Stable != "" {
			keep = append(keep, kept.Stable)
		}
	}
	_, err := s.store.Prune(ctx, s.store.Repository(s.Project.ID+"-"), keep)
	return err
}

// wait returns once the background work has ended.
func (s *shipper) wait(ctx context.Context) error {
	select {
	case <-s.laterDone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
