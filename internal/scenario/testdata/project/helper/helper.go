// Package helper wraps the library.
package helper

import _ "github.com/devloop-k8s/devloop/e2e"
