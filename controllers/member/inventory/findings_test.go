package inventory

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// ownedMeta is that of an object that was made some seconds before noon. Its owner, if it has one, is named after its kind.
func ownedMeta(name string, age time.Duration, ownerKind string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(noon.Add(-age * time.Second))}
	if ownerKind != "" {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: ownerKind, Name: ownerKind, UID: types.UID(ownerKind)}}
	}
	return meta
}

func suspect(name string, age time.Duration, ownerKind string, f health.Fault) *judgedPod {
	f.Reason, f.Pod = "Broken", name
	return &judgedPod{&corev1.Pod{ObjectMeta: ownedMeta(name, age, ownerKind)}, []health.Fault{f}}
}

func TestFindings(t *testing.T) {
	broken := func(pod string) corev1alpha1.CopyProblem { return corev1alpha1.CopyProblem{Reason: "Broken", Pod: pod} }
	faults := func(pod string) health.Findings {
		return health.Findings{Faults: []corev1alpha1.CopyProblem{broken(pod)}}
	}
	justEnded, endedLongAgo := health.Fault{Final: true, Until: noon.Add(-5 * time.Second)}, health.Fault{Final: true, Until: noon.Add(-time.Hour)}
	run := ownedMeta("Job", 100, "CronJob")
	for name, tt := range map[string]struct {
		pods []*judgedPod
		job  *jobOutcome
		// want has the findings of each owner, and of a pod that has ended.
		want map[string]health.Findings
		next time.Duration
	}{
		"the newest of the pods with one reason stands for all": {
			pods: []*judgedPod{suspect("old", 9, "Set", health.Fault{}), suspect("new", 1, "Set", health.Fault{})},
			want: map[string]health.Findings{"Set": faults("new"), "Fleetwide": faults("shop/new")}, next: ownerLifetime,
		},
		"a fault that is not due is looked at again": {pods: []*judgedPod{suspect("p", 1, "Set", health.Fault{From: noon.Add(7 * time.Second)})}, next: 7 * time.Second},
		"so is a pod that is pulling its image":      {pods: []*judgedPod{suspect("p", 1, "Set", health.Fault{Unexplained: true})}, next: eventsLifetime},
		"a failed pod counts until its Job has tried again": {
			pods: []*judgedPod{suspect("p", 1, "Job", justEnded)}, job: &jobOutcome{ObjectMeta: run, failedPods: 2},
			want: map[string]health.Findings{"Job": faults("p"), "Fleetwide": faults("shop/p")}, next: 15 * time.Second,
		},
		"but not once that try has lasted": {pods: []*judgedPod{suspect("p", 1, "Job", endedLongAgo)}, job: &jobOutcome{ObjectMeta: run, failedPods: 2}},
		"nor in a Job that is complete":    {pods: []*judgedPod{suspect("p", 1, "Job", justEnded)}, job: &jobOutcome{ObjectMeta: run, complete: true}},
		"it explains a failed run for good": {
			pods: []*judgedPod{suspect("p", 1, "Job", endedLongAgo)}, job: &jobOutcome{ObjectMeta: run, failed: true, message: "why"},
			want: map[string]health.Findings{
				"Job":     {Cause: broken("p")},
				"CronJob": {FailedRun: health.FailedRun{Job: "Job", Created: run.CreationTimestamp.Time, Message: "why", Cause: broken("p")}},
			},
		},
		"and a pod that nothing replaces": {pods: []*judgedPod{suspect("p", 1, "", endedLongAgo)}, want: map[string]health.Findings{"p": {Cause: broken("p")}}},
	} {
		t.Run(name, func(t *testing.T) {
			e := evidence{
				suspects: tt.pods,
				job:      func(string) *jobOutcome { return tt.job },
				version:  func(metav1.Object) string { return "" },
				events:   func(types.UID) []corev1.Event { return []corev1.Event{{Reason: "Pulling"}} },
				owners: func(pod metav1.Object) []identity {
					return []identity{{ref: resource.Ref{Namespace: "shop", Name: ownerOf(pod).Name}}, {ref: resource.Ref{GroupKind: schema.GroupKind{Kind: "Wide"}, Name: "Fleetwide"}}}
				},
			}
			if tt.job.failedRun() {
				e.failedRuns = []*jobOutcome{tt.job}
			}
			found, next := e.findings(noon)

			got := map[string]health.Findings{}
			for id, findings := range found {
				if id.ref.GroupKind != resource.PodKind || len(findings.Faults) == 0 {
					assert.Len(t, findings.Pods, len(findings.Faults), "the pods are of one version")
					findings.Pods = nil
					got[id.ref.Name] = findings
				}
			}
			assert.Len(t, got, len(tt.want))
			for name, want := range tt.want {
				assert.Equal(t, want, got[name], name)
			}
			assert.Equal(t, tt.next, max(next.Sub(noon), 0))
		})
	}
}

func TestAFailedPodTakesNoRoom(t *testing.T) {
	failed := judgePod(&corev1.Pod{ObjectMeta: ownedMeta("p", 1, "Job"), Status: corev1.PodStatus{Phase: corev1.PodFailed}})
	assert.Equal(t, []string{suspectsIn + "shop"}, indexPod(failed))
	assert.Empty(t, unfinished([]*judgedPod{failed}))
}
