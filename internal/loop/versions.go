package loop

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

const stageVersion = "version"

// VersionsDir holds a project's checkouts of other commits. It is outside the project, so that the
// go command does not take the working go.work for theirs.
func VersionsDir(o Options) string { return filepath.Join(o.CacheDir, "versions", o.Root.ID) }

// Switch runs another version of the operator, with its own manifests, and returns when that is
// ready. name is a git ref, an entry of `versions`, or empty for the working version. It is for the
// holder of an Alone hold, with which the version ends.
func (l *Loop) Switch(ctx context.Context, name string) error {
	return l.askAsHolder(ctx, Request{version: &name})
}

// pin chooses the release that a version stands for. If it fails, nothing has changed.
func (l *Loop) pin(ctx context.Context, name string) error {
	if name == "" {
		l.pinned = nil
		return nil
	}
	release, err := l.makeVersion(ctx, name)
	if err == nil && l.deployer != nil {
		err = l.deployer.CheckLosses(ctx, release)
	}
	if err != nil {
		problem := *problemOf(stageVersion, err)
		problem.Message = fmt.Sprintf("cannot switch to %s: %s", name, problem.Message)
		return &problem
	}
	// The cluster's surroundings stay those of the working version.
	release.Version, release.Preload, release.Dependencies, release.Forward = name, l.release.Preload, l.release.Dependencies, l.release.Forward
	l.pinned, l.pinLingers = release, true
	return nil
}

// settingsFor are another version's own settings, with those that belong to this loop laid over them.
func (l *Loop) settingsFor(own config.Operator) config.Operator {
	working := l.release.Settings
	own.Mode, own.Reload, own.NoTap = working.Mode, working.Reload, working.NoTap
	if own.Mode == config.ModeDebug {
		// Its source is not the one in the editor.
		own.Mode = config.ModeHost
	}
	return own
}

func (l *Loop) makeVersion(ctx context.Context, name string) (*deploy.Release, error) {
	if published, ok := l.maker.project.Versions[name]; ok {
		return l.fromImage(ctx, published)
	}
	repository := git.Repository{Dir: l.Root.Path, Env: l.Env}
	commit, err := repository.Resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	dir, err := repository.Checkout(ctx, commit, VersionsDir(l.Options))
	if err != nil {
		return nil, err
	}
	root := config.Root{Path: dir, ID: l.Root.ID}
	project, misfit, err := config.LoadVersion(root, l.Root)
	if misfit != nil && err == nil {
		l.board.NoticeOnce(fmt.Sprintf("%s has no %s, and runs as detected, since yours does not fit it: %v", name, config.FileName, misfit))
	}
	if err == nil {
		err = disk.MakeIgnored(StateDir(root))
	}
	if err != nil {
		return nil, err
	}
	project.Profiles = l.profiles
	// Its own state keeps its generators' results and its binaries, so the next time is quick.
	m := l.newMaker(root, project)
	defer m.close()
	settings := l.settingsFor(project.Operator)
	if err := m.survey(ctx, settings.Mode); err != nil {
		return nil, err
	}
	return m.release(ctx, settings, l.cluster.Images() != nil)
}

// fromImage takes the operator's binary out of a published image, which then serves as its base.
func (l *Loop) fromImage(ctx context.Context, published config.Published) (*deploy.Release, error) {
	defer l.board.Stage(stageVersion)()
	// The profile is that of the scenario, with which the version ends.
	rendered, err := manifest.Render(ctx, published.Manifests, l.maker.renderOptions(l.profiles[l.profile].Values))
	if err != nil {
		return nil, err
	}
	r := &deploy.Release{Settings: l.settingsFor(config.Operator{Host: l.release.Settings.Host}), Objects: rendered.Objects}
	if r.Settings.Mode != config.ModePod && l.maker.node != hostPlatform {
		return nil, errors.New("its image holds a Linux program, which this machine cannot run; use pod mode")
	}
	// Its manifests may or may not call things what the working ones do.
	var operator manifest.Operator
	for _, guess := range []config.Operator{{}, {Image: manifest.Repository(published.Image)}, {Deployment: l.release.Settings.Deployment}} {
		r.Settings.Deployment, r.Settings.Image = guess.Deployment, guess.Image
		if operator, _, err = manifest.FindOperator(r.Objects, guess.Deployment, guess.Image); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	r.Operator.Recipe = l.release.Operator.Recipe
	r.Operator.Recipe.Base = published.Image
	r.Operator.Binary, err = l.maker.builder.Extract(ctx, published.Image, operator.Container().Command, l.maker.node)
	r.Operator.Assets = fmt.Sprint(published.Image, r.Operator.Binary.Sum)
	return r, err
}
