package namespace

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/rand"
)

const (
	// maxStem leaves room within 63 characters for names that an operator derives from the namespace's name.
	maxStem      = 30
	maxLabel     = 63
	suffixLength = 4
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// slug turns a scenario's name into a DNS label of at most the given length.
func slug(scenario string, length int) string {
	text := strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(scenario), "-"), "-")
	// Kubernetes reserves kube-, and a Service named after the namespace must start with a letter.
	if text == "" || text[0] <= '9' || strings.HasPrefix(text+"-", "kube-") {
		text = "test-" + text
	}
	return strings.TrimRight(text[:min(len(text), length)], "-")
}

// NewName returns a name for a scenario's namespace, with a random suffix.
func NewName(scenario string) string { return Prefix(scenario) + rand.String(suffixLength) }

// Prefix returns how the namespaces of a scenario and its subtests begin.
func Prefix(scenario string) string { return slug(scenario, maxStem) + "-" }
