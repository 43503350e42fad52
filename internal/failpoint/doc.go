// Package failpoint compiles `// gofail:` markers into an operator through a build overlay, and
// evaluates the terms with which scenarios arm them. It is the only package that imports gofail.
package failpoint
