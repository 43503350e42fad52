package watch

import (
	"bytes"
	"cmp"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// headerSize is how many bytes of a non-Go file are searched for the "Code generated" header.
const headerSize = 4096

var (
	// generatedHeader matches the "Code generated" header among the comments at the top of a file.
	generatedHeader = regexp.MustCompile(`\A(?:(?:(?://|#|---).*)?\r?\n)*(?://|#) Code generated .* DO NOT EDIT\.\r?(?:\n|\z)`)
	markerComment   = regexp.MustCompile(`//[ \t]*\+[A-Za-z]`)
	// controllerMarker matches the markers that may stand above a type without making it an API type.
	controllerMarker = regexp.MustCompile(`^\+kubebuilder:(rbac|webhook|scaffold)\b`)
)

// facts is what snapshots need to know about a file besides its hash. For a non-Go file, only generated is set.
type facts struct {
	generated bool
	// shape is a hash of the parts of the file that the go command reads to plan a build.
	shape   string
	imports []string

	// For a generated file, markers and apiTypes are unset, and so is types unless the file has JSON tags.

	// markers is a hash of the "// +marker" comments and the declarations that they are attached to: all of a type,
	// but only the name of a function.
	markers string
	// types is a hash of the declarations of types and constants, with their comments.
	types string
	// apiTypes is true if a type, or the package, has a marker that describes a Kubernetes API.
	apiTypes bool
}

// factsOf returns the facts of a file. For a non-Go file, the first headerSize bytes of content are enough.
func factsOf(path string, content []byte) facts {
	if filepath.Ext(path) == ".go" {
		return goFacts(content)
	}
	return facts{generated: generatedHeader.Match(content[:min(len(content), headerSize)])}
}

func goFacts(src []byte) facts {
	positions := token.NewFileSet()
	head, err := parser.ParseFile(positions, "", src, parser.ImportsOnly|parser.ParseComments|parser.SkipObjectResolution)
	f := facts{generated: ast.IsGenerated(head)}
	for _, spec := range head.Imports {
		path, _ := strconv.Unquote(spec.Path.Value)
		f.imports = append(f.imports, path)
	}
	// Hash all the text above the package clause, so as not to guess which comments are directives. Hash whether
	// the imports parse too, because the go command ignores the imports of a file in which they do not.
	above := src[:positions.PositionFor(head.Package, false).Offset]
	f.shape = hashOf(slices.Concat([]string{string(above), head.Name.Name, strconv.FormatBool(err == nil)}, f.imports, embedLines(src)))
	if f.generated && !bytes.Contains(src, []byte(`json:"`)) {
		return f
	}

	var markers, types []string
	for _, d := range declarations(src) {
		markers = append(markers, d.marked()...)
		if d.keyword == token.TYPE || d.keyword == token.CONST {
			types = append(append(types, d.words...), d.comments...)
		}
		if !f.generated && (d.keyword == token.TYPE || d.keyword == token.PACKAGE) {
			f.apiTypes = f.apiTypes || slices.ContainsFunc(d.markers, describesAPI)
		}
	}
	if len(markers) > 0 && !f.generated {
		f.markers = hashOf(markers)
	}
	if len(types) > 0 {
		f.types = hashOf(types)
	}
	return f
}

func describesAPI(marker string) bool {
	return !controllerMarker.MatchString(marker) && !strings.HasPrefix(marker, "+build ")
}

// embedLines returns the go:embed comments.
func embedLines(src []byte) []string {
	const directive = "//go:embed"
	if !bytes.Contains(src, []byte(directive)) {
		return nil
	}
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(src)), src, nil, scanner.ScanComments)
	var lines []string
	for {
		switch _, tok, text := s.Scan(); {
		case tok == token.EOF:
			return lines
		case tok == token.COMMENT && strings.HasPrefix(text, directive):
			lines = append(lines, text)
		}
	}
}

// A declaration is a top-level declaration with the markers above and in it.
type declaration struct {
	keyword token.Token
	// hasDocMarker is true if the comment directly above the keyword has a marker.
	hasDocMarker bool
	markers      []string
	words        []string // the tokens and markers, in order
	comments     []string // the other comments directly above and in it, which become descriptions
}

// marked returns the declaration's markers, with the tokens that a generator reads because of them.
func (d *declaration) marked() []string {
	switch {
	case len(d.markers) == 0:
		return nil
	case d.keyword == token.TYPE:
		return d.words
	case !d.hasDocMarker || d.keyword == token.IMPORT:
		return d.markers // These markers apply to the package, not to the declaration.
	}
	// The name is the first word after the keyword and a method's receiver.
	words := d.words[slices.Index(d.words, d.keyword.String()):]
	end := 2
	if d.keyword == token.FUNC && len(words) > 1 && words[1] == "(" {
		end = slices.Index(words, ")") + 2
	}
	return slices.Concat(d.markers, words[:min(end, len(words))])
}

// declarations splits src by tokens and does not use go/parser. The parser drops the declarations after a
// half-written function, and rejects syntax that is newer than devloop, so it would miss or invent edits of
// markers.
func declarations(src []byte) []*declaration {
	source := token.NewFileSet().AddFile("", -1, len(src))
	var s scanner.Scanner
	s.Init(source, src, nil, scanner.ScanComments)

	current := &declaration{}
	all := []*declaration{current}
	var (
		pending    []string // markers since the last token
		comments   []string // the other comments of the latest group
		inGroup    bool     // whether the latest group of comments has a marker
		commentEnd int      // the line on which that group ends
		depth      int
		previous   = token.SEMICOLON
	)
	for {
		pos, tok, text := s.Scan()
		at := source.PositionFor(pos, false)
		if tok == token.COMMENT {
			if at.Line > commentEnd+1 {
				inGroup, comments = false, nil
			}
			commentEnd = at.Line + strings.Count(text, "\n")
			if loc := markerComment.FindStringIndex(text); loc != nil && loc[0] == 0 {
				pending, inGroup = append(pending, strings.TrimSpace(text[2:])), true
			} else {
				comments = append(comments, text)
			}
			continue
		}
		if slices.Contains(declarationKeywords, tok) && (at.Column == 1 || depth == 0 && previous == token.SEMICOLON) {
			current = &declaration{keyword: tok, hasDocMarker: inGroup && at.Line == commentEnd+1}
			all, depth = append(all, current), 0
		} else if tok == token.EOF {
			return append(all, &declaration{markers: pending})
		}
		current.markers = append(current.markers, pending...)
		current.words = append(current.words, pending...)
		current.comments = append(current.comments, comments...)
		pending, comments, inGroup, previous = nil, nil, false, tok
		switch tok {
		case token.SEMICOLON:
			continue
		case token.LPAREN, token.LBRACE:
			depth++
		case token.RPAREN, token.RBRACE:
			depth--
		}
		current.words = append(current.words, cmp.Or(text, tok.String()))
	}
}

var declarationKeywords = []token.Token{token.PACKAGE, token.IMPORT, token.CONST, token.VAR, token.TYPE, token.FUNC}
