package decide

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// The reasons of the problems that this package finds. Scheduling has more.
const (
	ReasonPolicyNotFound         = "PolicyNotFound"
	ReasonOverridePolicyNotFound = "OverridePolicyNotFound"
	ReasonProfileNotFound        = "ProfileNotFound"
	ReasonSchedulingFailed       = "SchedulingFailed"
	ReasonNoPlacementTarget      = "NoPlacementTarget"
	ReasonOverrideFailed         = "OverrideFailed"
	ReasonOverrideUnmatched      = "OverrideMatchedNothing"
	ReasonInvalidAnnotation      = "InvalidAnnotation"
	ReasonUnsupported            = "Unsupported"
	ReasonUnknownMember          = "UnknownMember"
	ReasonMisnamedMember         = "MisnamedMember"
	ReasonPodTooLarge            = "PodTooLarge"
	ReasonUnbound                = "Unbound"
	ReasonHandoverStalled        = "HandoverStalled"
	ReasonJobMemberLeft          = "JobMemberLeft"
	ReasonSecretNotAllowed       = "SecretNotAllowed"
	ReasonFollowerNotFound       = "FollowerNotFound"
	ReasonVersionNotStored       = "VersionNotStored"
)

// KeepsLastPlacement reports whether a problem means that the object does not run as its spec says.
func KeepsLastPlacement(problem corev1alpha1.Problem) bool {
	switch problem.Reason {
	case ReasonUnbound, ReasonNotConverted, ReasonInvalidAnnotation, ReasonPolicyNotFound, ReasonOverridePolicyNotFound, ReasonProfileNotFound, ReasonSchedulingFailed, ReasonMisnamedMember, schedule.ProblemNoMemberFits:
		return true
	}
	return false
}

// WaitsForRoom reports whether a change in the members' free capacity may end a problem.
func WaitsForRoom(problem corev1alpha1.Problem) bool {
	switch problem.Reason {
	case ReasonPodTooLarge, schedule.ProblemNoMemberFits, schedule.ProblemUnplacedReplicas, schedule.ProblemNowhereToFailOver:
		return true
	}
	return false
}

// failureRefresh is how long the message of a scheduling failure stays unchanged.
const failureRefresh = 30 * time.Second

// mostNamed keeps a message short however large the fleet is.
const mostNamed = 5

func memberNames(members sets.Set[string]) string {
	return message.List(sets.List(members), ", ", mostNamed)
}

func (f *federation) problem(reason, format string, args ...any) {
	f.problemIn("", reason, format, args...)
}

func (f *federation) problemIn(member, reason, format string, args ...any) {
	f.problems = append(f.problems, corev1alpha1.Problem{Reason: reason, Cluster: member, Message: fmt.Sprintf(format, args...)})
}

// previousProblem finds a stored problem. member is "" for one that is not about a member.
func (f *federation) previousProblem(reason, member string) (corev1alpha1.Problem, bool) {
	for _, problem := range f.previous.Problems {
		if problem.Reason == reason && problem.Cluster == member {
			return problem, true
		}
	}
	return corev1alpha1.Problem{}, false
}

// reportSchedulingFailure repeats the stored message until the status has shown it for a while. A webhook
// may word each failure differently, and each new message is a write that causes another attempt.
func (f *federation) reportSchedulingFailure(err error) {
	if last, found := f.previousProblem(ReasonSchedulingFailed, ""); found {
		status := f.stored.GetStatus()
		scheduled := status.Condition(corev1alpha1.ScheduledConditionType)
		// A dry run syncs no generation.
		shown := scheduled != nil && (status.SyncedGeneration == f.stored.GetGeneration() || resource.DryRun(f.stored))
		if !shown || f.settings.Now.Sub(scheduled.LastUpdateTime.Time).Abs() <= failureRefresh {
			f.problems = append(f.problems, last)
			return
		}
	}
	f.problem(ReasonSchedulingFailed, "Scheduling failed, so copies stay as they are while it is retried: %v.", err)
}

// checkPodFits reports a pod that no member has room for. Only an edit raises the problem, and
// only while no pod runs: otherwise a workload's own pods would count against it.
func (f *federation) checkPodFits(spec *corev1alpha1.GenericFederatedObjectSpec) {
	_, reported := f.previousProblem(ReasonPodTooLarge, "")
	edited := !bytes.Equal(f.previous.Template.Raw, spec.Template.Raw)
	if len(spec.Placements) == 0 || (!reported && !edited) || f.idleOrRunning() {
		return
	}
	pod, err := podspec.Of(f.source)
	if pod == nil || err != nil {
		return
	}
	request, anyMeasured := schedule.PodRequest(pod), false
	names := slices.Sorted(maps.Keys(request))
	for _, member := range f.world.Members() {
		resources := member.Status.Resources
		measured := len(resources.Allocatable) > 0
		lacks := func(name corev1.ResourceName) bool { return new(request[name]).Cmp(resources.Available[name]) > 0 }
		if measured && !slices.ContainsFunc(names, lacks) {
			return
		}
		anyMeasured = anyMeasured || measured
	}
	if !anyMeasured {
		return
	}
	var amounts []string
	for _, name := range names {
		amounts = append(amounts, fmt.Sprintf("%s %s", name, new(request[name]).String()))
	}
	f.problem(ReasonPodTooLarge, "One pod requests %s, which is more than any member has free, so it stays Pending. Lower the request, or make room.", strings.Join(amounts, ", "))
}

// idleOrRunning reports whether the source asks for no pod, or its status shows that one has run.
func (f *federation) idleOrRunning() bool {
	path, status := f.config.Spec.PathDefinition.ReplicasSpec, resource.ObjectAt(f.source.Object, "status")
	idle := path != "" && resource.CountAt(f.source, path) == 0
	counted := slices.ContainsFunc([]string{"readyReplicas", "numberReady", "ready", "succeeded"}, func(field string) bool { return resource.CountAt(f.source, "status."+field) > 0 })
	return idle || counted || resource.Finished(f.source) || status["phase"] == "Running" || status["lastSuccessfulTime"] != nil
}
