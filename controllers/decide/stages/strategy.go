package stages

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/match"
)

// DefaultDeadline is how long a member has to complete a revision, unless the strategy says.
const DefaultDeadline = 10 * time.Minute

// Stage is one stage with its members, and with its defaults filled in.
type Stage struct {
	Name string
	// Members are sorted by name.
	Members []string
	// MaxConcurrent is at least 1.
	MaxConcurrent int
	Soak          time.Duration
	Approval      bool
	// Implicit marks the last stage, of the members that match none of the strategy's.
	Implicit bool
}

// Assign puts each member in the first stage that matches it. It returns all the
// strategy's stages, empty ones too, and one more if any member is in none of them.
func Assign(strategy *corev1alpha1.RolloutStrategy, members []*corev1alpha1.FederatedCluster) []Stage {
	declared := append(slices.Clone(strategy.Stages), corev1alpha1.RolloutStage{Name: implicitName(strategy)})
	stages := make([]Stage, len(declared))
	for _, member := range members {
		at := slices.IndexFunc(declared, func(stage corev1alpha1.RolloutStage) bool { return match.Selector(stage.ClusterSelector, member) == "" })
		stages[at].Members = append(stages[at].Members, member.Name)
	}
	for i, from := range declared {
		stage := &stages[i]
		slices.Sort(stage.Members)
		stage.Name, stage.Approval, stage.Implicit = from.Name, from.Approval, i == len(strategy.Stages)
		stage.MaxConcurrent = max(1, share(from.MaxConcurrent, len(stage.Members)))
		if from.Soak != nil {
			stage.Soak = from.Soak.Duration
		}
	}
	if last := len(stages) - 1; len(stages[last].Members) == 0 {
		return stages[:last]
	}
	return stages
}

func implicitName(strategy *corev1alpha1.RolloutStrategy) string {
	if len(strategy.Stages) == 0 {
		return "all"
	}
	name := "rest"
	for n := 2; slices.ContainsFunc(strategy.Stages, func(stage corev1alpha1.RolloutStage) bool { return stage.Name == name }); n++ {
		name = fmt.Sprintf("rest-%d", n)
	}
	return name
}

// Deadline is how long each member has to complete a revision. The strategy may be nil.
func Deadline(strategy *corev1alpha1.RolloutStrategy) time.Duration {
	if strategy == nil || strategy.Deadline == nil {
		return DefaultDeadline
	}
	return strategy.Deadline.Duration
}

// MaxFailures is how many of a rollout's members may fail. The strategy may be nil.
func MaxFailures(strategy *corev1alpha1.RolloutStrategy, members int) int {
	if strategy == nil {
		return 0
	}
	return share(strategy.MaxFailures, members)
}

// share rounds a percentage down. A value that admission would refuse counts as 0, which is the careful reading.
func share(value *intstr.IntOrString, of int) int {
	n, err := intstr.GetScaledValueFromIntOrPercent(value, of, false)
	if err != nil {
		return 0
	}
	return max(0, n)
}
