package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A Matrix runs one scenario over the combinations of some axes.
//
// Its methods take patterns such as "size=small,backup=s3". A combination matches a pattern if it has the given
// value on every axis named. Several values for one axis are alternatives. A pattern with an unknown axis or
// value fails the test.
type Matrix struct {
	options []Option
	axes    []axis
	exclude []string
	only    []string
	rules   []rule
}

// A Combination holds a value for each axis, by the axis's name.
type Combination map[string]string

type axis struct {
	name   string
	values []string
}

type rule struct {
	pattern string
	options []Option
}

// NewMatrix returns a matrix with no axes, whose scenarios all get these options.
func NewMatrix(options ...Option) *Matrix {
	return &Matrix{options: options}
}

// Axis adds an axis. Its name and values are made of letters, digits, '.', '_' and '-'.
func (m *Matrix) Axis(name string, values ...string) *Matrix {
	m.axes = append(m.axes, axis{name, values})
	return m
}

// Exclude leaves out the combinations that match any of the patterns.
func (m *Matrix) Exclude(patterns ...string) *Matrix {
	m.exclude = append(m.exclude, patterns...)
	return m
}

// Only chooses the combinations that match any of the patterns, instead of all there are.
func (m *Matrix) Only(patterns ...string) *Matrix {
	m.only = append(m.only, patterns...)
	return m
}

// With gives more options, such as a [Profile] or [NeedsEnv], to the combinations that match pattern.
func (m *Matrix) With(pattern string, options ...Option) *Matrix {
	m.rules = append(m.rules, rule{pattern, options})
	return m
}

// Run makes t parallel, and starts a parallel subtest with its own scenario for each combination. It returns
// before they run. A subtest's name is "axis=value,axis=value".
//
// `devloop test --axis store=local`, or DEVLOOP_AXES=store=local under `go test`, selects among the
// combinations, and skips a matrix in which none matches. The results come as a Markdown table, from `devloop
// test` or in the log of `go test -v`.
func (m *Matrix) Run(t *testing.T, body func(t *testing.T, s *Scenario, c Combination)) {
	t.Helper()
	rows, err := m.rows()
	if err != nil {
		t.Fatalf("matrix: %v", err)
	}
	if text := os.Getenv(envAxes); text != "" {
		selection, err := parsePattern(text)
		if err != nil {
			t.Fatalf("%s: %v", envAxes, err)
		}
		rows = slices.DeleteFunc(rows, func(r *row) bool { return !selection.matches(r.values) })
		if len(rows) == 0 {
			t.Skipf("no combination matches %s; the axes are %s", text, m.describeAxes())
		}
	}
	parallel(t)
	if os.Getenv(envRun) == "" { // Otherwise `devloop test` prints the table.
		t.Cleanup(func() {
			t.Helper()
			t.Log("\n" + m.table(rows))
		})
	}
	for _, r := range rows {
		r := r
		t.Run(r.name, func(t *testing.T) {
			t.Helper()
			t.Cleanup(func() { r.outcome = outcomeOf(t) })
			noteSkip := func(s *settings) { s.onSkip = func(reason string) { r.reason = reason } }
			body(t, New(t, append(r.options, noteSkip)...), maps.Clone(r.values))
		})
	}
}

// A row is a combination that is to run, and then its result.
type row struct {
	name    string
	values  Combination
	options []Option
	outcome outcome
	reason  string
}

var axisWord = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// product returns every combination, with the last axis changing fastest.
func (m *Matrix) product() ([]*row, error) {
	if len(m.axes) == 0 {
		return nil, errors.New("it has no axes: add one with Axis")
	}
	rows := []*row{{values: Combination{}}}
	for _, a := range m.axes {
		if _, twice := rows[0].values[a.name]; twice || len(a.values) == 0 {
			return nil, fmt.Errorf("give the axis %q once, with at least one value", a.name)
		}
		for i, value := range a.values {
			if !axisWord.MatchString(a.name) || !axisWord.MatchString(value) {
				return nil, fmt.Errorf("%q cannot be part of a subtest's name: use letters, digits, '.', '_' and '-'", a.name+"="+value)
			}
			if slices.Contains(a.values[:i], value) {
				return nil, fmt.Errorf("the axis %q has the value %q twice", a.name, value)
			}
		}
		var longer []*row
		for _, r := range rows {
			for _, value := range a.values {
				values := maps.Clone(r.values)
				values[a.name] = value
				name := strings.TrimPrefix(r.name+","+a.name+"="+value, ",")
				longer = append(longer, &row{name: name, values: values, options: slices.Clone(m.options)})
			}
		}
		rows = longer
	}
	return rows, nil
}

func (m *Matrix) rows() ([]*row, error) {
	all, err := m.product()
	if err != nil {
		return nil, err
	}
	excluded, err := m.matching(all, m.exclude...)
	if err != nil {
		return nil, err
	}
	chosen, err := m.matching(all, m.only...)
	if err != nil {
		return nil, err
	}
	for _, rule := range m.rules {
		matched, err := m.matching(all, rule.pattern)
		if err != nil {
			return nil, err
		}
		for r := range matched {
			r.options = append(r.options, rule.options...)
		}
	}
	rows := slices.DeleteFunc(all, func(r *row) bool { return excluded[r] || (len(m.only) > 0 && !chosen[r]) })
	if len(rows) == 0 {
		return nil, errors.New("every combination is left out: loosen Exclude or Only")
	}
	return rows, nil
}

// matching returns the rows that match any of the patterns. It refuses an unknown axis or value, which would
// otherwise silently match nothing.
func (m *Matrix) matching(rows []*row, patterns ...string) (map[*row]bool, error) {
	matched := map[*row]bool{}
	for _, text := range patterns {
		p, err := parsePattern(text)
		if err != nil {
			return nil, err
		}
		for name, values := range p {
			for _, value := range values {
				if !slices.ContainsFunc(m.axes, func(a axis) bool { return a.name == name && slices.Contains(a.values, value) }) {
					return nil, fmt.Errorf("%s=%s in %q is unknown; the axes are %s", name, value, text, m.describeAxes())
				}
			}
		}
		for _, r := range rows {
			if p.matches(r.values) {
				matched[r] = true
			}
		}
	}
	return matched, nil
}

func (m *Matrix) describeAxes() string {
	var parts []string
	for _, a := range m.axes {
		parts = append(parts, a.name+" ("+strings.Join(a.values, ", ")+")")
	}
	return strings.Join(parts, ", ")
}

// table renders the results in Markdown.
func (m *Matrix) table(rows []*row) string {
	var b strings.Builder
	for _, a := range m.axes {
		b.WriteString("| " + a.name + " ")
	}
	b.WriteString("| result |\n" + strings.Repeat("|---", len(m.axes)+1) + "|\n")
	for _, r := range rows {
		for _, a := range m.axes {
			b.WriteString("| " + r.values[a.name] + " ")
		}
		result := string(r.outcome)
		if result == "" {
			result = "not run"
		} else if r.reason != "" {
			result += ": " + r.reason
		}
		b.WriteString("| " + result + " |\n")
	}
	return b.String()
}

// A pattern holds the accepted values of the axes that it names.
type pattern map[string][]string

func parsePattern(text string) (pattern, error) {
	p := pattern{}
	for _, pair := range strings.Split(text, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if name == "" || value == "" {
			return nil, fmt.Errorf("%q is not of the form axis=value,axis=value", text)
		}
		p[name] = append(p[name], value)
	}
	return p, nil
}

func (p pattern) matches(c Combination) bool {
	for name, values := range p {
		if !slices.Contains(values, c[name]) {
			return false
		}
	}
	return true
}
