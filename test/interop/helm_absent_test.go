package interop

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

const migratingChart = "testdata/migrating"

// helmSteps are a release's life, each with the version that it leaves running.
var helmSteps = []struct {
	args []string
	runs string
}{
	{[]string{"install", "shop", migratingChart, "--set", "tag=v1"}, "1×v1"},
	{[]string{"upgrade", "shop", migratingChart, "--set", "tag=v2", "--rollback-on-failure"}, "1×v2"},
	{[]string{"rollback", "shop"}, "1×v1"},
	{[]string{"uninstall", "shop"}, "-"},
	{[]string{"install", "shop", migratingChart, "--set", "tag=v3"}, "1×v3"},
}

// absence is a release for which a member is off from step first to step last.
type absence struct {
	release
	first, last int
}

func TestHelmGoesOnWithoutAMemberWhichThenCatchesUp(t *testing.T) {
	t.Parallel()
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--sandbox", "3", "--unready-after", "5s"}})
	// Each release stops at another step, so one return shows them all.
	var absences []absence
	for _, span := range [][2]int{{0, 0}, {0, 1}, {0, 2}, {0, 3}, {0, 4}, {1, 1}, {1, 3}, {1, 4}} {
		a := absence{release{t, hub, fmt.Sprintf("off-%d-to-%d", span[0], span[1])}, span[0], span[1]}
		hub.Kubectl("apply", "-f", "-").Input(helmPolicy(a.namespace, "schedulingMode: Duplicate")).Must(t)
		absences = append(absences, a)
	}
	run := func(step int, takesPart func(absence) bool) {
		var all errgroup.Group
		for _, a := range absences {
			if takesPart(a) {
				all.Go(func() error {
					_, err := hub.Helm(helmSteps[step].args...).With("--wait", "--timeout", fleet.Patience.String(), "--namespace", a.namespace).Run(t.Context())
					return err
				})
			}
		}
		require.NoError(t, all.Wait())
	}
	switchOff := func(off bool, ready string) {
		hub.Kubectl("patch", "kinkcluster/member-1", "--namespace", "default", "--type", "merge", "--patch", fmt.Sprintf(`{"spec": {"stopped": %t}}`, off)).Must(t)
		hub.Kubectl("wait", "federatedcluster/member-1", "--for", "condition=Ready="+ready, "--timeout", fleet.Patience.String()).Must(t)
	}

	run(0, func(a absence) bool { return a.first > 0 })
	switchOff(true, "Unknown")
	for step := range helmSteps {
		run(step, func(a absence) bool { return a.first <= step && step <= a.last })
		// A kill gives the hub no time to finish what Helm has only just asked for.
		hub.Kill()
		require.NoError(t, hub.Start(t.Context()))
	}
	fleet.Eventually(t, func(c *assert.CollectT) {
		status := hub.Flotilla("status").With("--namespace", "off-1-to-1")
		result, _ := status.Run(t.Context()) // It fails while the member is a problem.
		assert.Regexp(c, `job/migrate +member-1 +\w+ +Waiting`, result.Stdout)
		assert.Regexp(c, `secret/migrate +member-1 +It waits for the member to return`, result.Stdout)
	})

	switchOff(false, "True")
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, hub.Kubectl("get", "removals,owedjobs", "--all-namespaces", "-o", "name").Must(t))
	})
	members := []kubernetes.Interface{absences[0].member(1), absences[0].member(2), absences[0].member(3)}
	for _, a := range absences {
		t.Log(a.namespace)
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.Equal(c, slices.Repeat([]string{helmSteps[a.last].runs}, 3), a.running(members))
			assert.Equal(c, a.contents(2), a.contents(1))
		})
		if migrated := a.last == 1 || a.last == 2; !migrated {
			assert.Empty(t, completedJobs(t.Context(), t, members[0], a.namespace), "an uninstalled release owes nothing")
			continue
		}
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.Equal(c, []string{"migrate", "check"}, completedJobs(t.Context(), c, members[0], a.namespace))
		})
		check, err := members[0].BatchV1().Jobs(a.namespace).Get(t.Context(), "check", metav1.GetOptions{})
		require.NoError(t, err)
		pods, err := members[0].CoreV1().Pods(a.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=shop"})
		require.NoError(t, err)
		newest := slices.MaxFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		assert.False(t, newest.CreationTimestamp.Before(check.Status.CompletionTime), "%s started before the hooks had ended", newest.Name)
	}
	hub.Kubectl("wait", "federatedcluster/member-1", "--for", "condition=OwedJobs=False", "--for", "condition=PendingRemovals=False", "--timeout", fleet.Patience.String()).Must(t)
}

// contents is what a member holds of a release, Jobs aside.
func (r release) contents(member int) string {
	return r.kubectl(member, "get", "deployments,services,configmaps,secrets", "--selector", "kubeadmiral.io/managed=true",
		"-o", `jsonpath={range .items[*]}{.kind}/{.metadata.name} {.data} {.spec.template.spec.containers[*].image}{"\n"}{end}`).Must(r.t)
}

// completedJobs names the Jobs that a member has run to their end, in that order. Its events outlive a Job that was deleted.
func completedJobs(ctx context.Context, t require.TestingT, member kubernetes.Interface, namespace string) (names []string) {
	events, err := member.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Job,reason=Completed"})
	require.NoError(t, err)
	slices.SortFunc(events.Items, func(a, b corev1.Event) int { return a.FirstTimestamp.Compare(b.FirstTimestamp.Time) })
	for _, event := range events.Items {
		names = append(names, event.InvolvedObject.Name)
	}
	return names
}
