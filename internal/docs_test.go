package internal

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The manual is the README and the pages in docs/. To add to a full manual, cut something else, or move a detail
// to a command's help, the schema or the Go doc of package e2e.
const (
	maxPages = 12
	maxWords = 14_000
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```.*?^```")
	link      = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)`)
	// punctuation is what GitHub leaves out of a heading's anchor.
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// readPages returns the text of each file that matches a pattern, by its path. Patterns start at the repository's root.
func readPages(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob("../" + pattern)
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			pages[path] = string(text)
		}
	}
	return pages
}

func TestManualStaysShort(t *testing.T) {
	pages, words := readPages(t, "README.md", "docs/*.md"), 0
	for _, text := range pages {
		words += len(strings.Fields(text))
	}
	if len(pages) > maxPages || words > maxWords {
		t.Errorf("the manual has %d pages and %d words; the limits are %d and %d", len(pages), words, maxPages, maxWords)
	}
}

func TestLinksResolve(t *testing.T) {
	pages, anchors := readPages(t, "*.md", "docs/*.md", "examples/*/*.md", "test/*.md"), map[string][]string{}
	for path, text := range pages {
		pages[path] = codeBlock.ReplaceAllString(text, "")
		for _, match := range heading.FindAllStringSubmatch(pages[path], -1) {
			title := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
			anchors[path] = append(anchors[path], strings.ReplaceAll(title, " ", "-"))
		}
	}
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			file, anchor, hasAnchor := strings.Cut(match[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", path, match[1], err)
			} else if hasAnchor && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s links to %s, but that page has no such heading", path, match[1])
			}
		}
	}
}
