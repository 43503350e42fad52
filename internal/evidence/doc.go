// Package evidence saves, redacts, compares and shows the state of a test's namespaces.
//
// A Reader takes a Snapshot of a Scope. Save writes that to .devloop/evidence with the logs of a
// failed test, and List and Sections read it back. A sweep uses EndState and Compare to check that
// a test ends the same way with and without a crash. Everything passes through a Redactor first,
// so that no Secret's value is saved or shown.
package evidence
