package federate

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestReplicasAreDividedAmongTheMembersAsTheyWereAtTheApply(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(*memory.Hub)
		want   []string
	}{
		"a member turns Ready": {func(hub *memory.Hub) { hub.SetReady("pune", corev1.ConditionTrue) }, []string{"lima", "oslo", "pune"}},
		"a member joins":       {func(hub *memory.Hub) { hub.Create(memory.Member("reno")) }, []string{"lima", "oslo", "reno"}},
		"a member is tainted": {func(hub *memory.Hub) {
			memory.Edit(hub.Cluster, "lima", func(m *corev1alpha1.FederatedCluster) {
				m.Spec.Taints = []corev1.Taint{{Key: "repairs", Effect: corev1.TaintEffectNoSchedule}}
			})
		}, []string{"oslo"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := start(t, memory.Member("oslo"), memory.Member("lima"), memory.Member("pune"), memory.Policy("schedulingMode: Divide"))
				hub.SetReady("pune", corev1.ConditionFalse)
				memory.Pass(time.Second)

				catchUp := hub.HoldBackMembers()
				tt.change(hub)
				hub.Create(strings.Replace(memory.Deployment("web"), "replicas: 2", "replicas: 6", 1))
				memory.Pass(10 * time.Second)
				catchUp()
				assert.Equal(t, tt.want, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated).Spec.Clusters())
			})
		})
	}
}

func TestAnObjectSaysThatItWaitsForTheMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Policy("schedulingMode: Divide"))
		catchUp := hub.HoldBackMembers()
		hub.Create(memory.Member("lima"), memory.Deployment("web"))
		memory.Pass(time.Minute)
		assert.Contains(t, hub.Problems.Get(webRef, Reporter).Message, "cannot read the latest state of its members")

		catchUp()
		assert.Empty(t, hub.Problems.Get(webRef, Reporter))
		assert.Equal(t, []string{"lima", "oslo"}, memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated).Spec.Clusters())
	})
}

func TestAnEditWaitsForTheRelabelThatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Member("lima"), memory.Deployment("web"), `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`,
			memory.Policy("schedulingMode: Duplicate, clusterAffinity: [{matchExpressions: [{key: untrusted, operator: DoesNotExist}]}]"))
		settings := func() *corev1alpha1.GenericFederatedObjectSpec {
			return &memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "settings-configmaps").Spec
		}
		old, catchUp := settings().Template, hub.HoldBackMembers()

		memory.Edit(hub.Cluster, "lima", func(m *corev1alpha1.FederatedCluster) { m.Labels = map[string]string{"untrusted": ""} })
		memory.Edit(hub.Cluster, "settings", func(c *corev1.ConfigMap) { c.Data = map[string]string{"password": "new"} })
		memory.Pass(10 * time.Second)
		assert.Equal(t, old, settings().Template)

		catchUp()
		assert.Contains(t, string(settings().Template.Raw), "password")
		assert.Equal(t, []corev1alpha1.FrozenCopies{{Clusters: []string{"lima"}, Template: &old}}, settings().Frozen)
		assert.Len(t, resource.Placed(settings()), 2)
	})
}
