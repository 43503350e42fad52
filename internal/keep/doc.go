// Package keep is the loop's side of a scenario. It gives each a namespace, keeps those of failures
// together with their evidence, and removes the rest. The cluster's labels are the truth about what
// is kept.
//
// Tests and `devloop test` reach a Server through the protocol in protocol*.go, which the e2e module
// mirrors. Faults are armed here too, because they must outlast the test's process: faults*.go
// crashes the operator, and trial.go, endstate.go and baseline.go compare how scenarios end.
package keep
