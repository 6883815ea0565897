package admission

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func annotatedSecret(labels, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: key, namespace: shop, labels: {%s}, annotations: {%s}}}`, labels, annotations)
}

func annotatedShop(labels, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {%s}, annotations: {%s}}}`, labels, annotations)
}

const (
	withdrawOrder = `flotilla.sh/withdraw: "true"`
	shopDefault   = "flotilla.sh/propagation-policy: main"
)

func TestCheckingMetadata(t *testing.T) {
	const bad = "kubeadmiral.io/placements: oslo"
	const member = `{apiVersion: core.kubeadmiral.io/v1alpha1, kind: FederatedCluster, metadata: {name: oslo, %s annotations: {kubeadmiral.io/cascading-delete: %q}}, spec: {}}`
	const leaving = `deletionTimestamp: "2030-01-01T00:00:00Z",`
	stored := func(h *testHub) { h.store(t, annotatedSecret("BOUND", "")) }
	storedByNamespace := func(h *testHub) {
		h.Namespaces["shop"].Labels = map[string]string{corev1alpha1.DefaultPropagationPolicyLabel: "main"}
		h.store(t, annotatedSecret("", ""))
	}
	for name, tt := range map[string]validation{
		"a bad value on what is not bound":   {object: annotatedSecret("", bad), refusal: `A valid value is '[{"cluster":"oslo"`},
		"while the hub starts":               {given: starting, object: annotatedSecret("", bad), refusal: "kubeadmiral.io/placements"},
		"one bad value for another":          {object: annotatedSecret("", bad), old: annotatedSecret("", bad+"x"), refusal: "not JSON"},
		"a stored bad value":                 {object: annotatedSecret("a: b", bad), old: annotatedSecret("", bad), warning: "cannot be read"},
		"one that stalls is told once":       {object: annotatedSecret("BOUND", bad), old: annotatedSecret("", bad), warning: "copies stay as they are"},
		"on a member":                        {object: fmt.Sprintf(member, "", "no"), refusal: "true or false"},
		"on a member that is leaving":        {object: fmt.Sprintf(member, leaving, "no"), old: fmt.Sprintf(member, leaving, "true"), refusal: "true or false"},
		"a typo on a kind that goes nowhere": {object: `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, annotations: {kubeadmiral.io/orphn: all}}}`, warning: "kubeadmiral.io/orphan?"},

		"withdrawing what is bound":         {given: stored, object: annotatedSecret("BOUND", withdrawOrder), old: annotatedSecret("BOUND", ""), warning: "no effect for now"},
		"withdrawing a bound namespace":     {object: annotatedShop(shopDefault, withdrawOrder), old: annotatedShop(shopDefault, ""), warning: "no effect for now"},
		"withdrawing what is not":           {given: stored, object: annotatedSecret("", withdrawOrder), old: annotatedSecret("", "")},
		"taking an object's label":          {given: stored, object: annotatedSecret("", ""), old: annotatedSecret("BOUND", ""), warning: "flotilla withdraw secret/key -n shop"},
		"taking a namespace's label":        {given: storedByNamespace, object: annotatedShop("", ""), old: annotatedShop(shopDefault, ""), warning: "flotilla withdraw namespace/shop"},
		"from a namespace with no copies":   {object: annotatedShop("", ""), old: annotatedShop(shopDefault, "")},
		"from one with an order to go then": {given: storedByNamespace, object: annotatedShop("", withdrawOrder), old: annotatedShop(shopDefault, withdrawOrder), warning: "are removed"},
	} {
		t.Run(name, tt.run)
	}
}

func TestAnnotationsThatAdmissionMaintains(t *testing.T) {
	const (
		unfrozen = `kubeadmiral.io/no-scheduling: "false"`
		marked   = unfrozen + ", flotilla.sh/awaits-rebalance: kubeadmiral.io/no-scheduling"
		kept     = `kubeadmiral.io/no-federated-resource: "true"`
		mistyped = `kubeadmiral.io/no-federated-resources: "true"`
		mark     = "state.workload.kcp.io/a: Sync"
	)
	for name, tt := range map[string]struct{ old, object, want string }{
		"a label ends a withdrawal":            {annotatedSecret("", withdrawOrder), annotatedSecret("BOUND", withdrawOrder), ""},
		"so does a namespace's":                {annotatedShop("", withdrawOrder), annotatedShop(shopDefault, withdrawOrder), ""},
		"so does a Placement's mark":           {annotatedShop("", withdrawOrder), annotatedShop(mark, withdrawOrder), ""},
		"another edit does not":                {annotatedSecret("", withdrawOrder), annotatedSecret("a: b", withdrawOrder), withdrawOrder},
		"nor a label that comes with it":       {annotatedSecret("", ""), annotatedSecret("BOUND", withdrawOrder), withdrawOrder},
		"a typo does not let an object out":    {annotatedSecret("BOUND", kept), annotatedSecret("BOUND", mistyped), kept + ", " + mistyped},
		"removing the annotation does":         {annotatedSecret("BOUND", kept+", "+mistyped), annotatedSecret("BOUND", mistyped), mistyped},
		"a replace keeps the earlier meaning":  {annotatedSecret("", marked), annotatedSecret("", unfrozen), marked},
		"a rebalance ends it":                  {annotatedSecret("", marked), annotatedSecret("", marked+", flotilla.sh/rebalance: a"), unfrozen + ", flotilla.sh/rebalance: a"},
		"so does a new value":                  {annotatedSecret("", marked), annotatedSecret("", `kubeadmiral.io/no-scheduling: "0"`), `kubeadmiral.io/no-scheduling: "0"`},
		"an exported manifest does not set it": {"", annotatedSecret("", marked), unfrozen},
	} {
		t.Run(name, func(t *testing.T) {
			admitted, _, err := newHub().write(t, tt.object, tt.old)
			require.NoError(t, err)
			assert.Equal(t, parse(t, annotatedSecret("", tt.want)).GetAnnotations(), admitted.GetAnnotations())
		})
	}
}
