package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/devloop-k8s/devloop/internal/phrase"
)

// Error is a mistake that the user has to correct, in a file, a flag or the project's layout.
type Error struct {
	// File and Line locate the mistake. Each has its zero value if it does not apply.
	File string
	Line int
	// Reason holds the cause and, after a semicolon, the next step.
	Reason string
}

func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Reason
	case e.Line == 0:
		return e.File + ": " + e.Reason
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Reason)
}

func errorf(format string, args ...any) error {
	return &Error{Reason: fmt.Sprintf(format, args...)}
}

// ParseMode returns the mode of that name.
func ParseMode(s string) (Mode, error) {
	return parseChoice("mode", s, ModePod, ModeHost, ModeDebug)
}

// ParseReload returns the reload of that name.
func ParseReload(s string) (Reload, error) {
	return parseChoice("reload", s, ReloadSwap, ReloadImage)
}

// ParseProvider returns the cluster provider of that name.
func ParseProvider(s string) (Provider, error) {
	return parseChoice("cluster provider", s, ProviderAuto, ProviderKind, ProviderEmbedded, ProviderExisting)
}

func parseChoice[T ~string](what, s string, choices ...T) (T, error) {
	if slices.Contains(choices, T(s)) {
		return T(s), nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return "", errorf("unknown %s %.80q; %s", what, s, advise(s, names))
}

// advise lists the valid words, and suggests the one that the user may have meant by word.
func advise(word string, valid []string) string {
	all := "one of " + strings.Join(valid, ", ")
	if near, ok := phrase.Nearest(word, valid); ok {
		return fmt.Sprintf("did you mean %q? Use %s", near, all)
	}
	return "use " + all
}
