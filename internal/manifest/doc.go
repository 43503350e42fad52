// Package manifest renders a project's manifests and patches them, all in memory. It never
// writes the user's files.
package manifest
