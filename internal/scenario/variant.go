package scenario

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/cover"

	"github.com/devloop-k8s/devloop/internal/child"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/goenv"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// leastCovered is how many files a Coverage names.
const leastCovered = 5

// Coverage sums up the profile that --cover has written.
type Coverage struct {
	// Profile is the file for `go tool cover`.
	Profile string `json:"profile"`
	Share
	// Least names the least covered files, lowest first. It leaves out generated files and those that are fully covered.
	Least []FileCoverage `json:"least"`
	// Lost is the number of processes that ended without saving their counters, as in a crash. The profile lacks what only they ran.
	Lost int `json:"lost,omitempty"`
}

// Share says how many statements have run.
type Share struct {
	Statements int     `json:"statements"`
	Covered    int     `json:"covered"`
	Percent    float64 `json:"percent"`
}

// FileCoverage is the share of one file, whose path is relative to the project.
type FileCoverage struct {
	File string `json:"file"`
	Share
}

func (s *Share) add(blocks []cover.ProfileBlock) {
	for _, block := range blocks {
		s.Statements += block.NumStmt
		s.Covered += block.NumStmt * min(block.Count, 1)
	}
	s.Percent = math.Round(1000*float64(s.Covered)/float64(max(s.Statements, 1))) / 10
}

// Variant returns what the run asks of the operator's build.
func (o Options) Variant() config.Variant { return config.Variant{Race: o.Race, Cover: o.Cover != ""} }

// coverArgs returns the arguments that make the job's test binary keep its counters, if it has any.
func (j *job) coverArgs() []string {
	if j.run.Cover == "" || j.scenarios[0].inCluster() {
		return nil
	}
	folder, err := os.MkdirTemp(j.run.folder, "counters-")
	if err != nil {
		j.run.addProblems("--cover: " + err.Error())
	}
	return []string{"-test.gocoverdir=" + folder}
}

// finishVariant has the loop stop the instrumented processes, and puts their counters in the run's folder.
func (r *run) finishVariant(ctx context.Context) error {
	counters, err := r.loop.client.Finish(ctx, r.loop.id)
	r.lostCounters = counters.Lost
	return cmp.Or(err, keepCounters(filepath.Join(r.folder, "counters"), counters.Files))
}

func keepCounters(folder string, files map[string][]byte) error {
	err := os.Mkdir(folder, 0o700)
	for name, content := range files {
		if strings.HasPrefix(name, wire.CountersPrefix) {
			eraseArguments(content)
		}
		err = cmp.Or(err, os.WriteFile(filepath.Join(folder, filepath.Base(name)), content, 0o600))
	}
	return err
}

// eraseArguments empties the two tables in which a file of counters has its process's arguments, which may hold a Secret's
// value. They follow the headers, which end with their lengths; see CounterSegmentHeader in Go's internal/coverage.
func eraseArguments(file []byte) {
	const headers = 48
	if len(file) > headers {
		length := int(binary.LittleEndian.Uint32(file[headers-8:])) + int(binary.LittleEndian.Uint32(file[headers-4:]))
		clear(file[headers:min(headers+length, len(file))])
	}
}

// writeCoverage merges the counters in the run's folder into the profile, and sums that up.
func (r *run) writeCoverage(ctx context.Context) (*Coverage, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	c := &Coverage{Profile: r.Cover, Least: []FileCoverage{}, Lost: r.lostCounters}
	files, merged := os.DirFS(r.folder), filepath.Join(r.folder, "profile")
	folders, _ := fs.Glob(files, "counters*")
	for _, folder := range folders {
		if saved, _ := fs.Glob(files, folder+"/covcounters.*"); saved == nil && folder != "counters" {
			c.Lost++
		}
	}
	text := []byte("mode: atomic\n")
	if described, _ := fs.Glob(files, "counters*/covmeta.*"); described != nil {
		// The project's module chooses the toolchain. The go command compiles this tool at its first use.
		inputs := r.folder + "/" + strings.Join(folders, ","+r.folder+"/")
		if relative, err := filepath.Rel(r.Project.Dir, r.folder); err == nil {
			inputs = strings.ReplaceAll(inputs, r.folder, relative) // The project's own path may have a comma.
		}
		env := append(slices.Clone(r.Env), "CGO_ENABLED=0")
		output, err := child.Go(ctx, r.Project.Dir, env, "tool", "covdata", "textfmt", "-i="+inputs, "-o="+merged).CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("go tool covdata: %w\n%s", err, output)
		}
		text, err = os.ReadFile(merged)
		if err != nil {
			return nil, err
		}
	}
	profiles, err := cover.ParseProfilesFromReader(strings.NewReader(string(text)))
	c.sumUp(profiles, r.Project)
	return c, errors.Join(err, os.WriteFile(r.Cover, text, 0o644))
}

func (c *Coverage) sumUp(profiles []*cover.Profile, project *config.Project) {
	var modules goenv.Modules
	for _, o := range project.AllOperators() {
		modules.Local = append(modules.Local, goenv.Settings{}.Modules(o.Main, nil).Local...)
	}
	for _, profile := range profiles {
		file, generated := FileCoverage{File: profile.FileName}, strings.HasPrefix(path.Base(profile.FileName), "zz_generated")
		onDisk := modules.PackageDirs(profile.FileName)
		if i := slices.IndexFunc(onDisk, disk.Exists); i >= 0 {
			header, err := parser.ParseFile(token.NewFileSet(), onDisk[i], nil, parser.PackageClauseOnly|parser.ParseComments)
			file.File, generated = relative(project.Dir, onDisk[i]), generated || err == nil && ast.IsGenerated(header)
		}
		c.add(profile.Blocks)
		file.add(profile.Blocks)
		if !generated && file.Covered < file.Statements {
			c.Least = append(c.Least, file)
		}
	}
	slices.SortStableFunc(c.Least, func(a, b FileCoverage) int {
		return cmp.Or(cmp.Compare(a.Percent, b.Percent), b.Statements-a.Statements)
	})
	c.Least = c.Least[:min(len(c.Least), leastCovered)]
}
