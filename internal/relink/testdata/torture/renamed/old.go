//go:build !edited

// The name of this package changes, and with it the place of its types in the list that reflect searches.
package aaa

type T struct{ N int }
