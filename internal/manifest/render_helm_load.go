package manifest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/ignore"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/yamlfile"
)

const (
	// maxChartMiB bounds a chart with its subcharts, unpacked. It is Helm's own limit.
	maxChartMiB = 100
	// maxChartDepth bounds subcharts of subcharts.
	maxChartDepth = 20
)

// chartReader reads the files of a chart and its subcharts, and passes them to Helm's loader one chart at a time.
// Helm's own directory walk does not report the path of a subchart's file, the line of an error or the files to
// watch, and does not follow file:// dependencies.
type chartReader struct {
	rendered *Rendered
	// origins holds the path of each file. For a file in an archive, that is the archive's path followed by the name
	// inside it.
	origins map[*common.File]string
	size    int
}

// open reads the chart folder or archive at place. above lists the charts that depend on it, outermost first.
func (c *chartReader) open(ctx context.Context, place string, above []string) (*chart.Chart, error) {
	info, err := os.Stat(place)
	if err != nil {
		c.rendered.Files, c.rendered.Dirs = append(c.rendered.Files, place), append(c.rendered.Dirs, place)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, missingSource(place)
		}
		return nil, inFile(place, err)
	}
	if !info.IsDir() && filepath.Base(place) == "Chart.yaml" {
		return c.open(ctx, filepath.Dir(place), above)
	} else if !info.IsDir() {
		c.rendered.Files = append(c.rendered.Files, place)
		data, err := yamlfile.Read(place, maxChartMiB)
		if err != nil {
			return nil, inFile(place, err)
		}
		return c.unpack(ctx, place, data, above)
	}

	c.rendered.Dirs = append(c.rendered.Dirs, place)
	if _, err := os.Stat(filepath.Join(place, "Chart.yaml")); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: holds no Chart.yaml; in %s, name the chart's own folder", place, config.FileName)
	}
	rules, err := ignoreRules(filepath.Join(place, ignore.HelmIgnore))
	if err != nil {
		return nil, err
	}
	files, err := c.walk(ctx, place, "", rules, nil)
	if err != nil {
		return nil, err
	}
	return c.assemble(ctx, place, files, above)
}

func ignoreRules(file string) (*ignore.Rules, error) {
	data, err := yamlfile.Read(file, 1)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		data, err = yamlfile.Normalize(data)
	}
	if err != nil {
		return nil, inFile(file, err)
	}
	rules, err := ignore.Parse(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct or remove that pattern", file, err)
	}
	rules.AddDefaults()
	return rules, nil
}

// walk reads the files below a folder of the chart at top. It follows symbolic links, except to a folder that is
// being walked.
func (c *chartReader) walk(ctx context.Context, top, folder string, rules *ignore.Rules, entered []string) ([]*archive.BufferedFile, error) {
	dir := filepath.Join(top, folder)
	if slices.Contains(entered, realPath(dir)) {
		return nil, nil
	}
	c.rendered.Dirs = append(c.rendered.Dirs, dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, inFile(dir, err)
	}
	var files []*archive.BufferedFile
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		name, file := path.Join(folder, entry.Name()), filepath.Join(dir, entry.Name())
		// Skip broken symbolic links, such as an editor's lock file.
		info, err := os.Stat(file)
		if errors.Is(err, fs.ErrNotExist) || neverInChart(entry.Name()) || err == nil && rules.Ignore(name, info) {
			continue
		}
		if err == nil && info.IsDir() {
			below, err := c.walk(ctx, top, name, rules, append(entered, realPath(dir)))
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
			continue
		}
		c.rendered.Files = append(c.rendered.Files, file)
		data, err := yamlfile.Read(file, maxManifestMiB)
		if err != nil {
			return nil, inFile(file, err)
		}
		if err := c.count(top, data); err != nil {
			return nil, err
		}
		files = append(files, &archive.BufferedFile{Name: name, Data: bytes.TrimPrefix(data, []byte("\ufeff"))})
	}
	return files, nil
}

// neverInChart matches editors' backup files and the folders of git and devloop, which the watcher ignores too.
func neverInChart(name string) bool {
	backup := strings.HasSuffix(name, "~") || strings.HasPrefix(name, "#") && strings.HasSuffix(name, "#")
	return backup || name == ".git" || name == config.StateDirName
}

func (c *chartReader) count(place string, data []byte) error {
	c.size += len(data)
	if c.size > maxChartMiB<<20 {
		return fmt.Errorf("%s: the chart is larger than the limit of %d MiB; list what it does not need in .helmignore", place, maxChartMiB)
	}
	return nil
}

