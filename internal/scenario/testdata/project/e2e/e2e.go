// Package e2e has the import path of the library, which is all that finding looks at.
package e2e

// New stands for the function that begins a scenario.
func New() {}
