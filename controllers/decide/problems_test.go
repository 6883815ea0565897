package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAPodThatFitsNowhereIsAProblemUntilItDoes(t *testing.T) {
	h := newHub(t)
	free := func(cpu string) {
		for _, member := range h.Clusters {
			member.Status.Resources.Allocatable = corev1.ResourceList{corev1.ResourceCPU: apiresource.MustParse("8")}
			member.Status.Resources.Available = corev1.ResourceList{corev1.ResourceCPU: apiresource.MustParse(cpu)}
		}
	}
	free("4")
	h.policy("main", "Duplicate", "lima")
	web := h.add(deployment(bound, "initContainers: [{name: large, resources: {requests: {cpu: 5}}}]"))
	assert.Equal(t, []string{decide.ReasonPodTooLarge}, h.settle().problems(web))

	free("5")
	assert.Empty(t, h.settle().problems(web))
	free("0")
	assert.Empty(t, h.settle().problems(web), "its own pod has taken the room")

	h.set(web, int64(1), "status", "readyReplicas")
	h.set(web, int64(2), "spec", "replicas")
	assert.Empty(t, h.settle().problems(web))
}

func TestAThirdPartyStageSeesEveryNewCopy(t *testing.T) {
	h := newHub(t)
	h.mark("lima")
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	h.Types[settings.GroupKind].Spec.Controllers = [][]string{{"example.com/sealer"}}
	h.settle().Objects[settings].GetAnnotations()[corev1alpha1.PendingControllersAnnotation] = "[]"
	assert.Empty(t, resource.PendingStages(h.settle().Objects[settings]))

	h.mark("lima", "oslo")
	assert.Equal(t, [][]string{{"example.com/sealer"}}, resource.PendingStages(h.settle().Objects[settings]))
}

func TestAClusterWideOverrideRunsBeforeTheNamespaces(t *testing.T) {
	h := newHub(t)
	h.policy("main", "Duplicate", "lima")
	for _, name := range []string{"fleet", "shop"} {
		h.overrides(name, `{overrideRules: [{overriders: {jsonpatch: [{operator: add, path: /data/last, value: `+name+`}, {operator: add, path: /data/`+name+`, value: ran}]}}]}`)
	}
	h.OverridePolicies[types.NamespacedName{Name: "fleet"}] = h.OverridePolicy("shop", "fleet")
	settings := h.add(`{apiVersion: v1, kind: ConfigMap, data: {}, metadata: {name: settings,
		labels: {` + bound + `, kubeadmiral.io/cluster-override-policy-name: fleet, kubeadmiral.io/override-policy-name: shop}}}`)
	assert.Equal(t, map[string]any{"fleet": "ran", "shop": "ran", "last": "shop"}, h.settle().copyIn(settings, "lima", nil).Object["data"])
}
