// Package body changes, but its export data does not. So the archive of its importer stays the same.
package body

type Counter struct{ N int }

//go:noinline
func (c *Counter) Used() int { return c.N + step }

type Label struct{ Text string }

//go:noinline
func (l Label) String() string { return l.Text + word }

var Total = step

//go:noinline
func Next() int { Total += step; return Total }
