//go:build !edited

package body

const step, word = 1, "old"
