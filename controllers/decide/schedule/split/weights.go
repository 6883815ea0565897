package split

import "math"

// Capacity is a member's amount of one resource, in whole units.
type Capacity struct {
	Allocatable, Available int64
}

const (
	weightSum = 1000
	// An idle member gets at most 1.4 times the share that its size suggests.
	ceilingSum = 1400
)

// Weights derives weights from free capacity, for policies that give none.
func Weights(members []Capacity) []int64 {
	var allocatable, available float64
	for _, m := range members {
		allocatable += float64(m.Allocatable)
		available += float64(max(0, m.Available))
	}
	raw, rawSum := make([]float64, len(members)), 0.0
	even := math.Round(weightSum / float64(len(members)))
	for i, m := range members {
		if available == 0 {
			break
		}
		ceiling := even
		if allocatable > 0 {
			ceiling = math.Round(ceilingSum * float64(m.Allocatable) / allocatable)
		}
		raw[i] = min(math.Round(weightSum*float64(max(0, m.Available))/available), ceiling)
		rawSum += raw[i]
	}

	weights := make([]int64, len(members))
	if rawSum == 0 {
		for i := range weights {
			weights[i] = max(1, int64(even))
		}
		return weights
	}
	largest, missing := 0, int64(weightSum)
	for i := range weights {
		weights[i] = int64(math.Round(weightSum * raw[i] / rawSum))
		missing -= weights[i]
		if weights[i] > weights[largest] {
			largest = i
		}
	}
	weights[largest] = max(1, weights[largest]+missing)
	return weights
}
