package federate

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const (
	settingsSource = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`
	imageOverride  = `{kind: OverridePolicy, metadata: {name: site}, spec: {overrideRules: [{overriders: {jsonpatch: [{path: /spec/template/spec/containers/0/image, value: good}]}}]}}`
)

func storedSpec(hub *memory.Hub, name string) *corev1alpha1.GenericFederatedObjectSpec {
	if federated := memory.Get[corev1alpha1.FederatedObject](hub.Cluster, name); federated != nil {
		return &federated.Spec
	}
	return nil
}

func switchOn(hub *memory.Hub) {
	memory.Edit(hub.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) { p.Spec.Rollout = &corev1alpha1.RolloutStrategy{} })
}

func TestAnEditWaitsForTheRolloutThatWasSwitchedOnBeforeIt(t *testing.T) {
	for name, tt := range map[string]struct {
		federated string
		edit      func(*memory.Hub)
	}{
		"a workload": {webFederated, func(hub *memory.Hub) {
			memory.Edit(hub.Cluster, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Args = []string{"bad"} })
		}},
		"a follower": {"settings-configmaps", func(hub *memory.Hub) {
			memory.Edit(hub.Cluster, "settings", func(c *corev1.ConfigMap) { c.Data = map[string]string{"mode": "bad"} })
		}},
		"an override policy": {webFederated, func(hub *memory.Hub) {
			memory.Edit(hub.Cluster, "site", func(p *corev1alpha1.OverridePolicy) {
				p.Spec.OverrideRules[0].Overriders.JsonPatch[0].Value.Raw = []byte(`"bad"`)
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				web := strings.Replace(memory.Deployment("web"), "labels: {", "labels: {"+corev1alpha1.OverridePolicyNameLabel+": site, ", 1)
				hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), imageOverride, web, settingsSource)
				before, catchUp := storedSpec(hub, tt.federated), hub.HoldBack("propagationpolicies")

				switchOn(hub)
				tt.edit(hub)
				memory.Pass(10 * time.Second)
				assert.Equal(t, before, storedSpec(hub, tt.federated))

				catchUp()
				after := storedSpec(hub, tt.federated)
				require.NotNil(t, after.Rollout)
				assert.True(t, after.Rollout.Joining)
				after.Rollout = nil
				assert.Equal(t, before, after, "no revision has stored the version from before")
			})
		})
	}
}

func TestANewObjectWaitsForTheLabelThatGaveItsNamespaceARollout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), `{kind: PropagationPolicy, metadata: {name: staged}, spec: {schedulingMode: Duplicate, rollout: {}}}`)
		bind := func(policy string) {
			memory.Edit(hub.Cluster, memory.Namespace, func(n *corev1.Namespace) {
				n.Labels = map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: policy}
			})
		}
		bind("main")
		catchUp := hub.HoldBack("namespaces")
		bind("staged")
		hub.Create(settingsSource)
		memory.Pass(10 * time.Second)
		assert.Nil(t, storedSpec(hub, "settings-configmaps"))

		catchUp()
		assert.Equal(t, &corev1alpha1.RolloutMembership{
			Namespace: memory.Namespace, Policy: corev1alpha1.PolicyReference{Kind: "PropagationPolicy", Namespace: memory.Namespace, Name: "staged"},
		}, storedSpec(hub, "settings-configmaps").Rollout)
	})
}

func TestANewObjectWaitsForTheEditOfItsPolicyThatCameFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Member("lima"), memory.Policy("schedulingMode: Duplicate"))
		catchUp := hub.HoldBack("propagationpolicies")
		memory.Edit(hub.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) {
			p.Spec.Placements = []corev1alpha1.DesiredPlacement{{Cluster: "oslo"}}
		})
		hub.Create(memory.Deployment("web"))
		memory.Pass(10 * time.Second)
		assert.Nil(t, storedSpec(hub, webFederated))

		catchUp()
		assert.Equal(t, []string{"oslo"}, storedSpec(hub, webFederated).Clusters())
	})
}

func TestOnlyAnUnstagedEditAsksForItsPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"), memory.Deployment("web"), settingsSource)
		var asked atomic.Int64
		hub.Intercept(func(r memory.Request) error {
			if r.Verb == "get" && r.Resource == "propagationpolicies" {
				asked.Add(1)
			}
			return nil
		})
		hub.Create(memory.Member("lima"))
		memory.Pass(time.Minute)
		assert.Zero(t, asked.Load(), "a new member changes no content")

		memory.Edit(hub.Cluster, "settings", func(c *corev1.ConfigMap) { c.Data = map[string]string{"mode": "new"} })
		memory.Pass(time.Minute)
		assert.EqualValues(t, 1, asked.Load())
		assert.Contains(t, string(storedSpec(hub, "settings-configmaps").Template.Raw), "new")
	})
}
