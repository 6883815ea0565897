package schedule

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

const maxScore = 100

// A scorer rates every member from 0 to maxScore, in the order given.
type scorer func(*workload, fleet) []int64

func eachMember(score func(*workload, *member) int64) scorer {
	return func(w *workload, f fleet) []int64 {
		scores := make([]int64, len(f))
		for i, m := range f {
			scores[i] = score(w, m)
		}
		return scores
	}
}

// normalise scales the highest score to maxScore, if any is positive.
func normalise(scores []int64) []int64 {
	if highest := slices.Max(scores); highest > 0 {
		for i, score := range scores {
			scores[i] = percent(score, highest)
		}
	}
	return scores
}

// percent truncates. Only amounts too large to multiply are divided first.
func percent(part, whole int64) int64 {
	if part > math.MaxInt64/maxScore || part < math.MinInt64/maxScore {
		return part / max(1, whole/maxScore)
	}
	return maxScore * part / whole
}

func scoreTaints(w *workload, f fleet) []int64 {
	scores := normalise(eachMember(func(_ *workload, m *member) int64 { return m.taints.preferNoSchedule })(w, f))
	for i := range scores {
		scores[i] = maxScore - scores[i]
	}
	return scores
}

func scoreAffinity(w *workload, f fleet) []int64 {
	return normalise(eachMember(func(w *workload, m *member) (sum int64) {
		for _, term := range w.preferred {
			if match.Terms([]corev1alpha1.ClusterSelectorTerm{term.Preference}, m.FederatedCluster) == "" {
				sum += int64(term.Weight)
			}
		}
		return sum
	})(w, f))
}

type usage struct {
	used, capacity, weight int64
}

// usages counts only the pod's GPUs as incoming: KubeAdmiral scores without its
// CPU and memory, and counting them would choose other members.
func usages(w *workload, m *member) []usage {
	cpu, freeCPU := m.capacity(w, corev1.ResourceCPU)
	memory, freeMemory := m.capacity(w, corev1.ResourceMemory)
	all := []usage{
		{used: cpu.MilliValue() - freeCPU.MilliValue(), capacity: cpu.MilliValue(), weight: 1},
		{used: memory.Value() - freeMemory.Value(), capacity: memory.Value(), weight: 1},
	}
	if w.wantsGPU() {
		gpus, free := m.capacity(w, gpu)
		wanted := w.request[gpu]
		all = append(all, usage{used: gpus.Value() - free.Value() + wanted.Value(), capacity: gpus.Value(), weight: 4})
	}
	return all
}

func scoreBalanced(w *workload, m *member) int64 {
	all := usages(w, m)
	var fractions []float64
	var sum, squares float64
	for _, u := range all {
		if u.used >= u.capacity || u.capacity == 0 {
			return 0
		}
		fraction := float64(u.used) / float64(u.capacity)
		fractions = append(fractions, fraction)
		sum += fraction
	}
	n := float64(len(all))
	for _, fraction := range fractions {
		deviation := fraction - sum/n
		squares += deviation * deviation
	}
	return int64(maxScore * (1 - math.Sqrt(squares/n)))
}

func scoreLeastAllocated(w *workload, m *member) int64 {
	return weightedMean(usages(w, m), func(u usage) int64 { return u.capacity - u.used })
}

func scoreMostAllocated(w *workload, m *member) int64 {
	return weightedMean(usages(w, m), func(u usage) int64 { return u.used })
}

func weightedMean(all []usage, part func(usage) int64) int64 {
	var sum, weights int64
	for _, u := range all {
		weights += u.weight
		if u.capacity > 0 && u.used <= u.capacity {
			sum += u.weight * percent(part(u), u.capacity)
		}
	}
	return sum / weights
}
