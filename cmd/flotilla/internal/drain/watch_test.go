package drain

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestADrainWaitsForAHubThatIsAway(t *testing.T) {
	const departed = "shop/deployment/web: removed; it is in no other member"
	hub, oslo := memory.NewCluster(t), memory.NewCluster(t)
	hub.Create(memory.Member("oslo"), webIn("", "oslo"))
	watcher, err := Watch(t.Context(), hub.Client, oslo.Client, "oslo")
	require.NoError(t, err)
	memory.Delete[corev1alpha1.FederatedObject](hub, "web-deployments.apps")
	look := func(answer error) (Report, error) {
		hub.Intercept(func(memory.Request) error { return answer })
		return watcher.Look(t.Context())
	}
	_, err = look(nil)
	require.NoError(t, err)

	for cause, answer := range map[string]error{
		"connection refused":      errors.New("connection refused"),
		"read the hub: it closes": apierrors.NewServiceUnavailable("it closes"),
	} {
		report, err := look(answer)
		require.NoError(t, err)
		assert.True(t, report.Moving())
		assert.Equal(t, []string{departed, "hub: waiting for it to answer: " + cause}, report.Lines())
	}

	_, err = look(apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no")))
	assert.True(t, apierrors.IsForbidden(err), "waiting would not end a refusal: %v", err)

	report, err := look(nil)
	require.NoError(t, err)
	assert.False(t, report.Moving())
	assert.Equal(t, []string{departed}, report.Lines())
}

func TestADrainWaitsForTheCopyOfADeletedObject(t *testing.T) {
	hub, oslo := memory.NewCluster(t), memory.NewCluster(t)
	hub.Create(memory.Member("oslo"), webIn("", "oslo"))
	watcher, err := Watch(t.Context(), hub.Client, oslo.Client, "oslo")
	require.NoError(t, err)
	hub.Create(`{apiVersion: fleet.flotilla.sh/v1alpha1, kind: Removal, metadata: {name: web}, spec: {object: {group: apps, kind: Deployment, namespace: shop, name: web},
		members: [{cluster: oslo, uid: "` + string(memory.Get[corev1alpha1.FederatedCluster](hub, "oslo").UID) + `"}]}, status: {members: [{cluster: oslo, message: It waits.}]}}`)
	memory.Delete[corev1alpha1.FederatedObject](hub, "web-deployments.apps")
	report, err := watcher.Look(t.Context())
	require.NoError(t, err)
	assert.True(t, report.Moving())
	assert.Equal(t, []string{"shop/deployment/web: being removed: It waits."}, report.Lines())

	memory.Delete[fleetv1alpha1.Removal](hub, "web")
	report, err = watcher.Look(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"shop/deployment/web: removed; it is in no other member"}, report.Lines())
}
