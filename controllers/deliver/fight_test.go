package deliver

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const (
	settingsTemplate = `{apiVersion: v1, kind: ConfigMap, metadata: {name: fought, namespace: shop}, data: {value: hub, other: %q}}`
	policyTemplate   = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: fought, namespace: shop, labels: {other: %q}}, spec: {podSelector: {}, policyTypes: [Ingress]}}`
)

// arena is a fleet with one object, "fought", in oslo and lima.
type arena struct {
	*testFleet
	oslo *memory.Cluster
	// strike damages the copy in oslo unless it is damaged already, and reports whether it did.
	strike func(*memory.Cluster) bool
}

func newArena(t *testing.T, template string, strike func(*memory.Cluster) bool) arena {
	f := newFleet(t, "oslo", "lima")
	f.Create(`{kind: FederatedObject, metadata: {name: fought}, spec: {placements: [{controller: test, placement: [{cluster: oslo}, {cluster: lima}]}],
		template: ` + fmt.Sprintf(template, "first") + `}}`)
	memory.Pass(time.Minute)
	return arena{f, f.members["oslo"], strike}
}

func changeValue(member *memory.Cluster) bool {
	whole := memory.Get[corev1.ConfigMap](member, "fought").Data["value"] == "hub"
	if whole {
		memory.Edit(member, "fought", func(m *corev1.ConfigMap) { m.Data["value"] = "theirs" })
	}
	return whole
}

func deleteSettings(member *memory.Cluster) bool {
	whole := memory.Get[corev1.ConfigMap](member, "fought") != nil
	if whole {
		memory.Delete[corev1.ConfigMap](member, "fought")
	}
	return whole
}

func openPolicy(member *memory.Cluster) bool {
	whole := memory.Get[networkingv1.NetworkPolicy](member, "fought").Spec.Ingress == nil
	if whole {
		memory.Edit(member, "fought", func(p *networkingv1.NetworkPolicy) { p.Spec.Ingress = make([]networkingv1.NetworkPolicyIngressRule, 1) })
	}
	return whole
}

// fightFor strikes at each step. It returns how often the copy was whole, and all that was reported of it before a strike.
func (a arena) fightFor(length, step time.Duration) (strikes int, reports []string) {
	seen := sets.New[string]()
	for range length / step {
		state := a.state("oslo", "fought")
		seen.Insert(fmt.Sprint(state.Status, " ", state.Message))
		if a.strike(a.oslo) {
			strikes++
		}
		memory.Pass(step)
	}
	return strikes, sets.List(seen)
}

func TestAFightIsSlowedAndReportedUntilItIsOver(t *testing.T) {
	tests := map[string]struct {
		template string
		strike   func(*memory.Cluster) bool
		// step is how long the other writer takes, and repairs how many the hub makes in ten minutes.
		step    time.Duration
		repairs int
		report  string
	}{
		"over a field":                {settingsTemplate, changeValue, time.Second, 10, "keeps changing data.value, so the hub repairs it only once a minute"},
		"with a writer that polls":    {settingsTemplate, changeValue, 10 * time.Second, 10, "flotilla.sh/retain-fields=data.value"},
		"over the copy's existence":   {settingsTemplate, deleteSettings, time.Second, 10, "keeps deleting it"},
		"over a kind that is guarded": {policyTemplate, openPolicy, time.Second, 200, "spec.ingress, so the hub repairs it every few seconds"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t, tt.template, tt.strike)
				strikes, reports := a.fightFor(6*tt.step, tt.step)
				assert.Equal(t, 6, strikes, "the first five are repaired at once")
				assert.Equal(t, []string{"OK "}, reports)

				strikes, reports = a.fightFor(10*time.Minute, tt.step)
				assert.InDelta(t, tt.repairs, strikes, 1)
				require.Len(t, reports, 1, "the report is stable")
				assert.Regexp(t, "^Contested .*"+tt.report, reports[0])

				assert.True(t, a.strike(a.members["lima"]))
				memory.Pass(time.Millisecond)
				assert.True(t, a.strike(a.members["lima"]), "the copy in another member is calm")

				memory.Pass(slowRepair + peace)
				assert.True(t, a.state("oslo", "fought").Current())
				strikes, _ = a.fightFor(3*time.Second, time.Second)
				assert.Equal(t, 3, strikes, "it is calm again")
			})
		})
	}
}

func TestASingleEditIsNotBlamedForAFightBesideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, settingsTemplate, changeValue)
		editOnce := func() {
			memory.Edit(a.oslo, "fought", func(m *corev1.ConfigMap) { m.Data["other"] = "once" })
			memory.Pass(time.Second)
		}
		editOnce()
		a.fightFor(6*time.Minute, time.Second)
		editOnce()
		_, reports := a.fightFor(2*time.Minute, time.Second)
		require.Len(t, reports, 1)
		assert.Contains(t, reports[0], "keeps changing data.value, so")
	})
}

func TestAWriterThatPicksANewFieldEachTimeIsSlowedToo(t *testing.T) {
	var f fight
	now := time.Now()
	change := func(n int) damage { return damage{reverts: []merge.Revert{{Path: fmt.Sprint("spec.field", n)}}} }
	for n := range quickRepairs {
		require.Zero(t, f.wait(now, change(n), slowRepair))
		f.repaired(now, change(n))
	}
	for n := range 3 {
		assert.Equal(t, slowRepair, f.wait(now, change(quickRepairs+n), slowRepair))
		assert.Equal(t, change(quickRepairs), f.over)
	}
}

func TestRepairsThatAreFarApartAreNoFight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, settingsTemplate, changeValue)
		strikes, reports := a.fightFor(10*time.Minute, 15*time.Second)
		assert.Equal(t, 40, strikes)
		assert.Equal(t, []string{"OK "}, reports)
		memory.Pass(quickWindow)
		assert.Empty(t, a.deliverer.session("oslo").fights)
	})
}

func TestAnEditOnTheHubIsNotDelayedByAFight(t *testing.T) {
	for name, strike := range map[string]func(*memory.Cluster) bool{"changed": changeValue, "deleted": deleteSettings} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t, settingsTemplate, strike)
				a.fightFor(10*time.Second, time.Second)
				report := a.state("oslo", "fought").Message
				for _, other := range []string{"second", "third"} {
					memory.Edit(a.Cluster, "fought", func(o *corev1alpha1.FederatedObject) {
						o.Spec.Template.Raw = fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"fought"},"data":{"value":"hub","other":%q}}`, other)
					})
					memory.Pass(time.Millisecond)
					assert.Equal(t, map[string]string{"value": "hub", "other": other}, memory.Get[corev1.ConfigMap](a.oslo, "fought").Data)
					strikes, reports := a.fightFor(5*time.Second, time.Second)
					assert.Equal(t, 1, strikes, "an edit does not start the count again")
					assert.Equal(t, []string{"Contested " + report}, reports)
				}

				memory.Edit(a.Cluster, "fought", func(o *corev1alpha1.FederatedObject) {
					o.Spec.Placements, o.Spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: "oslo"}}
				})
				memory.Pass(time.Second)
				assert.True(t, a.state("oslo", "fought").Gone, "nor is a removal")
			})
		})
	}
}

