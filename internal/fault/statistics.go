package fault

import (
	"math"
	"slices"
	"time"
)

// Confidence is that of UpperBound.
const Confidence = 0.95

// UpperBound is the highest failure rate at which so many passes in a row still have a chance of
// 1 - Confidence. It is exact, whether the runs were ended by their count or by the first failure.
func UpperBound(passes int) float64 {
	if passes == 0 {
		return 1
	}
	return -math.Expm1(math.Log(1-Confidence) / float64(passes))
}

// estimate goes by the median, since a run that was stuck says little about the others.
func estimate(times []time.Duration, runs int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)-1)/2] * time.Duration(runs)
}
