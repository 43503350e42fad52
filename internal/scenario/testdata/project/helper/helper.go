// Package helper wraps the library.
package helper

import "github.com/devloop-k8s/devloop/e2e"

// New begins a scenario.
var New = e2e.New
