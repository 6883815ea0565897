package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	inmemory "github.com/flotilla-sh/flotilla/test/memory"
)

func (w *workshop) assertNothingStored() {
	w.t.Helper()
	assert.Nil(w.t, w.Catalog.Rollout(mainUnit))
	assert.Empty(w.t, w.listed())
	assert.Empty(w.t, w.Catalog.RevisionTemplates(mainUnit))
}

func TestHistoryIsBoundedButKeepsWhatMembersHold(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.setPaused(true)
		const latest = revision.KeptHistory + 5
		for i := 2; i <= latest; i++ {
			w.setImage(fmt.Sprint("app:", i))
			w.run(3 * time.Second)
		}
		var numbers []int64
		for _, summary := range w.status().History {
			numbers = append(numbers, summary.Revision)
		}
		assert.Equal(w.t, []int64{1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, numbers)
		assert.Len(w.t, w.listed(), len(numbers))
		assert.Len(w.t, w.Catalog.RevisionTemplates(mainUnit), len(numbers)+1, "one for each image, and the ConfigMap")
	})
}

func TestAUnitThatEndsLeavesNothing(t *testing.T) {
	tests := map[string]func(w *workshop){
		"its workload is deleted": func(w *workshop) { inmemory.Delete[appsv1.Deployment](w.Cluster, "web") },
		"rollout is switched off": func(w *workshop) { w.setRollout(nil) },
	}
	for name, end := range tests {
		t.Run(name, func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				w.setPaused(true)
				end(w)
				w.run(time.Second)
				assert.False(w.t, w.got.Ended, "it may yet come back")
				w.settle()
				w.assertNothingStored()
			})
		})
	}
}

func TestAUnitThatComesBackBeforeItIsCleanedUpStartsAfresh(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.setImage("app:2")
		w.settle()
		w.uncleaned = true
		inmemory.Edit(w.Cluster, "main", func(r *fleetv1alpha1.FleetRollout) {
			r.Spec.Request = &fleetv1alpha1.RolloutRequest{ID: 1, Action: fleetv1alpha1.ActionUndo, Revision: 2}
		})
		w.settle()
		inmemory.Delete[appsv1.Deployment](w.Cluster, "web")
		w.settle()
		require.True(w.t, w.got.Ended)
		require.NotEmpty(w.t, w.status().Members[0].Leaving)

		w.Create(inmemory.Deployment("web"))
		w.setImage("app:2")
		w.settle()
		assert.False(w.t, w.begun[3].Baseline || w.begun[3].SameAsGood)
		assert.Equal(w.t, int64(3), w.status().GoodRevision)
	})
}

func TestWhatAnUninstallLeavesGetsALastRevisionWithoutGatesOrHistory(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.setImage("app:2")
		w.settle()
		w.setPaused(true)
		inmemory.Delete[appsv1.Deployment](w.Cluster, "web")
		w.settle()
		assert.Equal(w.t, []string{"3: data"}, w.listed())
		assert.Equal(w.t, fleetv1alpha1.RolloutComplete, w.status().Phase)
		assert.Len(w.t, w.Catalog.RevisionTemplates(mainUnit), 1)

		inmemory.Delete[corev1.PersistentVolumeClaim](w.Cluster, "data")
		w.settle()
		w.assertNothingStored()
	}, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, `+boundToMain+`}}`)
}

func TestAHubThatStopsAfterAnyWriteMakesTheSameRevision(t *testing.T) {
	for allowed := range 6 {
		t.Run(fmt.Sprint(allowed), func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				left := allowed
				w.Intercept(func(r inmemory.Request) error {
					isOurs := r.Resource == "fleetrevisions" || r.Resource == "revisiontemplates" || r.Resource == "fleetrollouts"
					if isOurs && (r.Verb == "create" || r.Verb == "update") {
						if left--; left < 0 {
							return apierrors.NewServiceUnavailable("stopped by the test")
						}
					}
					return nil
				})
				w.setImage("app:2")
				w.setData("settings", "b")
				w.Create(jobDocument("migrate", ""))
				w.settle()
				w.Intercept(func(inmemory.Request) error { return nil })
				w.restart()
				w.settle()
				assert.Equal(w.t, []string{"1: settings web", "2: settings web"}, w.listed())
				assert.Len(w.t, w.Catalog.RevisionTemplates(mainUnit), 4)
				require.Len(w.t, w.status().Jobs, 1)
				assert.Equal(w.t, int64(2), w.status().Jobs[0].Revision)
			})
		})
	}
}

func TestWhatAnAdministratorDeletesReleasesNoChange(t *testing.T) {
	tests := map[string]struct {
		act          func(w *workshop)
		latest, good int64
	}{
		"the rollout": {act: func(w *workshop) {
			inmemory.Delete[fleetv1alpha1.FleetRollout](w.Cluster, "main")
			w.run(lagRetry)
			w.setPaused(true)
		}, latest: 2, good: 1},
		"the latest revision": {act: func(w *workshop) { inmemory.Delete[fleetv1alpha1.FleetRevision](w.Cluster, "main-2") }, latest: 3, good: 1},
		"the good revision":   {act: func(w *workshop) { inmemory.Delete[fleetv1alpha1.FleetRevision](w.Cluster, "main-1") }, latest: 2},
		"a template": {act: func(w *workshop) {
			_, web := w.entry(2, "web")
			inmemory.Delete[fleetv1alpha1.RevisionTemplate](w.Cluster, web.Template)
		}, latest: 2, good: 1},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				w.setPaused(true)
				w.setImage("app:2")
				w.settle()
				tt.act(w)
				w.settle()
				status := w.status()
				assert.Equal(w.t, []int64{tt.latest, tt.good, 1, 1}, []int64{status.Revision, status.GoodRevision, status.Members[0].Revision, status.Members[1].Revision})
				assert.Contains(w.t, w.template(tt.latest, "web"), "app:2")
			})
		})
	}
}

func TestALargeObjectIsStoredAsItsFederatedObjectHoldsIt(t *testing.T) {
	withWeb(t, func(w *workshop) {
		data := strings.Repeat("<", 1<<20-100)
		w.setData("settings", data)
		w.run(3 * time.Second)
		_, settings := w.entry(2, "settings")
		stored := w.Catalog.RevisionTemplate(inmemory.Namespace, settings.Template).Spec.Template
		assert.Less(w.t, len(stored.Raw), 1<<20)
		template, err := corev1alpha1.DecodeTemplate(stored)
		require.NoError(w.t, err)
		assert.True(w.t, template.Object["data"].(map[string]any)["mode"] == data)
	})
}

func TestAUnitThatIsTooLargeSaysSoAndKeepsItsRevision(t *testing.T) {
	withWeb(t, func(w *workshop) {
		inmemory.Edit(w.Cluster, "site", func(p *corev1alpha1.OverridePolicy) {
			p.Spec.OverrideRules[0].TargetClusters.Clusters = []string{strings.Repeat("x", revision.MaxBytes)}
		})
		w.run(3 * time.Second)
		assert.Regexp(w.t, `^Edits get no revision.* the unit's 3 objects.* comes to 128\d KiB, and the limit is 1280 KiB. Bind some`, w.got.Problem)
		assert.Equal(w.t, int64(1), w.got.Latest.Spec.Revision)
		assert.True(w.t, w.status().Collecting)

		inmemory.Edit(w.Cluster, "site", func(p *corev1alpha1.OverridePolicy) { p.Spec.OverrideRules[0].TargetClusters = nil })
		w.settle()
		assert.Empty(w.t, w.got.Problem)
		assert.Equal(w.t, int64(2), w.status().GoodRevision)
	}, siteRules("first"), withSite(inmemory.Deployment("api")))
}

