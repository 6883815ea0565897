package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	inmemory "github.com/flotilla-sh/flotilla/test/memory"
)

func jobDocument(name, more string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: ` + name + `, ` + boundToMain + `, ` + more + `},
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}`
}

func TestEditsThatComeCloseTogetherAreOneRevision(t *testing.T) {
	withWeb(t, func(w *workshop) {
		assert.False(w.t, w.begun[1].Baseline, "a new unit's first revision goes through the stages")
		w.setImage("app:2")
		w.run(lagRetry)
		assert.True(w.t, w.status().Collecting)
		w.run(time.Second)
		w.setData("settings", "secret-word")
		w.run(1500 * time.Millisecond)
		w.Create(boundMap("extra", ""))
		w.run(1500 * time.Millisecond)
		assert.Equal(w.t, []string{"1: settings web"}, w.listed())

		w.settle()
		assert.Equal(w.t, []string{"1: settings web", "2: extra settings web"}, w.listed())
		assert.False(w.t, w.status().Collecting)
		assert.Equal(w.t, "deployment/web image app -> app:2; changed configmap/settings; added configmap/extra", w.status().History[1].Changes)
		assert.NotContains(w.t, w.template(1, "web"), "app:2")

		writes := w.Writes()
		w.restart()
		w.settle()
		assert.Equal(w.t, writes, w.Writes(), "nothing is written at rest, nor after a restart")
		assert.Zero(w.t, w.got.Again)
	})
}

func TestAnObjectThatNeverRestsHoldsUpARevisionForAtMostTheLongestBurst(t *testing.T) {
	withWeb(t, func(w *workshop) {
		for i := range int(longestBurst/time.Second) + 2 {
			w.setData("settings", fmt.Sprint(i))
			w.run(time.Second)
		}
		assert.Equal(w.t, int64(2), w.status().Revision)
	})
}

func TestARevisionWaitsForAPartOfTheHubThatIsBehind(t *testing.T) {
	tests := map[string]func(w *workshop) (catchUp func()){
		"the catalog": func(w *workshop) func() { return w.HoldBack("configmaps") },
		"federate": func(w *workshop) func() {
			w.Intercept(func(r inmemory.Request) error {
				if r.Name == "settings-configmaps" {
					return inmemory.Refuse("federatedobjects", "update")(r)
				}
				return nil
			})
			return func() { w.Intercept(func(inmemory.Request) error { return nil }) }
		},
	}
	for name, holdBack := range tests {
		t.Run(name, func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				catchUp := holdBack(w)
				w.setImage("app:2")
				w.setData("settings", "b")
				w.settle()
				assert.Equal(w.t, int64(1), w.status().Revision)
				catchUp()
				w.run(15 * time.Second)
				assert.Equal(w.t, int64(2), w.status().Revision)
				assert.Contains(w.t, w.template(2, "settings"), `"mode":"b"`)
			})
		})
	}
}

func TestWhatIsNotContentMakesNoRevision(t *testing.T) {
	editPolicy := func(w *workshop, members ...string) {
		inmemory.Edit(w.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) {
			p.Spec.Placements = nil
			for _, name := range members {
				p.Spec.Placements = append(p.Spec.Placements, corev1alpha1.DesiredPlacement{Cluster: name})
			}
		})
	}
	tests := map[string]func(w *workshop){
		"scaling": func(w *workshop) {
			inmemory.Edit(w.Cluster, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(7)) })
			w.run(lagRetry)
			_, web := w.entry(1, "web")
			assert.Equal(w.t, new(int64(7)), web.Replicas)
		},
		"dividing": func(w *workshop) {
			inmemory.Edit(w.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) { p.Spec.SchedulingMode = corev1alpha1.SchedulingModeDivide })
			w.run(time.Second)
			_, web := w.entry(1, "web")
			assert.Equal(w.t, []fleetv1alpha1.RevisionPlacement{{Cluster: "lima", Replicas: new(int64(1))}, {Cluster: "oslo", Replicas: new(int64(1))}}, web.Placement)
		},
		"other members": func(w *workshop) { editPolicy(w, "oslo") },
		"a new member":  func(w *workshop) { w.Create(inmemory.Member("pune")) },
		"an edit that is taken back": func(w *workshop) {
			w.setImage("app:2")
			w.run(time.Second)
			w.setImage("app")
		},
		"a deletion and an apply of the same": func(w *workshop) {
			inmemory.Delete[appsv1.Deployment](w.Cluster, "web")
			w.run(time.Second)
			w.Create(inmemory.Deployment("web"))
			w.setImage("app")
			w.run(time.Second)
			_, web := w.entry(1, "web")
			assert.Equal(w.t, inmemory.Get[appsv1.Deployment](w.Cluster, "web").UID, web.UID)
		},
		"a deleted federated object": func(w *workshop) { inmemory.Delete[corev1alpha1.FederatedObject](w.Cluster, "web-deployments.apps") },
		"a deleted policy":           func(w *workshop) { inmemory.Delete[corev1alpha1.PropagationPolicy](w.Cluster, "main") },
		"a lost label":               func(w *workshop) { inmemory.Edit(w.Cluster, "web", func(d *appsv1.Deployment) { d.Labels = nil }) },
		"a misspelt override policy": func(w *workshop) {
			inmemory.Edit(w.Cluster, "web", func(d *appsv1.Deployment) { d.Labels[corev1alpha1.OverridePolicyNameLabel] = "stie" })
		},
		"a deleted type config": func(w *workshop) { inmemory.Delete[corev1alpha1.FederatedTypeConfig](w.Cluster, "configmaps") },
	}
	for name, act := range tests {
		t.Run(name, func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				act(w)
				w.settle()
				assert.Equal(w.t, []string{"1: settings web"}, w.listed())
				assert.False(w.t, w.status().Collecting)
				assert.Len(w.t, w.Catalog.RevisionTemplates(mainUnit), 2)
			})
		})
	}
}

func TestOverrideRulesAreContentUnlessTheyOnlyScale(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.setSite("second")
		w.settle()
		require.Equal(w.t, int64(2), w.status().Revision)
		assert.Equal(w.t, "changed the overrides of deployment/api", w.status().History[1].Changes)
		for number, want := range map[int64]string{1: "first", 2: "second"} {
			assert.Equal(w.t, want, revision.RulesOf(w.entry(number, "api"))[0].Spec.OverrideRules[0].Overriders.Labels[0].Value["site"])
		}

		inmemory.Edit(w.Cluster, "site", func(p *corev1alpha1.OverridePolicy) {
			scale := corev1alpha1.JsonPatchOverrider{Path: "/spec/replicas", Value: apiextensionsv1.JSON{Raw: []byte("9")}}
			p.Spec.OverrideRules = append(p.Spec.OverrideRules, corev1alpha1.OverrideRule{Overriders: &corev1alpha1.Overriders{JsonPatch: []corev1alpha1.JsonPatchOverrider{scale}}})
		})
		w.settle()
		assert.Equal(w.t, int64(2), w.status().Revision)
		_, api := w.entry(2, "api")
		assert.Equal(w.t, new(int64(9)), api.Placement[0].Replicas)
	}, siteRules("first"), withSite(inmemory.Deployment("api")))
}

func TestOnlyAReturnWithoutAJobIsTheSameAsTheGoodRevision(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.setPaused(true)
		for _, image := range []string{"app:2", "app"} {
			w.setImage(image)
			w.settle()
		}
		assert.False(w.t, w.begun[2].SameAsGood)
		assert.True(w.t, w.begun[3].SameAsGood)

		w.Create(jobDocument("migrate", ""))
		w.settle()
		require.Equal(w.t, int64(4), w.status().Revision)
		assert.False(w.t, w.begun[4].SameAsGood)
		assert.Equal(w.t, "added job/migrate", w.status().History[3].Changes)
		require.Len(w.t, w.begun[4].Status.Jobs, 1, "the write that names a revision names its Job")
		assert.Equal(w.t, int64(4), w.begun[4].Status.Jobs[0].Revision)

		inmemory.Delete[batchv1.Job](w.Cluster, "migrate")
		w.settle()
		assert.Equal(w.t, int64(4), w.status().Revision)
	})
}

func TestHooksGoWithTheirReleaseAndStartNoRevision(t *testing.T) {
	const hook = `annotations: {` + resource.HelmHookAnnotation + `: pre-upgrade}`
	const record = `{apiVersion: v1, kind: Secret, metadata: {name: sh.helm.release.v1.web.v2, labels: {owner: helm, name: web, version: "2", status: pending-upgrade}}}`
	withWeb(t, func(w *workshop) {
		w.Create(record, boundMap("script", hook))
		w.run(2 * longestBurst)
		assert.Equal(w.t, []string{"1: settings web"}, w.listed(), "Helm is still at work")
		assert.False(w.t, w.status().Collecting)

		w.setImage("app:2")
		w.run(time.Second)
		w.setData("settings", "b")
		w.settle()
		assert.Equal(w.t, []string{"1: settings web", "2: script settings web"}, w.listed())

		w.setData("script", "b")
		w.settle()
		assert.Contains(w.t, w.template(2, "script"), `"mode":"a"`)
		inmemory.Edit(w.Cluster, "sh.helm.release.v1.web.v2", func(s *corev1.Secret) { s.Labels["status"] = "deployed" })
		w.settle()
		assert.Contains(w.t, w.template(2, "script"), `"mode":"b"`, "the release has ended without another revision")

		inmemory.Delete[corev1.ConfigMap](w.Cluster, "script")
		w.settle()
		assert.Equal(w.t, []string{"1: settings web", "2: settings web"}, w.listed())
	})
}

func TestAHookThatAWorkloadUsesMakesARevisionOnceItsReleaseHasGoneOn(t *testing.T) {
	annotations := map[string]string{resource.HelmHookAnnotation: "pre-upgrade"}
	withWeb(t, func(w *workshop) {
		inmemory.Edit(w.Cluster, "settings", func(c *corev1.ConfigMap) { c.Annotations, c.Data["mode"] = annotations, "b" })
		w.Create(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, ` + boundToMain + `, annotations: {helm.sh/hook: pre-upgrade}},
			spec: {template: {spec: {containers: [{name: app, image: app}]}}}}`)
		w.run(2 * longestBurst)
		assert.Equal(w.t, []string{"1: settings web"}, w.listed(), "the migration is still running")
		assert.Contains(w.t, w.template(1, "settings"), `"mode":"a"`)

		inmemory.Delete[batchv1.Job](w.Cluster, "migrate")
		w.run(time.Second)
		w.setImage("app:2")
		w.settle()
		assert.Equal(w.t, []string{"1: settings web", "2: settings web"}, w.listed())
		assert.Contains(w.t, w.template(2, "web"), "app:2")

		w.setData("settings", "c")
		w.settle()
		assert.Contains(w.t, w.template(2, "settings"), `"mode":"b"`)
		assert.Contains(w.t, w.template(3, "settings"), `"mode":"c"`)
		assert.False(w.t, w.begun[3].SameAsGood)
	})
}

