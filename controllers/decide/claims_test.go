package decide_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// dataHub has StatefulSet "db" in lima alone, by a policy that allows any one member.
type dataHub struct {
	*hub
	db   resource.Ref
	main *corev1alpha1.PropagationPolicySpec
	// lima is what that member reports. The others have no claims.
	lima decide.Claims
}

var movable = map[string]string{corev1alpha1.MovableAnnotation: "True"}

func newDataHub(t *testing.T, claims ...string) *dataHub {
	h := &dataHub{hub: newHub(t), lima: decide.Claims{State: decide.ClaimsCurrent}}
	h.Claimed = func(member, _ string) decide.Claims {
		if member == "lima" {
			return h.lima
		}
		return decide.Claims{State: decide.ClaimsCurrent}
	}
	h.main = h.policy("main", corev1alpha1.SchedulingModeDuplicate)
	h.main.MaxClusters = new(int64(1))
	h.db = h.add(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, labels: {` + bound + `}}, spec: {replicas: 2,
volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{name: db}], volumes: [{name: f, persistentVolumeClaim: {claimName: files}}]}}}}`)
	h.bind(claims...)
	require.Equal(t, "lima", h.settle().placed(h.db))
	return h
}

func (h *dataHub) bind(names ...string) {
	for _, name := range names {
		h.lima.Bound = append(h.lima.Bound, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
}

func (h *dataHub) drain() *hub {
	h.Clusters[0].Spec.Taints = []corev1.Taint{{Key: corev1alpha1.DrainTaint, Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: h.settings.Now}}}
	return h.settle()
}

func (h *dataHub) recorded(ref resource.Ref) (names []string) {
	for _, claim := range resource.ClaimsIn(h.spec(ref), "lima").Claims {
		names = append(names, claim.Name)
	}
	return names
}

func (h *dataHub) addFiles() resource.Ref {
	return h.add(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files}}`)
}

func (h *dataHub) makeTemplateMovable() {
	resource.ClaimTemplates(h.Sources[h.db])[0].SetAnnotations(movable)
}

func TestADrainMovesAWorkloadOnlyIfItsDataMayBeLeft(t *testing.T) {
	unknown := func(h *dataHub) { h.lima = decide.Claims{State: decide.ClaimsUnknown} }
	tests := map[string]struct {
		claims []string
		change func(*dataHub)
		// stays is a part of the pin's message; empty if the workload moves.
		stays string
	}{
		"no claim is bound":           {nil, func(*dataHub) {}, ""},
		"only another's claim is":     {[]string{"data-other-0"}, func(*dataHub) {}, ""},
		"a claim from a template":     {[]string{"data-db-0"}, func(*dataHub) {}, "volume claim data-db-0 is bound"},
		"a claim of the member's own": {[]string{"files"}, func(*dataHub) {}, "volume claim files is bound"},
		"the workload is movable":     {[]string{"files"}, func(h *dataHub) { h.Sources[h.db].SetAnnotations(movable) }, ""},
		"its namespace is movable":    {[]string{"files"}, func(h *dataHub) { h.Namespaces["shop"].Annotations = movable }, ""},
		"movable is false": {[]string{"files"}, func(h *dataHub) {
			h.Sources[h.db].SetAnnotations(map[string]string{corev1alpha1.MovableAnnotation: "false"})
		}, "files"},
		"the hub's claim is movable":    {[]string{"files"}, func(h *dataHub) { h.Sources[h.addFiles()].SetAnnotations(movable) }, ""},
		"the member's claim is movable": {[]string{"files"}, func(h *dataHub) { h.lima.Bound[0].Annotations = movable }, ""},
		"the claim template is movable": {[]string{"data-db-0"}, (*dataHub).makeTemplateMovable, ""},
		"one claim of two is movable":   {[]string{"data-db-0", "files"}, (*dataHub).makeTemplateMovable, "volume claim files is bound"},
		"the drain leaves data": {[]string{"files"}, func(h *dataHub) {
			h.Clusters[0].Annotations = map[string]string{corev1alpha1.LeaveDataAnnotation: "true"}
		}, ""},
		"the record outlasts an outage":  {[]string{"files"}, unknown, "volume claim files is bound"},
		"unknown claims may be bound":    {nil, unknown, "cannot see"},
		"so may those that are withheld": {nil, func(h *dataHub) { h.lima.State = decide.ClaimsForbidden }, "does not let the hub list"},
		"a new cluster lacks the old one's": {[]string{"files"}, func(h *dataHub) {
			h.Clusters[0].Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
			h.lima = decide.Claims{State: decide.ClaimsForbidden}
		}, "does not let the hub list"},
		"unknown claims are all movable": {nil, func(h *dataHub) {
			unknown(h)
			h.makeTemplateMovable()
			h.Sources[h.addFiles()].SetAnnotations(movable)
		}, ""},
		"a toleration runs out": {[]string{"files"}, func(h *dataHub) {
			h.main.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(0))}}
		}, "files"},
		"an override names the claim": {[]string{"local"}, func(h *dataHub) {
			h.overrides("site", `{overrideRules: [{overriders: {jsonpatch: [{path: /spec/template/spec/volumes/0/persistentVolumeClaim/claimName, value: local}]}}]}`)
			h.set(h.db, "site", "metadata", "labels", corev1alpha1.OverridePolicyNameLabel)
		}, "local"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newDataHub(t, tt.claims...)
			tt.change(h)
			h.settle()
			h.drain()
			if tt.stays == "" {
				assert.Equal(t, "oslo", h.placed(h.db))
				assert.Empty(t, h.spec(h.db).Pinned)
				return
			}
			assert.Equal(t, "lima", h.placed(h.db))
			require.True(t, resource.IsPinnedByClaim(h.spec(h.db), "lima"))
			assert.Contains(t, h.spec(h.db).Pinned[0].Message, tt.stays)

			pinned := h.Objects[h.db]
			h.Claimed = nil
			assert.Same(t, pinned, h.settle().Objects[h.db], "who has only the record foresees the same")
			h.Sources[h.db].SetAnnotations(movable)
			assert.Equal(t, "oslo", h.settle().placed(h.db))
		})
	}
}

