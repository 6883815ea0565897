package interop

import (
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

// stagedRelease is a release of the migrating chart in three stages: member-1, then member-2 and member-3, then member-4.
type stagedRelease struct {
	release
	members []kubernetes.Interface
}

func (r stagedRelease) in(t *testing.T) stagedRelease {
	r.t = t
	return r
}

// setPolicy takes more of the last stage.
func (r stagedRelease) setPolicy(last string) {
	r.hub.Kubectl("apply", "-f", "-").Input(helmPolicy(r.namespace, fmt.Sprintf(`schedulingMode: Duplicate, rollout: {stages: [
  {name: canary, clusterSelector: {ring: canary}}, {name: early, clusterSelector: {ring: early}}, {name: rest, %s}]}`, last))).Must(r.t)
}

func (r stagedRelease) deploy(values string, flags ...string) stock.Command {
	return r.hub.Helm("upgrade", "--install", "shop", migratingChart, "--namespace", r.namespace, "--timeout", (2 * fleet.Patience).String(), "--set", values).With(flags...)
}

// awaitRollout waits for the rollout's revision and phase, as "2 Complete".
func (r stagedRelease) awaitRollout(want string) {
	r.t.Helper()
	fleet.Eventually(r.t, func(c *assert.CollectT) {
		result, _ := r.hub.Kubectl("get", "fleetrollout/all", "--namespace", r.namespace, "-o", "jsonpath={.status.revision} {.status.phase}: {.status}").Run(r.t.Context())
		assert.Regexp(c, "^"+want+": ", result.Stdout)
	})
}

// awaitMember waits until member-n runs a version, and has completed just these Jobs, in this order.
func (r stagedRelease) awaitMember(n int, runs string, jobs ...string) {
	r.t.Helper()
	fleet.Eventually(r.t, func(c *assert.CollectT) {
		assert.Equal(c, []string{runs}, r.running(r.members[n-1:n]), "member-%d", n)
		assert.Equal(c, jobs, completedJobs(r.t.Context(), c, r.members[n-1], r.namespace), "member-%d", n)
	})
}

func (r stagedRelease) awaitNone(kinds string) {
	r.t.Helper()
	fleet.Eventually(r.t, func(c *assert.CollectT) {
		assert.Empty(c, r.hub.Kubectl("get", kinds, "--namespace", r.namespace, "-o", "name").Must(r.t))
	})
}

// assertHooksCameFirst checks that a member's newest pod of the shop was made after the last pre- hook had ended there.
func (r stagedRelease) assertHooksCameFirst(n int) {
	r.t.Helper()
	check, err := r.members[n-1].BatchV1().Jobs(r.namespace).Get(r.t.Context(), "check", metav1.GetOptions{})
	require.NoError(r.t, err)
	pods, err := r.members[n-1].CoreV1().Pods(r.namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: "app=shop"})
	require.NoError(r.t, err)
	newest := slices.MaxFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	assert.False(r.t, newest.CreationTimestamp.Before(check.Status.CompletionTime), "%s started in member-%d before the hooks had ended", newest.Name, n)
}

