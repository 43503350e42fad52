package ui

import "github.com/devloop-k8s/devloop/internal/scenario"

// Seconds is a duration as every view writes it.
func Seconds(s float64) string { return seconds(s) }

// Tally is the last line of a run: its verdict, its counts and its time.
func Tally(r scenario.Report) string { return tally(r) }

// ScenarioResult describes a result and its subtests. The text may hold control characters.
func ScenarioResult(r scenario.Result) string { return describeResult(r, "", true) }
