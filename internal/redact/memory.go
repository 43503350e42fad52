package redact

import (
	"cmp"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
)

// Memory holds the values of every Secret that was passed to Learn, and forgets none. Its zero value
// is empty, and it is safe for concurrent use.
type Memory struct {
	mu sync.Mutex
	// lastSeen holds when each value was last passed to Learn.
	lastSeen map[entry]time.Time
}

type entry struct{ namespace, value string }

// Learn records a Secret's values, and any earlier ones in kubectl's last-applied annotation.
func (m *Memory) Learn(secret *corev1.Secret) {
	var applied corev1.Secret
	_ = json.Unmarshal([]byte(secret.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) // Most Secrets lack it.
	var values []string
	for _, s := range []*corev1.Secret{secret, &applied} {
		for _, value := range s.Data {
			values = append(values, partsOf(string(value))...)
		}
		for _, value := range s.StringData {
			values = append(values, partsOf(value)...)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lastSeen == nil {
		m.lastSeen = map[entry]time.Time{}
	}
	for _, value := range values {
		// A service account's token Secret also holds the namespace's name, which is not secret.
		if value != secret.Namespace {
			m.lastSeen[entry{secret.Namespace, value}] = time.Now()
		}
	}
}

// settings are values that switch something on or off. They reveal nothing, and appear in every log.
var settings = []string{"true", "false", "yes", "off", "null", "nil", "none", "default", "enabled", "disabled"}

// credential matches the password of a URL, and a credential in a configuration file: in double
// quotes, in single quotes, or in none.
var credential = regexp.MustCompile(`://[^/\s:@]*:([^/\s]+)@|` +
	`(?i:pass(?:word|wd|phrase)?|pwd|token|secret|auth|(?:api|access|account|client|encryption|private|secret)[_.-]?key(?:-data)?)["']?[ \t]*[:=][ \t]*` +
	`(?:("(?:[^"\\\n]|\\.)*")|'([^'\n]*)'|["']?([^\s"',;&]+))`)

// partsOf returns a value, and those parts of it that a program may print separately.
func partsOf(value string) []string {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < minLength || slices.Contains(settings, strings.ToLower(trimmed)) {
		return nil
	}
	parts := append(linesOf(value), value, trimmed)
	for _, match := range credential.FindAllStringSubmatch(value, -1) {
		password, _ := url.PathUnescape(match[1]) // If this fails, the raw match is used.
		var unquoted string
		_ = json.Unmarshal([]byte(match[2]), &unquoted) // If this fails, the raw match is used.
		part := cmp.Or(password, match[1], unquoted, strings.Trim(match[2], `"`), match[3], match[4])
		if distinct(part) && !slices.Contains(settings, strings.ToLower(part)) {
			parts = append(append(parts, part), linesOf(part)...)
		}
	}
	return parts
}

// linesOf returns the longer lines of a value, since a logger puts its own text between them.
// It leaves out the BEGIN and END lines of PEM, which are the same in every key.
func linesOf(value string) (lines []string) {
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(line)
		if len(line) >= minDistinct && !strings.HasPrefix(line, "-----") {
			lines = append(lines, line)
		}
	}
	return lines
}

// distinct reports whether a value is unlikely to appear in a text by chance.
func distinct(value string) bool {
	value = strings.TrimSpace(value)
	return len(value) >= minDistinct || len(value) >= minInWord && !only(unicode.IsLetter, value) && !only(unicode.IsDigit, value)
}

// Selection says which of a namespace's values a Redactor hides.
type Selection int

// The selections, from the fewest values to the most.
const (
	None Selection = iota
	// Distinct leaves out short words and numbers, such as "admin" and "5432".
	Distinct
	All
)

// Values returns the values that choose selects, given their namespace and when they were last seen.
func (m *Memory) Values(choose func(namespace string, lastSeen time.Time) Selection) (values []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for e, lastSeen := range m.lastSeen {
		if selection := choose(e.namespace, lastSeen); selection == All || selection == Distinct && distinct(e.value) {
			values = append(values, e.value)
		}
	}
	return values
}
