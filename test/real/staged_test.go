package real

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// Without stages, the members go one at a time by name, so "direct" is the canary.
const stagedPolicy = `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: staged},
  spec: {schedulingMode: Duplicate, rollout: {onFailure: Rollback}}}`

// crashingImage exits as soon as it is started.
const crashingImage = "stock.test/busybox:crashing"

// settings is what the pods of configuredWeb read as they start.
func settings(port string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {PORT: %q}}`, port)
}

// configuredWeb is web with its port in a ConfigMap. Its pods exit if httpd refuses the port.
func configuredWeb(name, image string) string {
	return strings.NewReplacer(
		"image: "+stock.BusyboxImage, "image: "+image+"\n          envFrom: [{configMapRef: {name: settings}}]",
		"httpd -f -p 8080 &", "httpd -f -p $PORT &",
		"  wait\n", "  wait $!\n",
	).Replace(web(name, "staged", 1))
}

// restarts returns how often the container of each pod in a member has restarted. Pods on their way out count too.
func (a *app) restarts(t require.TestingT, member *stock.Member) map[types.UID]int32 {
	pods, err := member.Kube.CoreV1().Pods(a.namespace).List(a.t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	counts := map[types.UID]int32{}
	for _, pod := range pods.Items {
		counts[pod.UID] = 0
		for _, status := range pod.Status.ContainerStatuses {
			counts[pod.UID] += status.RestartCount
		}
	}
	return counts
}

func (a *app) awaitPhase(revision int64, phase fleetv1alpha1.RolloutPhase) (rollout fleetv1alpha1.FleetRollout) {
	a.t.Helper()
	eventually(a.t, func(c *assert.CollectT) {
		body, err := fleet.Hub.Kube.Discovery().RESTClient().Get().
			AbsPath("/apis", fleetv1alpha1.SchemeGroupVersion.String(), "namespaces", a.namespace, "fleetrollouts/staged").DoRaw(a.t.Context())
		require.NoError(c, err)
		rollout = fleetv1alpha1.FleetRollout{}
		require.NoError(c, json.Unmarshal(body, &rollout))
		require.Equal(c, revision, rollout.Status.Revision, rollout.Status.Message)
		require.Equal(c, phase, rollout.Status.Phase, rollout.Status.Message)
	})
	return rollout
}

func TestABadChangeStopsAtTheCanaryAndIsRolledBack(t *testing.T) {
	t.Parallel()
	image, err := stock.Busybox(t.Context(), crashingImage)
	require.NoError(t, err)
	delete(image.Links, "/bin/sh")
	image.Files["/bin/sh"] = filepath.Join(t.TempDir(), "sh")
	require.NoError(t, os.WriteFile(image.Files["/bin/sh"], []byte("#!/bin/busybox sh\nexit 3\n"), 0o600))
	inEachMember(t, func(ctx context.Context, member *stock.Member) error { return member.Import(ctx, image) })

	for name, change := range map[string]string{
		"crashing": configuredWeb("crashing", crashingImage),
		"settings": settings("eighty"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newApp(t)
			a.apply(stagedPolicy, settings("8080"), configuredWeb(name, stock.BusyboxImage))
			a.awaitPhase(1, fleetv1alpha1.RolloutComplete)
			canary, other := a.restarts(t, fleet.Direct), a.restarts(t, fleet.Tunnelled)
			serving := a.allReadyPods(t, name)
			require.Len(t, serving, 2)
			requests := startTraffic(t, a.expose(name), post)
			requests.awaitAnswersFrom(t, serving)

			a.apply(change)
			a.awaitPhase(2, fleetv1alpha1.RolloutRolledBack)
			assert.Contains(t, a.kubectl("rollout", "status", "deployment/"+name).Fails(t), "exceeded its progress deadline")
			assert.Regexp(t, `direct.*Container web .*exit`, a.output(t, a.flotilla("rollout", "status", "deployment/"+name)))

			t.Log("The canary is left with its old pod, and the other member never had another.")
			eventually(t, func(c *assert.CollectT) { assert.Equal(c, canary, a.restarts(c, fleet.Direct)) })
			assert.Equal(t, other, a.restarts(t, fleet.Tunnelled))
			for member, tried := range map[*stock.Member]int{fleet.Direct: 2, fleet.Tunnelled: 1} {
				replicaSets, err := member.Kube.AppsV1().ReplicaSets(a.namespace).List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				assert.Len(t, replicaSets.Items, tried, member.Name)
				config, err := member.Kube.CoreV1().ConfigMaps(a.namespace).Get(t.Context(), "settings", metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, "8080", config.Data["PORT"], member.Name)
			}
			requests.awaitAnswersFrom(t, serving)
			assert.Empty(t, requests.failures())
		})
	}
}
