package watch

import (
	"bytes"
	"cmp"
	"go/ast"
	"go/build/constraint"
	"go/parser"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// headerSize is how far into a file other than Go source its header may be.
const headerSize = 4096

var (
	// generatedHeader matches the header among the comments that open a file.
	generatedHeader = regexp.MustCompile(`\A(?:(?:(?://|#|---).*)?\r?\n)*(?://|#) Code generated .* DO NOT EDIT\.\r?(?:\n|\z)`)
	markerComment   = regexp.MustCompile(`//[ \t]*\+[A-Za-z]`)
)

// facts is what snapshots need to know of a file besides its hash.
type facts struct {
	generated bool
	shape     string // empty unless the file is Go source
	markers   string // empty unless it is hand-written and has markers
}

func goFacts(src []byte) facts {
	head, err := parser.ParseFile(token.NewFileSet(), "", src, parser.ImportsOnly|parser.ParseComments|parser.SkipObjectResolution)
	f := facts{generated: ast.IsGenerated(head)}

	shape := []string{head.Name.Name}
	if err != nil {
		// The go command drops the imports of such a file, so its repair must count.
		shape = append(shape, "broken")
	}
	for _, spec := range head.Imports {
		shape = append(shape, spec.Path.Value)
	}
	// Whether a directive counts depends on the block comments and raw strings around it.
	delimiters := 0
	for line := range bytes.Lines(src) {
		delimiters += bytes.Count(line, []byte("/*")) + bytes.Count(line, []byte("*/")) + bytes.Count(line, []byte("`"))
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("//")) {
			text := string(line)
			if strings.HasPrefix(text, "//go:embed") || strings.HasPrefix(text, "//go:debug") || constraint.IsGoBuild(text) || constraint.IsPlusBuild(text) {
				shape = append(shape, text, strconv.Itoa(delimiters))
			}
		}
	}
	f.shape = hashOf(shape)

	if !f.generated && markerComment.Match(src) {
		var parts []string
		for _, d := range declarations(src) {
			parts = append(parts, d.marked()...)
		}
		if len(parts) > 0 {
			f.markers = hashOf(parts)
		}
	}
	return f
}

// A declaration is a top-level declaration with the markers above and in it.
type declaration struct {
	keyword token.Token
	// documented says that a marker is in the comment directly above the keyword.
	documented bool
	markers    []string
	words      []string // the tokens and markers, in order
}

// marked returns what a generator can read from the declaration's markers.
func (d *declaration) marked() []string {
	switch {
	case len(d.markers) == 0:
		return nil
	case d.keyword == token.TYPE:
		return d.words
	case !d.documented || d.keyword == token.IMPORT:
		return d.markers // they belong to the package
	}
	// The name is the first word after the keyword and a method's receiver.
	words := d.words[slices.Index(d.words, d.keyword.String()):]
	end := 2
	if d.keyword == token.FUNC && len(words) > 1 && words[1] == "(" {
		end = slices.Index(words, ")") + 2
	}
	return slices.Concat(d.markers, words[:min(end, len(words))])
}

// declarations splits src by tokens rather than by parsing it. A half-written
// function makes the parser swallow the declarations after it, which would look
// like an edit of their markers.
func declarations(src []byte) []*declaration {
	source := token.NewFileSet().AddFile("", -1, len(src))
	var s scanner.Scanner
	s.Init(source, src, nil, scanner.ScanComments)

	current := &declaration{}
	all := []*declaration{current}
	var (
		pending    []string // markers since the last token
		inGroup    bool     // whether the latest group of comments has a marker
		commentEnd int      // the line on which that group ends
		depth      int
		previous   = token.SEMICOLON
	)
	for {
		pos, tok, text := s.Scan()
		at := source.PositionFor(pos, false)
		if tok == token.COMMENT {
			inGroup = inGroup && at.Line <= commentEnd+1
			commentEnd = at.Line + strings.Count(text, "\n")
			if loc := markerComment.FindStringIndex(text); loc != nil && loc[0] == 0 {
				pending, inGroup = append(pending, strings.TrimSpace(text[2:])), true
			}
			continue
		}
		if opensDeclaration(tok) && (at.Column == 1 || depth == 0 && previous == token.SEMICOLON) {
			current = &declaration{keyword: tok, documented: inGroup && at.Line == commentEnd+1}
			all, depth = append(all, current), 0
		} else if tok == token.EOF {
			return append(all, &declaration{markers: pending})
		}
		current.markers = append(current.markers, pending...)
		current.words = append(current.words, pending...)
		pending, inGroup, previous = nil, false, tok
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

func opensDeclaration(tok token.Token) bool {
	switch tok {
	case token.PACKAGE, token.IMPORT, token.CONST, token.VAR, token.TYPE, token.FUNC:
		return true
	default:
		return false
	}
}