func TestSwitchingOnStoresWhatMembersHaveBeforeAnyEdit(t *testing.T) {
	inWorkshop(t, func(w *workshop) {
		w.setRollout(&corev1alpha1.RolloutStrategy{})
		inmemory.Pass(time.Second)
		w.setImage("app:2")
		w.setSite("second")
		w.run(lagRetry)
		assert.True(w.t, w.begun[1].Baseline, "a baseline does not wait for quiet")
		assert.NotContains(w.t, w.template(1, "web"), "app:2")
		_, web := w.entry(1, "web")
		require.Len(w.t, web.Patches, 1)
		assert.Contains(w.t, string(web.Patches[0].Patches[0].Value.Raw), "first")

		w.settle()
		assert.False(w.t, w.begun[2].Baseline)
		assert.Contains(w.t, w.template(2, "web"), "app:2")
		assert.Equal(w.t, []string{"1: settings web", "2: settings web"}, w.listed())
	}, inmemory.Policy("schedulingMode: Duplicate"), siteRules("first"), withSite(inmemory.Deployment("web")), settingsMap)
}

func TestAnObjectThatLeavesAliveOrJoinsChangesEveryRevisionAndMakesNone(t *testing.T) {
	withWeb(t, func(w *workshop) {
		immediate := map[string]string{corev1alpha1.RolloutAnnotation: corev1alpha1.RolloutImmediate}
		w.setSite("second")
		w.settle()
		inmemory.Edit(w.Cluster, "cert", func(c *corev1.ConfigMap) { c.Annotations, c.Data["mode"] = immediate, "rotated" })
		w.settle()
		assert.Equal(w.t, []string{"1: settings api web", "2: settings api web"}, w.listed())

		w.setData("cert", "again")
		w.settle()
		w.setPaused(true)
		w.Intercept(func(r inmemory.Request) error {
			if r.Name == "main-2" {
				return inmemory.Refuse("fleetrevisions", "update")(r)
			}
			return nil
		})
		inmemory.Edit(w.Cluster, "cert", func(c *corev1.ConfigMap) { c.Annotations = nil })
		w.settle()
		assert.Contains(w.t, w.got.Problem, "revision 2 cannot be stored")
		assert.Equal(w.t, int64(2), w.status().Revision, "an object that has yet to join is no edit")
		w.Intercept(func(inmemory.Request) error { return nil })
		w.restart()
		w.run(lagRetry)
		assert.Equal(w.t, []string{"1: cert settings api web", "2: cert settings api web"}, w.listed())
		assert.Contains(w.t, w.template(1, "cert"), "again")
		site := func(name string) string {
			return revision.RulesOf(w.entry(1, name))[0].Spec.OverrideRules[0].Overriders.Labels[0].Value["site"]
		}
		assert.Equal(w.t, []string{"first", "second"}, []string{site("api"), site("cert")}, "each keeps its own version of one policy")
	}, siteRules("first"), withSite(inmemory.Deployment("api")), withSite(boundMap("cert", "")))
}

