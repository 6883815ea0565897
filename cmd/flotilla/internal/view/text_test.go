package view

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/pods"
)

func TestOneMistakeInManyObjectsTakesOneLine(t *testing.T) {
	var fleet Fleet
	for i := range 30 {
		object := web
		object.Name += strings.Repeat("x", i)
		fleet.Problems = append(fleet.Problems, Problem{Error, object, "", "Unbound", "It has lost its binding."})
	}
	fleet.Problems = append(fleet.Problems, Problem{Error, web, "oslo", "UpdateFailed", "refused"})
	assert.Contains(t, fleet.Text(time.Time{}), `31 problems. 0 of 0 members ready, 0 of 0 workloads healthy.

  error    deployment shop/web and 29 more: It has lost its binding.
  error    deployment shop/web: oslo: refused

`)
}

func TestStatusText(t *testing.T) {
	now := time.Unix(1e9, 0)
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

	fleet.Members = append(fleet.Members, make([]Member, maxColumns)...)
	assert.Contains(t, fleet.Text(now), "1/4     lima 2/2 stale, oslo 1/2\n")
}

func TestANameInACommandStaysOneWord(t *testing.T) {
	assert.Equal(t, `flotilla explain 'clusterrole/a'\''; $(b)'`, Ref{Kind: "ClusterRole", Name: "a'; $(b)"}.ExplainCommand())
}

func TestPodsWithOneReasonMakeOneProblem(t *testing.T) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-1"}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
		{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: `no image "web:2"`}}},
	}}}
	here := pods.Pod{Member: "oslo", Name: pod.Name, Object: &pod}
	assert.Equal(t, []Problem{{Warning, Ref{}, "oslo", "ImagePullBackOff", `Pod web-1: ImagePullBackOff: no image "web:2" (and 2 other pods)`}},
		problemsByReason(Ref{}, "oslo", []pods.Pod{{Member: "oslo", Object: &corev1.Pod{}}, here, here, here, {Member: "lima", Object: &pod}}))
}
