package config

import "strings"

// Variant says how a build differs from the plain one, which is the zero value.
type Variant struct {
	// Debug keeps debugging information, and leaves the user's own packages unoptimised.
	Debug bool `json:"debug,omitempty"`
	// Race adds the race detector.
	Race bool `json:"race,omitempty"`
	// Cover counts the statements of the user's own modules that run.
	Cover bool `json:"cover,omitempty"`
}

// Instrumented reports whether the program collects races or coverage. Its processes then belong to one test run.
func (v Variant) Instrumented() bool { return v.Race || v.Cover }

// String returns the flags of `devloop test` that ask for the variant.
func (v Variant) String() string {
	var flags []string
	for i, set := range []bool{v.Debug, v.Race, v.Cover} {
		if set {
			flags = append(flags, []string{"--debug", "--race", "--cover"}[i])
		}
	}
	return strings.Join(flags, " ")
}