func TestHelmUpgradesThroughThreeStagesWithOneMemberOff(t *testing.T) {
	t.Parallel()
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t), Args: []string{"--sandbox", "4", "--unready-after", "5s"}})
	hub.Kubectl("label", "federatedcluster/member-1", "ring=canary").Must(t)
	hub.Kubectl("label", "federatedcluster/member-2", "federatedcluster/member-3", "ring=early").Must(t)
	var members []kubernetes.Interface
	for n := 1; n <= 4; n++ {
		members = append(members, release{t: t, hub: hub}.member(n))
	}
	named := func(namespace string) stagedRelease {
		r := stagedRelease{release{t, hub, namespace}, members}
		r.setPolicy("")
		return r
	}
	switchOff := func(off bool, ready string) {
		hub.Kubectl("patch", "kinkcluster/member-3", "--namespace", "default", "--type", "merge", "--patch", fmt.Sprintf(`{"spec": {"stopped": %t}}`, off)).Must(t)
		hub.Kubectl("wait", "federatedcluster/member-3", "--for", "condition=Ready="+ready, "--timeout", fleet.Patience.String()).Must(t)
	}
	upgraded, fresh, abandoned := named("upgraded"), named("fresh"), named("abandoned")
	var installs errgroup.Group
	for _, r := range []stagedRelease{upgraded, abandoned} {
		installs.Go(func() error {
			_, err := r.deploy("tag=v1", "--wait").Run(t.Context())
			return err
		})
	}
	require.NoError(t, installs.Wait())
	upgraded.awaitRollout("1 Complete")
	abandoned.awaitRollout("1 Complete")
	switchOff(true, "Unknown")

	// The subtests need no slots of their own, so they do not call t.Parallel.
	var stories errgroup.Group
	for name, story := range map[string]func(*testing.T){
		"an upgrade waits for the last stage":   func(t *testing.T) { upgradeThroughStages(upgraded.in(t)) },
		"hooks without a revision of their own": func(t *testing.T) { installWithHooks(fresh.in(t)) },
		"releases that are given up":            func(t *testing.T) { abandonReleases(abandoned.in(t)) },
	} {
		stories.Go(func() error {
			t.Run(name, story)
			return nil
		})
	}
	require.NoError(t, stories.Wait())
	require.False(t, t.Failed())

	// The member that was off runs the latest Job of each name, once.
	switchOff(false, "True")
	upgraded.awaitMember(3, "1×v2", "migrate", "check")
	upgraded.assertHooksCameFirst(3)
	fresh.awaitMember(3, "1×v1", "migrate", "check", "announce")
	abandoned.awaitMember(3, "-")
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, hub.Kubectl("get", "removals,owedjobs", "--all-namespaces", "-o", "name").Must(t))
		for _, r := range []stagedRelease{upgraded, fresh, abandoned} {
			for n := 2; n <= 4; n++ {
				assert.Equal(c, r.contents(1), r.contents(n), "%s in member-%d", r.namespace, n)
			}
		}
	})
}

func upgradeThroughStages(r stagedRelease) {
	r.setPolicy("approval: true")
	helm := make(chan error, 1)
	go func() {
		_, err := r.deploy("tag=v2", "--wait").Run(r.t.Context())
		helm <- err
	}()
	r.awaitRollout("2 WaitingForApproval")
	r.awaitMember(4, "1×v1")
	assert.NotContains(r.t, r.contents(4), "v2")
	assert.NotContains(r.t, r.contents(4), "Secret/migrate")
	if len(helm) > 0 {
		require.FailNow(r.t, "Helm has not waited for the last stage", "%v", <-helm)
	}

	r.hub.Flotilla("rollout", "approve", "deployment/shop", "--namespace", r.namespace).Must(r.t)
	require.NoError(r.t, <-helm)
	for _, n := range []int{1, 2, 4} {
		r.awaitMember(n, "1×v2", "migrate", "check")
		r.assertHooksCameFirst(n)
	}
	r.awaitRollout("2 Complete")
}

func installWithHooks(r stagedRelease) {
	const values = `tag=v1,before=pre-install\,pre-upgrade,after=post-install\,post-upgrade`
	hooks := []string{"migrate", "check", "announce"}

	// The first hooks come before there is any revision. Without --wait, the last comes while that is being collected.
	r.deploy(values).Must(r.t)
	for _, n := range []int{1, 2, 4} {
		r.awaitMember(n, "1×v1", hooks...)
		r.assertHooksCameFirst(n)
	}
	r.awaitRollout("1 Complete")

	// An upgrade that changes nothing still runs its hooks in every member.
	r.deploy(values, "--wait").Must(r.t)
	for _, n := range []int{1, 2, 4} {
		r.awaitMember(n, "1×v1", slices.Repeat(hooks, 2)...)
	}
	r.awaitRollout("1 Complete")
}

func abandonReleases(r stagedRelease) {
	// A hook that fails in the canary stops the release, and the migration before it goes no further.
	assert.Contains(r.t, r.deploy("tag=v2,checkExitCode=1", "--rollback-on-failure").Fails(r.t), "rolled back")
	r.awaitNone("owedjobs")
	r.awaitMember(1, "1×v1", "migrate")
	r.awaitMember(2, "1×v1")

	// Neither a rollback nor an uninstall in mid-rollout runs the hooks in the last stage.
	r.setPolicy("approval: true")
	r.deploy("tag=v3").Must(r.t)
	r.awaitRollout("2 WaitingForApproval")
	r.helm("rollback", "shop", "--wait", "--timeout", fleet.Patience.String())
	r.awaitRollout("3 Complete")
	r.awaitMember(2, "1×v1", "migrate", "check")
	r.awaitMember(4, "1×v1")

	r.deploy("tag=v4").Must(r.t)
	r.helm("uninstall", "shop", "--wait", "--timeout", fleet.Patience.String())
	r.awaitNone("owedjobs")
	r.awaitMember(4, "-", "farewell")
}
