//go:build edited

package zzz

type T struct{ N int }