func TestARefusedTemplateIsAProblemThatShowsNoSecret(t *testing.T) {
	withWeb(t, func(w *workshop) {
		w.Intercept(func(r inmemory.Request) error {
			if r.Resource == "revisiontemplates" && r.Verb == "create" {
				return apierrors.NewBadRequest("cannot take " + string(r.Body))
			}
			return nil
		})
		w.Create(`{apiVersion: v1, kind: Secret, metadata: {name: token, ` + boundToMain + `}, data: {token: c3dvcmRmaXNo}}`)
		w.settle()
		assert.Contains(w.t, w.got.Problem, "secret/token cannot be stored")
		assert.NotContains(w.t, w.got.Problem, "c3dvcmRmaXNo")
		assert.Equal(w.t, []string{"1: settings web"}, w.listed())
	})
}

// owedMigration is a Job that has left the hub, and that oslo has yet to run.
const owedMigration = `{apiVersion: fleet.flotilla.sh/v1alpha1, kind: OwedJob, metadata: {name: migrate}, spec: {
	job: {group: batch, kind: Job, namespace: shop, name: migrate, uid: first}, finished: true, members: [{cluster: oslo}],
	rollout: {policy: {kind: PropagationPolicy, namespace: shop, name: main}}}}`

func TestAnUninstallDropsTheJobsThatAreStillOwed(t *testing.T) {
	tests := map[string][]string{
		"nothing is left": nil,
		"a claim is left": {`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, ` + boundToMain + `}}`},
	}
	for name, documents := range tests {
		t.Run(name, func(t *testing.T) {
			withWeb(t, func(w *workshop) {
				w.Create(owedMigration)
				w.settle()
				require.Equal(w.t, int64(2), w.status().Revision)
				inmemory.Delete[appsv1.Deployment](w.Cluster, "web")
				w.run(10 * time.Second)
				assert.Equal(w.t, []fleetv1alpha1.RolloutJob{{Name: "migrate", UID: "first", Cancelled: true}}, w.status().Jobs)

				inmemory.Delete[fleetv1alpha1.OwedJob](w.Cluster, "migrate")
				w.settle()
				assert.Len(w.t, w.listed(), len(documents))
				assert.Equal(w.t, len(documents) > 0, w.Catalog.Rollout(mainUnit) != nil)
			}, documents...)
		})
	}
}

func TestAUnitOfOneJobLastsUntilEveryMemberHasRunIt(t *testing.T) {
	inWorkshop(t, func(w *workshop) {
		w.run(10 * time.Second)
		assert.Equal(w.t, []fleetv1alpha1.RolloutJob{{Name: "migrate", UID: "first", Revision: 1}}, w.status().Jobs)
		inmemory.Delete[fleetv1alpha1.OwedJob](w.Cluster, "migrate")
		w.settle()
		w.assertNothingStored()
	}, inmemory.Policy(withRollout), owedMigration)
}
