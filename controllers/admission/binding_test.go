package admission

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
)

func TestANamespaceThatLosesItsPlacement(t *testing.T) {
	placement := func(name, app string) string {
		return fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: %s}, spec: {namespaceSelector: {matchLabels: {app: %s}}}}`, name, app)
	}
	hubWith := func(placements ...string) *testHub {
		h := newHub()
		h.Namespaces["shop"].Labels = map[string]string{"app": "shop", schedulingv1alpha1.StateLabelPrefix + schedulingv1alpha1.ClusterKey("oslo"): schedulingv1alpha1.StateSync}
		h.Namespaces["blog"] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blog", Labels: map[string]string{"app": "blog"}}}
		for _, name := range placements {
			decoded, err := typed.Decode[schedulingv1alpha1.Placement](parse(t, placement(name, "shop")))
			require.NoError(t, err)
			h.placements = append(h.placements, decoded)
		}
		h.store(t, annotatedSecret("", ""))
		return h
	}
	write := func(h *testHub, object, old string) warnings {
		_, said, err := h.write(t, object, old)
		require.NoError(t, err)
		return said
	}
	lost := warnings{`Namespace shop is no longer bound, so the copies of 1 of its objects stay and get no edits. Bind it again, or remove them with "flotilla withdraw namespace/shop".`}

	assert.Equal(t, lost, write(hubWith("a"), annotatedShop("", ""), annotatedShop("app: shop", "")), "it loses the selected label")
	assert.Equal(t, lost, hubWith("a").delete(t, placement("a", "shop")), "the Placement is deleted")
	assert.Equal(t, lost, write(hubWith("a"), placement("a", "blog"), placement("a", "shop")), "the Placement selects another")
	assert.Empty(t, write(hubWith("a"), placement("a", "shpo"), placement("a", "shop")), "the earlier selector stays in force")
	assert.Empty(t, hubWith("a", "b").delete(t, placement("a", "shop")), "another Placement selects it")
}

func TestChangingWhichPolicyBinds(t *testing.T) {
	const policy = `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: main, namespace: shop}}`
	h := newHub()
	h.Namespaces["shop"].Labels = map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "main"}
	h.store(t, mounting("web", ""))
	assert.Equal(t, warnings{`Without PropagationPolicy main, the copies of 1 object stay and get no edits. Create it again, or remove them with "flotilla withdraw".`}, h.delete(t, policy))

	h.setPolicy(t, types.NamespacedName{Name: "main"}, onlyLima)
	assert.Equal(t, warnings{`ClusterPropagationPolicy main takes over only the objects that lose nothing by it. The others stay and get no edits until you run "flotilla withdraw namespace/shop".`}, h.delete(t, policy))

	h.setPolicy(t, types.NamespacedName{Namespace: "shop", Name: "small"}, onlyLima)
	_, said, err := h.write(t, annotatedShop("flotilla.sh/propagation-policy: small", ""), annotatedShop(shopDefault, ""))
	require.NoError(t, err)
	assert.Equal(t, warnings{"This change to namespace shop removes 1 copy from oslo."}, said)
}
