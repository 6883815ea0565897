package decide

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

const (
	failurePrefix = "Scheduling failed, so copies stay as they are while it is retried: "
	// Each new message is a write, and each write brings another attempt.
	failureRefresh = 30 * time.Second
	// A policy written for a fleet to come must not swell every object.
	mostUnknownListed = 10
)

// schedulingFailed lets the last message stand for a while, since a webhook may word each failure differently.
func (f *federation) schedulingFailed(err error) {
	message := fmt.Sprintf("%s%v.", failurePrefix, err)
	if i := slices.IndexFunc(f.previous.Problems, func(p corev1alpha1.Problem) bool { return strings.HasPrefix(p.Message, failurePrefix) }); i >= 0 {
		last := f.previous.Problems[i].Message
		if !slices.ContainsFunc(f.stored.GetStatus().Conditions, func(c corev1alpha1.GenericFederatedObjectCondition) bool {
			return strings.Contains(c.Message, last) && f.settings.Now.Sub(c.LastUpdateTime.Time).Abs() > failureRefresh
		}) {
			message = last
		}
	}
	f.problem(ReasonSchedulingFailed, "%s", message)
}

// misnamed reports an edit that puts an unknown name in the place of a member that runs the object.
func (f *federation) misnamed(policy corev1alpha1.PolicyReference, outcome schedule.Outcome) bool {
	listed := outcome.Unknown[:min(len(outcome.Unknown), mostUnknownListed)]
	i := slices.IndexFunc(listed, func(name string) bool {
		return !slices.ContainsFunc(f.previous.Problems, func(p corev1alpha1.Problem) bool { return p.Reason == ReasonUnknownMember && p.Cluster == name })
	})
	if i < 0 {
		return false
	}
	running := chosen(f.previous.Decision)
	for _, entry := range orZero(outcome.Decision).Members {
		if _, runs := running[entry.Cluster]; runs && entry.Reason == schedule.ReasonNotInPlacement {
			f.problem(ReasonMisnamedMember, "%s now names %q, which is not a member, and not %s. Copies stay as they are until you correct it or it joins.%s",
				policyName(policy), listed[i], entry.Cluster, f.memberHint(listed[i]))
			return true
		}
	}
	return false
}

func (f *federation) reportUnknown(policy corev1alpha1.PolicyReference, names []string) {
	for _, name := range names[:min(len(names), mostUnknownListed)] {
		f.spec.Problems = append(f.spec.Problems, corev1alpha1.Problem{
			Reason: ReasonUnknownMember, Cluster: name, Message: fmt.Sprintf("%s names %q, which is not a member.%s", policyName(policy), name, f.memberHint(name)),
		})
	}
}

func (f *federation) memberHint(name string) string {
	var names []string
	for _, member := range f.world.Members() {
		names = append(names, member.Name)
	}
	return message.Hint(name, names)
}

// checkRoom reports a pod that no member has room for. It is raised only by an edit, and only
// while no pod runs: otherwise a workload's own pods would count against it.
func (f *federation) checkRoom() {
	stands := slices.ContainsFunc(f.previous.Problems, func(p corev1alpha1.Problem) bool { return p.Reason == ReasonPodTooLarge })
	if len(f.spec.Placements) == 0 || !stands && bytes.Equal(f.previous.Template.Raw, f.spec.Template.Raw) || f.idleOrRunning() {
		return
	}
	pod, err := podspec.Of(f.source)
	if pod == nil || err != nil {
		return
	}
	request, measured := schedule.PodRequest(pod), false
	for _, member := range f.world.Members() {
		resources := member.Status.Resources
		if len(resources.Allocatable) == 0 {
			continue
		}
		fits := true
		for name, wanted := range request {
			fits = fits && wanted.Cmp(resources.Available[name]) <= 0
		}
		if measured = true; fits {
			return
		}
	}
	if !measured {
		return
	}
	var amounts []string
	for _, name := range slices.Sorted(maps.Keys(request)) {
		amounts = append(amounts, fmt.Sprintf("%s %s", name, new(request[name]).String()))
	}
	f.problem(ReasonPodTooLarge, "One pod requests %s, which is more than any member has free, so it stays Pending. Lower the request, or make room.", strings.Join(amounts, ", "))
}

// idleOrRunning reports whether the source asks for no pod, or shows that one has run.
func (f *federation) idleOrRunning() bool {
	if path := f.config.Spec.PathDefinition.ReplicasSpec; path != "" && resource.CountAt(f.source, path) == 0 {
		return true
	}
	return hasRun(f.source)
}

func hasRun(source *unstructured.Unstructured) bool {
	counted := slices.ContainsFunc([]string{"readyReplicas", "numberReady", "ready", "succeeded"}, func(field string) bool { return resource.CountAt(source, "status."+field) > 0 })
	return counted || resource.Finished(source) || resource.StringAt(source.Object, "status", "phase") == "Running" || resource.StringAt(source.Object, "status", "lastSuccessfulTime") != ""
}