func TestAFollowerThatOnlyANewMemberNeedsJoinsTheStoredRevision(t *testing.T) {
	const rules = `{kind: OverridePolicy, metadata: {name: site}, spec: {overrideRules: [{targetClusters: {clusters: [pune]},
		overriders: {jsonpatch: [{path: /spec/template/spec/containers/0/envFrom/0/configMapRef/name, value: local}]}}]}}`
	withWeb(t, func(w *workshop) {
		w.Create(inmemory.Member("pune"))
		w.settle()
		assert.Equal(w.t, []string{"1: local settings api web"}, w.listed())
		_, api := w.entry(1, "api")
		assert.Contains(w.t, api.Needs, corev1alpha1.Need{Kind: "ConfigMap", Namespace: inmemory.Namespace, Name: "local", Clusters: []string{"pune"}})
	}, rules, withSite(inmemory.Deployment("api")), strings.Replace(settingsMap, "settings", "local", 1))
}

func TestAConfigMapThatARunningWorkloadHasLackedIsAnEdit(t *testing.T) {
	inWorkshop(t, func(w *workshop) {
		w.settle()
		w.Create(settingsMap)
		w.settle()
		assert.Equal(w.t, []string{"1: web", "2: settings web"}, w.listed())
		before, _ := w.entry(1, "web")
		after, web := w.entry(2, "web")
		assert.True(w.t, revision.Changed(before, after).Has(resource.RevisionRef(web)))
	}, inmemory.Policy(withRollout), inmemory.Deployment("web"))
}
