package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/seed"
)

var modelSteps = flag.Int("model-steps", 80, "how many random steps the model test takes")

// model is what a user has asked for, and knows nothing of how the hub gets there.
type model struct {
	// policy is the members that policy "main" names; site is the one that the Placement selects, or 0.
	policy []int
	site   int
	// values are the ConfigMaps' contents, and labelled those bound to the policy.
	values   map[string]string
	labelled map[string]bool
	replicas int
}

func (m *model) want(member int) map[string]string {
	want := map[string]string{}
	for name, value := range m.values {
		if m.labelled[name] && slices.Contains(m.policy, member) || !m.labelled[name] && m.site == member {
			want[name] = value
		}
	}
	return want
}

func TestMembersEndUpAsAskedWhateverHappensOnTheWay(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(seed.For(t), 0))
	f := fleet.Start(t, embed.Options{UnreadyAfter: 2 * time.Second, FailoverAfter: time.Hour, HandoverTimeout: -1})
	a := newApp(t, f)
	gates := map[int]*gate{}
	for n := 1; n <= 3; n++ {
		gates[n] = joinGated(t, f, fmt.Sprint("member-", n))
		editObject(a.clusterWide(), fmt.Sprint("member-", n), func(m *corev1alpha1.FederatedCluster) { m.Labels = map[string]string{"n": fmt.Sprint(n)} })
		a.apply(fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Location, metadata: {name: site-%d, labels: {site: "%[1]d"}}, spec: {instanceSelector: {matchLabels: {"n": "%[1]d"}}}}`, n))
	}
	m := &model{policy: []int{1}, values: map[string]string{}, labelled: map[string]bool{}, replicas: 1}
	divided := strings.Replace(appPolicy("Divide", 1, 1, 1), "name: main", "name: thirds", 1)
	web := func() string {
		return strings.Replace(appDeployment("web", m.replicas, ""), "BOUND", corev1alpha1.PropagationPolicyNameLabel+": thirds", 1)
	}
	a.apply(appPolicy("Duplicate", 1), divided, web())

	someName := func() string { return fmt.Sprint("name-", random.IntN(8)) }
	outages, restarts := 0, 0
	for step := range *modelSteps {
		switch roll := random.IntN(100); {
		case roll < 40:
			name := someName()
			m.values[name], m.labelled[name] = fmt.Sprint(step), random.IntN(2) == 0
			manifest := appConfigMap(name, m.values[name])
			if !m.labelled[name] {
				manifest = strings.Replace(manifest, "BOUND", "", 1)
			}
			a.apply(manifest)
		case roll < 48:
			name := someName()
			delete(m.values, name)
			require.NoError(t, client.IgnoreNotFound(a.client.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: name}})))
		case roll < 60:
			chosen, weights := 1+random.IntN(7), make([]int, 3)
			m.policy = nil
			for i := range weights {
				if weights[i] = chosen >> i & 1; weights[i] > 0 {
					m.policy = append(m.policy, i+1)
				}
			}
			a.apply(appPolicy("Duplicate", weights...))
		case roll < 70:
			if m.site = random.IntN(4); m.site == 0 {
				require.NoError(t, client.IgnoreNotFound(a.client.Delete(t.Context(), &schedulingv1alpha1.Placement{ObjectMeta: metav1.ObjectMeta{Name: "here"}})))
				break
			}
			a.apply(fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: here},
				spec: {locationSelectors: [{matchLabels: {site: "%d"}}], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}}}`, m.site))
		case roll < 78:
			m.replicas = random.IntN(10)
			a.apply(web())
		case roll < 86:
			gates[1+random.IntN(3)].fail(func(*http.Request) bool { return true })
			outages++
		case roll < 96:
			gates[1+random.IntN(3)].fail(nil)
		default:
			f.Restart(t)
			restarts++
		}
	}
	require.Positive(t, min(outages, restarts), "these steps leave out outages or restarts: take more")

	for _, g := range gates {
		g.fail(nil)
	}
	if m.site == 0 {
		editObject(a.clusterWide(), a.namespace, func(n *corev1.Namespace) {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, corev1alpha1.WithdrawAnnotation, "true")
		})
	}
	fleet.Eventually(t, func(c *assert.CollectT) {
		total := 0
		for n, g := range gates {
			var copies corev1.ConfigMapList
			var deployments appsv1.DeploymentList
			require.NoError(c, g.client.List(t.Context(), &copies, client.InNamespace(a.namespace)))
			require.NoError(c, g.client.List(t.Context(), &deployments, client.InNamespace(a.namespace)))
			got := map[string]string{}
			for _, item := range copies.Items {
				got[item.Name] = item.Data["value"]
			}
			assert.Equal(c, m.want(n), got, "member-%d", n)
			for _, item := range deployments.Items {
				total += int(*item.Spec.Replicas)
				assert.InDelta(c, float64(m.replicas)/3, *item.Spec.Replicas, 1, "member-%d's third", n)
			}
		}
		assert.Equal(c, m.replicas, total)

		var sources corev1.ConfigMapList
		require.NoError(c, a.client.List(t.Context(), &sources, client.InNamespace(a.namespace)))
		assert.Len(c, sources.Items, len(m.values), "deleted sources have gone")
	})
}
