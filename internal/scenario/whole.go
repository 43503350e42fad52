package scenario

import "slices"

// AsShard returns the report without the problems that only the whole suite can have. It is no
// fault of a shard that it was dealt only scenarios that skip, or none with a matrix.
func (r Report) AsShard(axes []string) Report {
	excused := append(unmatchedAxes(axes, r.Results), allSkipped)
	r.Problems = slices.DeleteFunc(slices.Clone(r.Problems), func(problem string) bool { return slices.Contains(excused, problem) })
	r.OK = r.Failed+r.NotRun+len(r.Problems) == 0
	return r
}

// unbegun returns results for the iterations after the last that has any, so that the totals of a
// run that was cut short add up to what was asked for.
func unbegun(o Options, results []Result, reason string) (rest []Result) {
	last := 0
	for _, r := range results {
		last = max(last, r.Iteration)
	}
	for iteration := last + 1; iteration <= o.Count; iteration++ {
		for _, s := range o.Scenarios {
			rest = append(rest, resultOf(s, iteration, NotRun, reason))
		}
	}
	return rest
}
