package view

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestStatusText(t *testing.T) {
	now := time.Unix(1e9, 0)
	web := Ref{Kind: "Deployment", Namespace: "shop", Name: "web"}
	fleet := Fleet{
		Problems: []Problem{{Error, web, "oslo", "UpdateFailed", "two\nlines\x1b[2J\u202e"}},
		Members: []Member{
			{Name: "lima", Health: Failed, Connection: "Agent", Nodes: 1, MilliCPU: Capacity{4000, 1500}, MemoryBytes: Capacity{8 << 30, 2 << 30}, StaleSince: now.Add(-12 * time.Minute)},
			{Name: "oslo", Health: Healthy, Version: "v1\t2", Connection: "Direct", Drained: true},
		},
		Workloads: []Workload{{Ref: web, Health: Degraded, Replicas: &Replicas{1, 4}, Copies: []Copy{
			{Member: "lima", Replicas: &Replicas{2, 2}, Stale: true}, {Member: "oslo", Replicas: &Replicas{1, 2}},
		}}},
	}
	assert.Equal(t, strings.TrimPrefix(`
1 problem. 1 of 2 members ready, 0 of 1 workload healthy.

  error    deployment shop/web: oslo: two\nlines\x1b[2J\u202e

MEMBER   STATUS          VERSION   CONNECTION   NODES   FREE CPU   FREE MEMORY
lima     NotReady        -         Agent        1       1.5 of 4   2 of 8 GiB (stale for 12m)
oslo     Ready,Drained   v1\t2     Direct       0       -          -

NAMESPACE   WORKLOAD         HEALTH     READY   lima        oslo
shop        deployment/web   Degraded   1/4     2/2 stale   1/2

To look closer:
  flotilla explain deployment/web -n shop
`, "\n"), fleet.Text(now))

	fleet.Members = append(fleet.Members, make([]Member, mostColumns)...)
	assert.Contains(t, fleet.Text(now), "1/4     lima 2/2 stale, oslo 1/2\n")
}

func TestANameInACommandStaysOneWord(t *testing.T) {
	assert.Equal(t, `flotilla explain 'clusterrole/a'\''; $(b)'`, Ref{Kind: "ClusterRole", Name: "a'; $(b)"}.ExplainCommand())
}

func TestWhatAMemberReports(t *testing.T) {
	paths := corev1alpha1.PathDefinition{ReplicasSpec: "spec.replicas", ReadyReplicasStatus: "status.readyReplicas"}
	for name, tt := range map[string]struct {
		kind, fields string
		want         report
	}{
		"rolled out":        {"Deployment.apps", `{"spec": {"replicas": 2}, "status": {"readyReplicas": 2, "updatedReplicas": 2}}`, report{&Replicas{2, 2}, true, ""}},
		"only old pods":     {"Deployment.apps", `{"spec": {"replicas": 2}, "status": {"readyReplicas": 2}}`, report{&Replicas{2, 2}, false, ""}},
		"an old generation": {"StatefulSet.apps", `{"metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": {"observedGeneration": 1, "readyReplicas": 1}}`, report{&Replicas{1, 1}, false, ""}},
		"over quota": {
			"Deployment.apps", `{"spec": {"replicas": 1}, "status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "quota"}]}}`, report{&Replicas{0, 1}, false, "quota"},
		},
		"a DaemonSet":    {"DaemonSet.apps", `{"status": {"observedGeneration": 1, "numberReady": 3, "desiredNumberScheduled": 3}}`, report{&Replicas{3, 3}, true, ""}},
		"a running Job":  {"Job.batch", `{"status": {"active": 1}}`, report{}},
		"a failed Job":   {"Job.batch", `{"status": {"conditions": [{"type": "Failed", "status": "True"}]}}`, report{nil, false, "Failed is True."}},
		"a finished Pod": {"Pod", `{"status": {"phase": "Succeeded"}}`, report{nil, true, ""}},
		"a CronJob":      {"CronJob.batch", `{"status": {"conditions": 7}}`, report{nil, true, ""}},
	} {
		assert.Equal(t, tt.want, reportOf(schema.ParseGroupKind(tt.kind), paths, decode([]byte(tt.fields))), name)
	}
}

func TestPodsWithOneReasonMakeOneProblem(t *testing.T) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-1"}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
		{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: `no image "web:2"`}}},
	}}}
	assert.Equal(t, []Problem{{Warning, Ref{}, "oslo", "ImagePullBackOff", `Pod web-1: ImagePullBackOff: no image "web:2" (and 2 other pods)`}},
		troublesOf(Ref{}, "oslo", []corev1.Pod{{}, pod, pod, pod}))
}