func TestRetainingTheFieldEndsAFightAtOnce(t *testing.T) {
	for _, path := range []string{"data.value", "data"} {
		synctest.Test(t, func(t *testing.T) {
			a := newArena(t, settingsTemplate, changeValue)
			a.fightFor(10*time.Second, time.Second)
			memory.Edit(a.Cluster, "fought", func(o *corev1alpha1.FederatedObject) {
				o.Annotations = map[string]string{corev1alpha1.RetainFieldsAnnotation: path}
			})
			memory.Pass(time.Millisecond)
			strikes, reports := a.fightFor(5*time.Minute, time.Second)
			assert.Zero(t, strikes, path)
			assert.Equal(t, []string{"OK "}, reports, path)
		})
	}
}

func TestAFightsReportOutlastsASession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, settingsTemplate, changeValue)
		memory.Edit(a.Cluster, "fought", func(o *corev1alpha1.FederatedObject) {
			o.Status.Clusters = []corev1alpha1.PropagationStatus{{Cluster: "oslo", Status: corev1alpha1.Contested, Message: "As before."}}
		})
		memory.Pass(time.Second)
		// A new session knows nothing of the copy.
		s, ref := a.deliverer.session("oslo"), resource.Ref{GroupKind: resource.ConfigMapKind, Namespace: memory.Namespace, Name: "fought"}
		s.forget(ref)
		s.addKind(ref.GroupKind)
		memory.Pass(time.Second)
		_, reports := arena{a.testFleet, a.oslo, func(*memory.Cluster) bool { return false }}.fightFor(peace/2, time.Second)
		assert.Equal(t, []string{"Contested As before."}, reports)

		strikes, _ := a.fightFor(10*time.Second, time.Second)
		assert.Equal(t, 2, strikes)
		memory.Pass(slowRepair + peace)
		assert.True(t, a.state("oslo", "fought").Current())
	})
}

func TestWhatTheHubsOwnWriteBecameIsNoDamage(t *testing.T) {
	assert.True(t, damageOf([]merge.Revert{{Path: "spec.image", Manager: resource.FieldManager}}).none())
	assert.False(t, damageOf([]merge.Revert{{Path: "spec.image"}}).none())
}

func TestFightReport(t *testing.T) {
	const retain = ", or leave that to the member by annotating the object on the hub with flotilla.sh/retain-fields="
	tests := map[string]struct {
		over     damage
		retained string
		want     string
	}{
		"fields and managers are sorted, and named once": {
			over: damage{reverts: []merge.Revert{{Path: "spec.b", Manager: "y"}, {Path: "spec.a", Manager: "x"}, {Path: "spec.b"}}},
			want: `Field manager "x" or "y" keeps changing spec.a, spec.b, so the hub repairs it only once a minute. Stop that writer` + retain + "spec.a,spec.b.",
		},
		"the advice keeps the paths that are retained already": {
			over: damage{reverts: []merge.Revert{{Path: "data.b"}}, deleted: true}, retained: "data.a",
			want: "Something there keeps changing data.b, and it is deleted too, so the hub repairs it only once a minute. Stop that writer" + retain + "data.a,data.b.",
		},
		"a path that the annotation would refuse is not advised": {
			over: damage{reverts: []merge.Revert{{Path: "metadata.labels.kubeadmiral.io/managed", Manager: "x"}}},
			want: `Field manager "x" keeps changing metadata.labels.kubeadmiral.io/managed, so the hub repairs it only once a minute. Stop that writer.`,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, fightReport(tt.over, false, tt.retained)) })
	}
}