func TestAPinnedWorkload(t *testing.T) {
	tests := map[string]func(*testing.T, *dataHub){
		"keeps its share and gets no more, whatever avoidDisruption says": func(t *testing.T, h *dataHub) {
			policy := h.policy("main", corev1alpha1.SchedulingModeDivide, "lima", "oslo")
			policy.ReschedulePolicy = &corev1alpha1.ReschedulePolicy{ReplicaRescheduling: &corev1alpha1.ReplicaRescheduling{AvoidDisruption: false}}
			require.Equal(t, map[string]int64{"lima": 1, "oslo": 1}, h.settle().replicas(h.db))
			h.drain()
			policy.Placements[1].Preferences.Weight = new(int64(100))
			h.set(h.db, int64(6), "spec", "replicas")
			assert.Equal(t, map[string]int64{"lima": 1, "oslo": 5}, h.settle().replicas(h.db))
		},
		"starts again where its data is after it was scaled to zero": func(t *testing.T, h *dataHub) {
			h.main.SchedulingMode = corev1alpha1.SchedulingModeDivide
			h.set(h.db, int64(0), "spec", "replicas")
			h.settle()
			h.drain()
			h.set(h.db, int64(2), "spec", "replicas")
			assert.Equal(t, map[string]int64{"lima": 2}, h.settle().replicas(h.db))
		},
		"has no pin if it tolerates the drain": func(t *testing.T, h *dataHub) {
			h.main.Tolerations = []corev1.Toleration{{Key: corev1alpha1.DrainTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}}
			assert.Equal(t, "lima", h.drain().placed(h.db))
			assert.Empty(t, h.spec(h.db).Pinned)
		},
		"leaves for another NoExecute taint": func(t *testing.T, h *dataHub) {
			h.drain()
			h.Clusters[0].Spec.Taints = append(h.Clusters[0].Spec.Taints, corev1.Taint{Key: "fire", Effect: corev1.TaintEffectNoExecute})
			assert.Equal(t, "oslo", h.settle().placed(h.db))
			assert.Empty(t, h.spec(h.db).Pinned)
		},
		"keeps its followers, Services and policies, also after the drain": func(t *testing.T, h *dataHub) {
			h.policy("all", corev1alpha1.SchedulingModeDuplicate)
			files := h.addFiles()
			service := h.add(`{apiVersion: v1, kind: Service, metadata: {name: db, labels: {` + bound + `}}}`)
			firewall := h.add(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: db, labels: {kubeadmiral.io/propagation-policy-name: all}}}`)
			h.settle()
			h.drain()
			assert.Equal(t, []string{"lima", "lima oslo", "lima oslo pune"}, []string{h.placed(files), h.placed(service), h.placed(firewall)})

			h.Clusters[0].Spec.Taints = nil
			h.settle()
			assert.Empty(t, h.spec(h.db).Pinned)
			assert.Equal(t, []string{"lima", "lima oslo", "lima oslo pune"}, []string{h.placed(h.db), h.placed(service), h.placed(firewall)})

			h.Sources[h.db].SetAnnotations(movable)
			h.drain()
			assert.Equal(t, []string{"oslo", "oslo", "oslo pune"}, []string{h.placed(h.db), h.placed(service), h.placed(firewall)})
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, newDataHub(t, "data-db-0")) })
	}
}

func TestTheRecordOfClaims(t *testing.T) {
	tests := map[string]func(*testing.T, *dataHub){
		"costs a workload without claims no write": func(t *testing.T, h *dataHub) {
			web := h.add(deployment(bound, ""))
			h.settle()
			stored := h.Objects[web]
			h.Claimed = func(_, _ string) decide.Claims { return decide.Claims{State: decide.ClaimsForbidden} }
			assert.Same(t, stored, h.settle().Objects[web])
			assert.Empty(t, h.spec(web).VolumeClaims)
		},
		"lasts after a move for as long as the claims do": func(t *testing.T, h *dataHub) {
			h.bind("data-db-0")
			stored := h.settle().Objects[h.db]
			h.policy("main", corev1alpha1.SchedulingModeDuplicate, "oslo")
			assert.Equal(t, "oslo", h.settle().placed(h.db))
			assert.Contains(t, decide.DataLeftBehind(stored, h.Objects[h.db]), "shop/db leaves its data behind in lima (volume claim data-db-0)")
			assert.Empty(t, decide.DataLeftBehind(h.Objects[h.db], h.Objects[h.db]))

			h.Observed = func(string, resource.Ref) decide.Observation { return decide.Observation{Reachable: true, Gone: true} }
			assert.Empty(t, h.settle().spec(h.db).Withdrawn)
			assert.Equal(t, []string{"data-db-0"}, h.recorded(h.db))
			h.lima.Bound = nil
			assert.Empty(t, h.settle().spec(h.db).VolumeClaims)
		},
		"warns of replicas that move, and not of a scale-down": func(t *testing.T, h *dataHub) {
			h.bind("data-db-0")
			h.policy("main", corev1alpha1.SchedulingModeDivide, "lima")
			h.set(h.db, int64(6), "spec", "replicas")
			stored := h.settle().Objects[h.db]
			h.set(h.db, int64(4), "spec", "replicas")
			assert.Empty(t, decide.DataLeftBehind(stored, h.settle().Objects[h.db]))
			h.policy("main", corev1alpha1.SchedulingModeDivide, "lima", "oslo")
			h.Sources[h.db].SetAnnotations(map[string]string{corev1alpha1.RebalanceAnnotation: "now"})
			assert.Contains(t, decide.DataLeftBehind(stored, h.settle().Objects[h.db]), "lima")
		},
		"is bounded, and keeps a claim that is not movable": func(t *testing.T, h *dataHub) {
			for i := range 30 {
				h.bind(fmt.Sprint("data-db-", i))
				h.lima.Bound[i].Annotations = movable
			}
			h.bind("files")
			assert.Equal(t, "lima", h.drain().placed(h.db))
			assert.Len(t, h.recorded(h.db), 10)
		},
		"has what a custom resource owns, itself or through a StatefulSet": func(t *testing.T, h *dataHub) {
			config := h.Types[resource.ConfigMapKind].DeepCopy()
			config.Spec.SourceType = corev1alpha1.APIResource{Group: "example.com", Version: "v1", Kind: "Database", PluralName: "databases", Scope: "Namespaced"}
			h.Types[config.GVK().GroupKind()] = config
			for _, member := range h.Clusters {
				member.Status.APIResourceTypes = append(slices.Clip(member.Status.APIResourceTypes), config.Spec.SourceType)
			}
			h.PropagationPolicies[types.NamespacedName{Namespace: "shop", Name: "own"}] = h.main
			orders := h.add(`{apiVersion: example.com/v1, kind: Database, metadata: {name: orders, labels: {kubeadmiral.io/propagation-policy-name: own}}}`)
			service := h.add(`{apiVersion: v1, kind: Service, metadata: {name: orders, labels: {` + bound + `}}}`)
			owners := []metav1.OwnerReference{{APIVersion: "example.com/v2", Kind: "Database", Name: "orders"}}
			set := object(t, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: pg}, spec: {volumeClaimTemplates: [{metadata: {name: wal}}]}}`)
			set.SetOwnerReferences(owners)
			h.bind("backup", "unrelated", "wal-pg-0")
			h.lima.Bound[0].OwnerReferences, h.lima.OwnedStatefulSets = owners, []*unstructured.Unstructured{set}
			h.settle()
			assert.Equal(t, "lima", h.drain().placed(orders))
			assert.Equal(t, "lima oslo", h.placed(service))

			h.Sources[orders].SetAnnotations(movable)
			assert.Equal(t, "oslo", h.settle().placed(orders))
			h.lima.Bound[0].OwnerReferences, h.lima.OwnedStatefulSets = nil, nil
			h.settle()
			assert.Equal(t, []string{"backup", "wal-pg-0"}, h.recorded(orders), "the claims outlast their owners")
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, newDataHub(t)) })
	}
}
