package evidence

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
)

// The files of a failure's evidence.
const (
	fileSummary    = "summary.json"
	fileOutput     = "output.log"
	fileOperator   = "operator.log"
	fileWrites     = "writes.log"
	fileReconciles = "reconciles.log"
	fileEvents     = "events.log"
	fileObjects    = "objects.yaml"
	folderPods     = "pods"
)

const (
	summaryVersion = 1
	// maxTextBytes limits each log. Only the end of a longer one is saved.
	maxTextBytes = 4 << 20
	// Prune removes the oldest failures once either of these limits is exceeded.
	maxFailures      = 50
	maxEvidenceBytes = 512 << 20
)

// CompactTime is a time layout that is valid in a file name and in a label.
const CompactTime = "20060102T150405Z"

// Summary is the content of summary.json. Users read the file, so fields may be added but never removed or renamed.
type Summary struct {
	Version int `json:"version"`
	api.Record
	Saved    time.Time `json:"saved"`
	Provider string    `json:"provider"`
	Mode     string    `json:"mode"`
	Profile  string    `json:"profile,omitempty"`
	git.Revision
	// Objects has a line for each object, with what its status says.
	Objects []string `json:"objects"`
	// Gaps say what could not be read.
	Gaps []string `json:"gaps,omitempty"`
}

// Section is a part of a failure's evidence. Its text may hold control characters.
type Section struct{ Title, Text string }

// The titles of the sections that every failure has, in their order. Pod logs follow them.
const (
	TitleOutput     = "Test output"
	TitleOperator   = "Operator log"
	TitleWrites     = "Operator's writes"
	TitleReconciles = "Reconciles"
	TitleEvents     = "Events"
	TitleObjects    = "Objects"
	TitleYAML       = "Objects as YAML"
)

// titleInjected is that of the first section of a failure in a sweep.
const titleInjected = "Injected fault"

func evidenceRoot(stateDir string) string { return filepath.Join(stateDir, "evidence") }

// Failure is what Save writes. Save redacts all of it.
type Failure struct {
	Summary  Summary
	Snapshot *Snapshot
	// Output is the test's output, and Writes the timeline of the operator's writes.
	Output, OperatorLog, Writes string
	// Reconciles are those of the objects in the namespaces.
	Reconciles []api.Why
}

// Save writes a failure to a new folder, and returns its path. The summary is written last, because
// List ignores a folder without one.
func Save(stateDir string, f Failure, secrets *Redactor) (dir string, err error) {
	summary, s := f.Summary, f.Snapshot
	s.redactObjects(secrets)
	summary.Version, summary.Saved = summaryVersion, time.Now()
	// Scenarios may share a namespace, but not an ID.
	dir = filepath.Join(evidenceRoot(stateDir), summary.Saved.UTC().Format(CompactTime)+"-"+summary.ID)
	if err := os.MkdirAll(filepath.Join(dir, folderPods), 0o700); err != nil {
		return "", err
	}
	var objects bytes.Buffer
	for _, o := range s.Objects {
		content, err := yaml.Marshal(o.Object)
		if err != nil {
			s.addGap(title(o), err)
			continue
		}
		comment, line := "", s.scope.statusLine(o)
		if s.deleted[o.GetUID()] {
			comment, line = "# This object has been deleted. What follows is its last state.\n", line+" (deleted)"
		}
		objects.WriteString("---\n" + comment + string(content))
		summary.Objects = append(summary.Objects, line)
	}
	for _, gap := range s.Gaps {
		summary.Gaps = append(summary.Gaps, secrets.Text(gap))
	}
	texts := map[string]string{fileOutput: f.Output, fileOperator: f.OperatorLog, fileWrites: f.Writes}
	texts[fileEvents] = strings.Join(append(s.Events, ""), "\n")
	if len(f.Reconciles) > 0 {
		texts[fileReconciles] = reconcilesText(f.Reconciles, secrets)
	}
	for name, text := range s.logs {
		texts[filepath.Join(folderPods, name)] = text
	}
	err = os.WriteFile(filepath.Join(dir, fileObjects), objects.Bytes(), 0o600)
	for name, text := range texts {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), writeText(path, secrets, text))
	}
	if err == nil {
		summary.Evidence = dir
		err = writeSummary(summary, secrets)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	return dir, nil
}

