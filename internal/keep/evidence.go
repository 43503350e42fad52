package keep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/devloop-k8s/devloop/internal/disk"
	"github.com/devloop-k8s/devloop/internal/git"
)

// The files of a failure's evidence.
const (
	fileSummary  = "summary.json"
	fileOutput   = "output.log"
	fileOperator = "operator.log"
	fileWrites   = "writes.log"
	fileEvents   = "events.log"
	fileObjects  = "objects.yaml"
	folderPods   = "pods"
)

const (
	summaryVersion = 1
	// A longer text loses its beginning.
	maxTextBytes = 4 << 20
	// The evidence of older failures goes beyond either bound.
	maxFailures      = 50
	maxEvidenceBytes = 512 << 20
)

// Summary is summary.json. Its fields are only ever added to.
type Summary struct {
	Version int `json:"version"`
	Record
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
	TitleOutput   = "Test output"
	TitleOperator = "Operator log"
	TitleWrites   = "Operator's writes"
	TitleEvents   = "Events"
	TitleObjects  = "Objects"
	TitleYAML     = "Objects as YAML"
)

func evidenceRoot(stateDir string) string { return filepath.Join(stateDir, "evidence") }

// writeEvidence writes the summary last: a folder without one is no evidence.
func writeEvidence(stateDir string, summary Summary, s *snapshot, operatorLog, output string) (dir string, err error) {
	summary.Version, summary.Saved, summary.Outcome = summaryVersion, time.Now(), Failed
	dir = filepath.Join(evidenceRoot(stateDir), summary.Saved.UTC().Format(compactTime)+"-"+summary.Namespace)
	if err := os.MkdirAll(filepath.Join(dir, folderPods), 0o700); err != nil {
		return "", err
	}
	var objects bytes.Buffer
	for _, o := range s.objects {
		content, err := yaml.Marshal(o.Object)
		if err != nil {
			s.gap(title(o), err)
			continue
		}
		objects.WriteString("---\n" + string(content))
		summary.Objects = append(summary.Objects, glance(o))
	}
	for _, gap := range s.gaps {
		summary.Gaps = append(summary.Gaps, s.secrets.text(gap))
	}
	texts := map[string]string{fileOutput: output, fileOperator: operatorLog, fileWrites: s.writes, fileEvents: strings.Join(append(s.events, ""), "\n")}
	for name, text := range s.logs {
		texts[filepath.Join(folderPods, name)] = text
	}
	err = os.WriteFile(filepath.Join(dir, fileObjects), objects.Bytes(), 0o600)
	for name, text := range texts {
		err = errors.Join(err, writeText(filepath.Join(dir, name), s.secrets, text))
	}
	if summary.Evidence = dir; err == nil {
		err = writeSummary(summary, s.secrets)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	return dir, nil
}

// writeText redacts before it cuts, since half a value would not be recognised.
func writeText(path string, secrets *redactor, text string) error {
	if text = secrets.text(text); len(text) > maxTextBytes {
		text = fmt.Sprintf("[%d earlier bytes are left out]\n%s", len(text)-maxTextBytes, text[len(text)-maxTextBytes:])
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

func replaceOutput(r Record, secrets *redactor, output string) error {
	return writeText(filepath.Join(r.Evidence, fileOutput), secrets, output)
}

func writeSummary(summary Summary, secrets *redactor) error {
	// Both can quote values. The steps are in the timeline's file.
	unmet := summary.Unmet
	summary.Steps, summary.Unmet = nil, nil
	for _, reason := range unmet {
		summary.Unmet = append(summary.Unmet, secrets.text(reason))
	}
	content, err := json.MarshalIndent(summary, "", "  ")
	if err != nil {
		return err
	}
	return disk.WritePrivate(filepath.Join(summary.Evidence, fileSummary), append(content, '\n'))
}

func updateSummary(r Record, secrets *redactor) error {
	summary, err := ReadSummary(r.Evidence)
	if err != nil {
		return err
	}
	summary.Record = r
	return writeSummary(summary, secrets)
}

// ReadSummary reads the summary in a Record's Evidence folder.
func ReadSummary(dir string) (Summary, error) {
	var summary Summary
	path := filepath.Join(dir, fileSummary)
	content, err := os.ReadFile(path)
	if err != nil {
		return summary, err
	}
	err = json.Unmarshal(content, &summary)
	if summary.Version > summaryVersion {
		return Summary{}, fmt.Errorf("%s was written by a newer devloop (format %d); upgrade devloop", path, summary.Version)
	} else if err != nil || summary.Version != summaryVersion {
		return Summary{}, fmt.Errorf("%s is damaged; the other files in its folder can still be read", path)
	}
	// The project may have moved.
	summary.Evidence = dir
	return summary, nil
}

// List returns the failures that have evidence, newest first. A Record's Kept says what was
// decided at the time; Cluster.Kept says what is there now.
func List(stateDir string) ([]Record, error) {
	entries, err := os.ReadDir(evidenceRoot(stateDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []Record
	for _, entry := range entries {
		if summary, err := ReadSummary(filepath.Join(evidenceRoot(stateDir), entry.Name())); err == nil {
			records = append(records, summary.Record)
		}
	}
	slices.SortFunc(records, newestFirst)
	return records, nil
}

// Sections reads a failure's evidence, leaving out what is empty.
func Sections(r Record) ([]Section, error) {
	summary, err := ReadSummary(r.Evidence)
	if err != nil {
		return nil, err
	}
	var sections []Section
	add := func(title, text string) {
		if text = strings.TrimRight(text, "\n"); text != "" {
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
	addFile(TitleOutput, fileOutput)
	addFile(TitleOperator, fileOperator)
	addFile(TitleWrites, fileWrites)
	addFile(TitleEvents, fileEvents)
	add(TitleObjects, strings.Join(summary.Objects, "\n"))
	addFile(TitleYAML, fileObjects)
	logs, _ := os.ReadDir(filepath.Join(r.Evidence, folderPods))
	for _, log := range logs {
		name := strings.NewReplacer("_", ", container ", ".previous.log", ", before its restart", ".log", "").Replace(log.Name())
		addFile("Pod "+name, filepath.Join(folderPods, log.Name()))
	}
	add("Could not be read", strings.Join(summary.Gaps, "\n"))
	return sections, nil
}

// pruneEvidence removes the oldest evidence beyond the bounds, but not that of a kept namespace
// or a spared run.
func pruneEvidence(stateDir string, kept []Record, spared func(run string) bool) {
	records, _ := List(stateDir)
	var total int64
	for i, r := range records {
		_ = filepath.Walk(r.Evidence, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				total += info.Size()
			}
			return nil
		})
		isKept := slices.ContainsFunc(kept, func(k Record) bool { return k.Namespace == r.Namespace })
		if (i >= maxFailures || total > maxEvidenceBytes) && !isKept && !spared(r.Run) {
			_ = os.RemoveAll(r.Evidence)
		}
	}
}
