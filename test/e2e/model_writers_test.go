package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/seed"
	"github.com/flotilla-sh/flotilla/test/writers"
)

func TestThreeWritersEndWithTheHubsFieldsAndTheControllersAdditions(t *testing.T) {
	t.Parallel()
	// More reverts of one copy would be a fight, which the hub slows.
	const runs, steps, mostReverts = 3, 20, 3
	for name, kind := range writers.Kinds {
		t.Run(name, func(t *testing.T) {
			a, first := sharedApp(t), seed.For(t)
			a.apply(appPolicy("Duplicate", 1))
			for run := range uint64(runs) {
				source := &unstructured.Unstructured{}
				require.NoError(t, source.UnmarshalJSON([]byte(kind.Manifest)))
				source.SetName(fmt.Sprint("run", run))
				source.SetNamespace(a.namespace)
				source.SetLabels(map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main"})
				require.NoError(t, a.client.Create(t.Context(), source))

				model := writers.New(kind, rand.New(rand.NewPCG(first, run)))
				var history []string
				awaitSeen := func(want []string) {
					fleet.Eventually(t, func(c *assert.CollectT) {
						live := source.DeepCopy()
						require.NoError(c, a.in(1).client.Get(t.Context(), client.ObjectKeyFromObject(live), live))
						require.Equal(c, want, model.Entries(live), strings.Join(history, "\n"))
						hasSeen(c, a, live)
					})
					history = append(history, "the hub has caught up")
				}
				awaitSeen(nil)
				for reverts := 0; len(history) < steps && reverts < mostReverts; {
					before, step := model.Want(), model.Next()
					if step.SeenBefore {
						awaitSeen(before)
					}
					history = append(history, step.String())
					cluster := a.client
					if step.Manager != "" {
						cluster = client.WithFieldOwner(a.in(1).client, step.Manager)
					}
					require.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
						object := source.DeepCopy()
						require.NoError(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(object), object))
						step.Apply(object)
						return cluster.Update(t.Context(), object)
					}))
					if step.Undone {
						reverts++
					}
					if step.SeenAfter {
						awaitSeen(model.Want())
					}
				}
				awaitSeen(model.Want())
			}
		})
	}
}

// hasSeen checks that the hub has found this version of a copy in order.
func hasSeen(c *assert.CollectT, a app, live *unstructured.Unstructured) {
	var records corev1alpha1.PropagatedVersionList
	require.NoError(c, a.client.List(a.t.Context(), &records, client.InNamespace(a.namespace)))
	var seen []string
	for _, record := range records.Items {
		for _, v := range record.Status.ClusterVersions {
			if strings.HasPrefix(record.Name, live.GetName()+"-") {
				seen = append(seen, v.Version)
			}
		}
	}
	want := "rv:" + live.GetResourceVersion()
	if live.GetGeneration() > 0 {
		want = fmt.Sprint("gen:", live.GetGeneration())
	}
	assert.Equal(c, []string{want}, seen)
}

func TestAFieldThatAControllerSwapsForItsRivalIsPutBack(t *testing.T) {
	a := sharedApp(t)
	a.apply(appPolicy("Duplicate", 1), strings.Replace(appDeployment("web", 0, "volumes: [{name: data, emptyDir: {}}]"), "replicas: 0", "replicas: 0, strategy: {type: Recreate}", 1))
	site := a.in(1)
	site.client = client.WithFieldOwner(site.client, writers.Controller)
	editObject(site, "web", func(d *appsv1.Deployment) {
		d.Spec.Strategy.Type = appsv1.RollingUpdateDeploymentStrategyType
		d.Spec.Template.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "other"}}
		d.Spec.Template.Spec.Hostname = "site"
	})
	awaitObject(site, "web", func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Equal(c, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}, d.Spec.Strategy)
		assert.Equal(c, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, d.Spec.Template.Spec.Volumes[0].VolumeSource)
		assert.Equal(c, "site", d.Spec.Template.Spec.Hostname)
	})
}
