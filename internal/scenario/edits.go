package scenario

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/watch"
)

// Inputs are the files whose change is an edit to a project's scenarios.
type Inputs struct {
	// Code is the configuration, the tests with all that they import, and the files that commands name.
	Code watch.Set
	// Data is their testdata, which a run may itself write to.
	Data watch.Set
}

// FindInputs returns the inputs of all of a project's scenarios, even while they do not compile.
func FindInputs(ctx context.Context, project *config.Project, env []string) (Inputs, error) {
	code := []watch.Set{watch.Files(filepath.Join(project.Root, config.FileName), filepath.Join(project.Root, config.LocalFileName))}
	var data []watch.Set
	env = append(slices.Clone(env), "CGO_ENABLED=0")
	for _, source := range project.Scenarios {
		for _, word := range slices.Concat(source.Command, source.Args) {
			if filepath.IsLocal(word) {
				code = append(code, watch.Files(filepath.Join(project.Dir, word)))
			}
		}
		if source.Go == "" {
			continue
		}
		dir, pattern := locate(project.Dir, source.Go)
		set, err := watch.GoInputs(ctx, watch.GoQuery{Dir: dir, Package: pattern, Env: env, Flags: withTags(nil, slices.Concat(project.Build.Tags, source.Tags), env), Tests: true})
		if err != nil {
			return Inputs{}, err
		}
		code, data = append(code, set), append(data, watch.Globs(dir, "**/testdata/**"))
	}
	return Inputs{Code: watch.Union(code...), Data: watch.Union(data...)}, nil
}
