package federate

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestAnEditWaitsForTheRelabelThatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, memory.Member("oslo"), memory.Member("lima"), memory.Deployment("web"), `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`,
			memory.Policy("schedulingMode: Duplicate, clusterAffinity: [{matchExpressions: [{key: untrusted, operator: DoesNotExist}]}]"))
		settings := func() *corev1alpha1.GenericFederatedObjectSpec {
			return &memory.Get[corev1alpha1.FederatedObject](hub.Cluster, "settings-configmaps").Spec
		}
		old, caughtUp := settings().Template, make(chan struct{})
		hub.Intercept(func(r memory.Request) error {
			if r.Resource == "federatedclusters" && r.Verb == "watch" {
				<-caughtUp
			}
			return nil
		})
		memory.Pass(time.Second)

		memory.Edit(hub.Cluster, "lima", func(m *corev1alpha1.FederatedCluster) { m.Labels = map[string]string{"untrusted": ""} })
		memory.Edit(hub.Cluster, "settings", func(c *corev1.ConfigMap) { c.Data = map[string]string{"password": "new"} })
		memory.Pass(10 * time.Second)
		assert.Equal(t, old, settings().Template)

		close(caughtUp)
		memory.Pass(time.Second)
		assert.Contains(t, string(settings().Template.Raw), "password")
		assert.Equal(t, []corev1alpha1.FrozenCopies{{Clusters: []string{"lima"}, Template: &old}}, settings().Frozen)
		assert.Len(t, resource.Placed(settings()), 2)
	})
}