func (c *chartReader) unpack(ctx context.Context, place string, data []byte, above []string) (*chart.Chart, error) {
	files, err := archive.LoadArchiveFiles(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s: is not a chart's archive: %w; name a chart's folder, or a file made by `helm package`", place, err)
	}
	for _, file := range files {
		if err := c.count(place, file.Data); err != nil {
			return nil, err
		}
	}
	return c.assemble(ctx, place, files, above)
}

// assemble builds a chart from its files, which include those of its subcharts.
func (c *chartReader) assemble(ctx context.Context, place string, files []*archive.BufferedFile, above []string) (*chart.Chart, error) {
	if slices.Contains(above, realPath(place)) || len(above) > maxChartDepth {
		return nil, fmt.Errorf("%s: depends on itself, or on charts nested deeper than the limit of %d; remove a dependency from Chart.yaml",
			place, maxChartDepth)
	}
	var own []*archive.BufferedFile
	nested := map[string][]*archive.BufferedFile{}
	for _, file := range files {
		if below, ok := strings.CutPrefix(file.Name, "charts/"); ok {
			entry, name, _ := strings.Cut(below, "/")
			nested[entry] = append(nested[entry], &archive.BufferedFile{Name: name, Data: file.Data})
		} else if err := normalizeChartFile(place, file); err != nil {
			return nil, err
		} else {
			own = append(own, file)
		}
	}
	loaded, err := loader.LoadFiles(own)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct the chart", filepath.Join(place, "Chart.yaml"), err)
	}
	for _, file := range slices.Concat(loaded.Templates, loaded.Files) {
		c.origins[file] = filepath.Join(place, file.Name)
	}

	chain := append(slices.Clone(above), realPath(place))
	for _, entry := range slices.Sorted(maps.Keys(nested)) {
		var sub *chart.Chart
		switch at, first := filepath.Join(place, "charts", entry), nested[entry][0]; {
		case strings.IndexAny(entry, "_.") == 0:
			continue
		case first.Name != "":
			sub, err = c.assemble(ctx, at, nested[entry], chain)
		case path.Ext(entry) == ".tgz":
			sub, err = c.unpack(ctx, at, first.Data, chain)
		default:
			continue
		}
		if err != nil {
			return nil, err
		}
		loaded.AddDependency(sub)
	}
	return loaded, c.addDependencies(ctx, loaded, place, chain)
}

// normalizeChartFile converts the files that Helm parses to UTF-8, and checks the YAML ones so that an error has a
// line. Other files stay unchanged, since templates can read them through .Files.
func normalizeChartFile(place string, file *archive.BufferedFile) error {
	var err error
	switch {
	case file.Name == "Chart.yaml", file.Name == "values.yaml", file.Name == "requirements.yaml":
		file.Data, err = helmYAML(filepath.Join(place, file.Name), file.Data)
	case strings.HasPrefix(file.Name, "templates/"):
		// A template may contain any bytes. Only its output has to be valid text.
		if clean, err := yamlfile.Normalize(file.Data); err == nil {
			file.Data = clean
		}
	}
	return err
}

// addDependencies reads each file:// dependency from its own folder, instead of a copy in charts/ that may be
// stale, and checks that the other dependencies are in charts/. As in Helm, a missing one is an error only for the
// outermost chart.
func (c *chartReader) addDependencies(ctx context.Context, loaded *chart.Chart, place string, chain []string) error {
	info, err := os.Stat(place)
	unpacked := err == nil && info.IsDir()
	read := map[string]bool{}
	for _, wanted := range loaded.Metadata.Dependencies {
		named := func(sub *chart.Chart) bool { return sub.Name() == wanted.Name }
		folder, local := strings.CutPrefix(wanted.Repository, "file://")
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(place, folder)
		}
		if local && unpacked && !read[folder] {
			read[folder] = true
			if _, err := os.Stat(folder); err != nil {
				c.rendered.Dirs = append(c.rendered.Dirs, folder)
			} else if sub, err := c.open(ctx, folder, chain); err != nil {
				return err
			} else {
				loaded.SetDependencies(append(slices.DeleteFunc(slices.Clone(loaded.Dependencies()), named), sub)...)
			}
		}
		if slices.ContainsFunc(loaded.Dependencies(), named) {
			continue
		}
		advice := "run `helm dependency build` in " + place
		if local {
			advice = "correct its repository, " + wanted.Repository + ", or " + advice
		}
		missing := fmt.Errorf("%s: the dependency %s is not in charts/; %s", filepath.Join(place, "Chart.yaml"), wanted.Name, advice)
		if len(chain) == 1 {
			return missing
		} else if unpacked {
			c.rendered.Warnings = append(c.rendered.Warnings, missing.Error())
		}
	}
	return nil
}