// writeText redacts before it truncates, because the redactor would not recognise half of a value.
func writeText(path string, secrets *Redactor, text string) error {
	text = secrets.textOrWithheld(text)
	if len(text) > maxTextBytes {
		text = fmt.Sprintf("[%d earlier bytes are left out]\n%s", len(text)-maxTextBytes, text[len(text)-maxTextBytes:])
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

// ReplaceOutput replaces a saved failure's test output, unless the new output is empty or cannot be redacted.
func ReplaceOutput(r api.Record, secrets *Redactor, output string) error {
	if output == "" || secrets.unread != nil {
		return nil
	}
	return writeText(filepath.Join(r.Evidence, fileOutput), secrets, output)
}

func writeSummary(summary Summary, secrets *Redactor) error {
	// The steps are left out, because writes.log has them.
	unmet, timings := summary.Unmet, summary.Timings
	summary.Outcome, summary.Steps, summary.Unmet, summary.Timings = api.Failed, nil, nil, nil
	summary.Test, summary.Scenario = secrets.TestName(summary.Test), secrets.TestName(summary.Scenario)
	for _, t := range timings {
		summary.Timings = append(summary.Timings, api.Timing{Name: secrets.Name(t.Name), Seconds: t.Seconds})
	}
	for _, reason := range unmet {
		summary.Unmet = append(summary.Unmet, secrets.textOrWithheld(reason))
	}
	return disk.WriteJSON(filepath.Join(summary.Evidence, fileSummary), summary)
}

// UpdateSummary replaces the record in a saved failure's summary.
func UpdateSummary(r api.Record, secrets *Redactor) error {
	summary, err := readSummary(r.Evidence)
	if err != nil {
		return err
	}
	summary.Record = r
	return writeSummary(summary, secrets)
}

// readSummary reads the summary in a failure's folder.
func readSummary(dir string) (Summary, error) {
	summary, err := disk.ReadVersioned[Summary](filepath.Join(dir, fileSummary), summaryVersion)
	if errors.Is(err, disk.ErrDamaged) {
		return summary, fmt.Errorf("%w; the other files in its folder can still be read", err)
	}
	// The project may have moved.
	summary.Evidence = dir
	return summary, err
}

// List returns the failures that have evidence, newest first. A record's Kept says whether the
// namespace was kept when the test ended; it may have been removed since.
func List(stateDir string) ([]api.Record, error) {
	entries, err := os.ReadDir(evidenceRoot(stateDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []api.Record
	for _, entry := range entries {
		if summary, err := readSummary(filepath.Join(evidenceRoot(stateDir), entry.Name())); err == nil {
			records = append(records, summary.Record)
		}
	}
	slices.SortFunc(records, NewestFirst)
	return records, nil
}

// NewestFirst orders records by the time at which their tests ended.
func NewestFirst(a, b api.Record) int {
	return cmp.Or(b.Ended().Compare(a.Ended()), cmp.Compare(a.Namespace, b.Namespace))
}

// Sections reads a failure's evidence, leaving out what is empty.
func Sections(r api.Record) ([]Section, error) {
	summary, err := readSummary(r.Evidence)
	if err != nil {
		return nil, err
	}
	var sections []Section
	add := func(title, text string) {
		text = strings.TrimRight(text, "\n")
		if text != "" {
			sections = append(sections, Section{title, text})
		}
	}
	addFile := func(title, name string) {
		content, err := os.ReadFile(filepath.Join(r.Evidence, name))
		if err != nil {
			content = []byte(err.Error())
		}
		add(title, string(content))
	}
	if fault := summary.Injected; fault != nil {
		add(titleInjected, fmt.Sprintf("%s %s\nreplay: %s", fault.Time.Format("15:04:05.000"), fault.Text, fault.Replay))
	}
	addFile(TitleOutput, fileOutput)
	addFile(TitleOperator, fileOperator)
	addFile(TitleWrites, fileWrites)
	if disk.Exists(filepath.Join(r.Evidence, fileReconciles)) {
		addFile(TitleReconciles, fileReconciles)
	}
	addFile(TitleEvents, fileEvents)
	add(TitleObjects, strings.Join(summary.Objects, "\n"))
	addFile(TitleYAML, fileObjects)
	// With several namespaces, each has a folder of its own.
	_ = fs.WalkDir(os.DirFS(filepath.Join(r.Evidence, folderPods)), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			addFile(logTitle(path), filepath.Join(folderPods, path))
		}
		return nil
	})
	add("Could not be read", strings.Join(summary.Gaps, "\n"))
	return sections, nil
}

// Prune removes the oldest failures beyond the limits on number and size, except those of kept
// namespaces and of protected runs.
func Prune(stateDir string, kept []api.Record, protected func(run string) bool) {
	records, _ := List(stateDir)
	var total int64
	for i, r := range records {
		_ = filepath.Walk(r.Evidence, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return nil
		})
		isKept := slices.ContainsFunc(kept, r.Shares)
		if (i >= maxFailures || total > maxEvidenceBytes) && !isKept && !protected(r.Run) {
			_ = os.RemoveAll(r.Evidence)
		}
	}
}
