package admission

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const handWrittenEndpoints = `{apiVersion: v1, kind: Endpoints, metadata: {name: vault, namespace: shop}}`

func TestWhatStaysBehindInAPlacedNamespaceGetsAWarning(t *testing.T) {
	placed := func(h *testHub) {
		for _, name := range []string{"shop", "default", "kube-system"} {
			h.Namespaces[name] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "main"}}}
			h.PropagationPolicies[types.NamespacedName{Namespace: name, Name: "main"}] = h.PropagationPolicies[mainPolicy]
		}
		h.store(t, `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly, namespace: shop}}`)
	}
	secret := func(metadata, secretType string) string {
		return `{apiVersion: v1, kind: Secret, type: ` + secretType + `, metadata: {name: a, ` + metadata + `}}`
	}
	const lease = `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a, namespace: shop}}`
	const token, ofCronJob = "kubernetes.io/service-account-token", "ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: uid, controller: true}]"

	for name, tt := range map[string]validation{
		"Endpoints":                    {object: handWrittenEndpoints, warning: "Write the addresses as an EndpointSlice"},
		"a Lease":                      {object: lease, warning: "Lease a stays on the hub although namespace shop is bound"},
		"not its renewal":              {object: lease, old: lease},
		"a token":                      {object: secret("namespace: shop", token), warning: "give it label"},
		"not one with a label":         {object: secret("namespace: shop, labels: {BOUND}", token)},
		"not one that opts out":        {object: secret(`namespace: shop, annotations: {kubeadmiral.io/no-federated-resource: "true"}`, token)},
		"not Helm's record":            {object: secret("namespace: shop", "helm.sh/release.v1")},
		"the root certificate":         {object: `{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt, namespace: shop}}`, warning: "every cluster has its own"},
		"what has a controller":        {object: secret("namespace: shop, "+ofCronJob, "Opaque"), warning: "its controller, CronJob nightly,"},
		"not a Job that follows it":    {object: `{apiVersion: batch/v1, kind: Job, metadata: {name: now, namespace: shop, ` + ofCronJob + `}}`},
		"a Cluster API object":         {object: `{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {name: a, namespace: shop}}`, warning: "acted on in the hub"},
		"an exported slice":            {object: `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a, namespace: shop, labels: {endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}}}`, warning: "managed-by"},
		"a kind that is not enabled":   {object: `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: shop}}`, warning: "flotilla enable"},
		"not the hub's own Service":    {object: `{apiVersion: v1, kind: Service, metadata: {name: kubernetes, namespace: default}}`},
		"not an event":                 {object: `{apiVersion: v1, kind: Event, metadata: {name: a, namespace: shop}}`},
		"not what goes along":          {object: configMap("", "")},
		"nothing in another namespace": {object: secret("namespace: lab", token)},
		"plain YAML in kube-system":    {object: secret("namespace: kube-system", "Opaque"), warning: "only the objects of Helm releases"},
		"not a join token there":       {object: secret("namespace: kube-system", "bootstrap.kubernetes.io/token")},
	} {
		tt.given = placed
		t.Run(name, tt.run)
	}
}

func TestBindingANamespaceNamesWhatItLeavesBehind(t *testing.T) {
	namespace := func(labels string) string {
		return `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {` + labels + `}}}`
	}
	holding := func(manifests ...string) func(*testHub) {
		return func(h *testHub) {
			h.placements = []*schedulingv1alpha1.Placement{{Spec: schedulingv1alpha1.PlacementSpec{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"site": "one"}}}}}
			for _, manifest := range append(manifests, configMap("", "")) {
				source := parse(t, manifest)
				h.Sources[resource.RefOf(source)] = source
			}
		}
	}
	bare, bound := namespace(""), namespace(corev1alpha1.DefaultPropagationPolicyLabel+": main")
	for name, tt := range map[string]validation{
		"by a policy":                {given: holding(handWrittenEndpoints), old: bare, object: bound, warning: "Endpoints vault stays on the hub"},
		"by a Placement":             {given: holding(handWrittenEndpoints), old: bare, object: namespace("site: one"), warning: "Endpoints vault stays on the hub"},
		"a kind that is not enabled": {given: holding(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: shop}}`), old: bare, object: bound, warning: "flotilla enable widget.example.com"},
		"an enabled kind":            {given: holding(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: a, namespace: shop}}`), old: bare, object: bound, warning: "Secret a stays on the hub"},
		"nothing":                    {given: holding(), old: bare, object: bound},
		"only once":                  {given: holding(handWrittenEndpoints), old: bound, object: bound},
		"a list that fails":          {given: func(h *testHub) { h.listFailure = errors.New("list Widget: no answer") }, old: bare, object: bound, warning: "list Widget: no answer"},
	} {
		t.Run(name, tt.run)
	}

	for name, tt := range map[string]struct{ site, selects, warning string }{
		"by a new Placement":          {"two", "two", "Endpoints vault stays on the hub"},
		"not one that selects others": {"two", "three", ""},
		"not a second Placement":      {"one", "one", ""},
	} {
		t.Run(name, validation{
			given: func(h *testHub) {
				holding(handWrittenEndpoints)(h)
				h.Namespaces["shop"].Labels = map[string]string{"site": tt.site}
			},
			object:  `{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: new}, spec: {namespaceSelector: {matchLabels: {site: ` + tt.selects + `}}}}`,
			warning: tt.warning,
		}.run)
	}

	t.Run("many", func(t *testing.T) {
		h := newHub()
		for i := range mostWarningsOfAKind + 2 {
			holding(fmt.Sprintf(`{apiVersion: v1, kind: Endpoints, metadata: {name: e%d, namespace: shop}}`, i))(h)
		}
		_, said, err := h.write(t, bound, bare)
		require.NoError(t, err)
		require.Len(t, said, mostWarningsOfAKind+1)
		assert.Contains(t, said[mostWarningsOfAKind], "2 more objects")
	})
}
