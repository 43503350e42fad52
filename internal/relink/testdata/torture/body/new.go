//go:build edited

package body

const step, word = 2, "new"
