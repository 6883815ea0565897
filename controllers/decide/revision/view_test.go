package revision_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/seed"
)

// runningShop has web and conf at revision 1, in lima and oslo. pune has that revision too, and nothing of it.
func runningShop(t require.TestingT, more ...string) *viewWorld {
	w := newViewWorld(t)
	w.apply(append([]string{viewDeployment("web", "1", 2, "conf"), viewConfig("conf", "a")}, more...)...)
	w.cut("lima", "oslo", "pune")
	return w
}

func viewClaim(version string) string {
	return `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, labels: {MAIN, version: "` + version + `"}}}`
}

func immediate(document string) string {
	return strings.Replace(document, "metadata: {", "metadata: {annotations: {flotilla.sh/rollout: immediate}, ", 1)
}

func versionRule(target, version string) string {
	return `{targetClusters: ` + target + `, overriders: {jsonpatch: [{operator: replace, path: /metadata/labels/version, value: "` + version + `"}]}}`
}

const (
	viewAutoscaler = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaler, labels: {version: "1"}},
		spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`
	unchanged = "conf=a web=1x2"
)

func TestWhatEachMemberHolds(t *testing.T) {
	worker := viewDeployment("worker", "1", 3)
	limaFirst := []corev1alpha1.RolloutStage{{Name: "canary", ClusterSelector: map[string]string{"ring": "canary"}}}
	hook := func(document string) string {
		return strings.Replace(document, "metadata: {", "metadata: {annotations: {helm.sh/hook: pre-upgrade}, ", 1)
	}
	rename := func(w *viewWorld) { w.apply(viewConfig("conf2", "b"), viewDeployment("web", "2", 2, "conf2")) }
	tests := map[string]struct {
		// with is what revision 1 has beside web and conf.
		with             []string
		story            func(*viewWorld)
		lima, oslo, pune string
	}{
		"an edit reaches nobody before it is in a revision": {
			story: func(w *viewWorld) { w.apply(viewDeployment("web", "2", 2, "conf"), viewConfig("conf", "b"), worker) },
			lima:  unchanged, oslo: unchanged,
		},
		"scaling reaches every revision": {
			story: func(w *viewWorld) {
				w.apply(viewDeployment("web", "2", 2, "conf"))
				w.cut("lima")
				w.apply(viewDeployment("web", "2", 5, "conf"))
			},
			lima: "conf=a web=2x5", oslo: "conf=a web=1x5",
		},
		"shares under Divide reach every revision": {
			story: func(w *viewWorld) {
				w.policy("main", "lima", "oslo").SchedulingMode = corev1alpha1.SchedulingModeDivide
				w.apply(viewDeployment("web", "2", 8, "conf"))
				w.cut("lima")
			},
			lima: "conf=a web=2x4", oslo: "conf=a web=1x4",
		},
		"a follower that the present version has dropped stays": {
			story: func(w *viewWorld) { rename(w); w.cut("lima") },
			lima:  "conf2=b web=2x2", oslo: unchanged,
		},
		"a deleted follower stays": {
			story: func(w *viewWorld) { rename(w); w.remove("configmap/conf"); w.cut("lima") },
			lima:  "conf2=b web=2x2", oslo: unchanged,
		},
		"a deleted workload stays at its last scale, and reaches no member that never had it": {
			with: []string{worker},
			story: func(w *viewWorld) {
				w.apply(viewDeployment("worker", "1", 7))
				w.remove("deployment/worker")
				w.cut("lima")
			},
			lima: unchanged, oslo: unchanged + " worker=1x7",
		},
		"a new member gets all of its revision, and loses that at its turn": {
			with: []string{worker},
			story: func(w *viewWorld) {
				rename(w)
				w.remove("deployment/worker", "configmap/conf")
				w.cut("lima", "oslo")
				w.policy("main", "lima", "oslo", "pune")
				assert.Equal(w.t, unchanged+" worker=1x3", w.holds("pune"))
				w.give(2, "pune")
			},
			lima: "conf2=b web=2x2", oslo: "conf2=b web=2x2", pune: "conf2=b web=2x2",
		},
		"a member that is dropped does not wait for its turn": {
			story: func(w *viewWorld) { rename(w); w.cut("lima"); w.policy("main", "lima", "pune") },
			lima:  "conf2=b web=2x2", pune: unchanged,
		},
		"an old follower leaves with a workload that only passed through": {
			story: func(w *viewWorld) {
				rename(w)
				w.cut("lima")
				w.policy("main", "lima", "oslo", "pune")
				w.policy("main", "lima", "oslo")
			},
			lima: "conf2=b web=2x2", oslo: unchanged,
		},
		"a rollback removes what was added and brings back what was deleted": {
			with: []string{worker},
			story: func(w *viewWorld) {
				rename(w)
				w.remove("deployment/worker", "configmap/conf")
				w.cut("lima")
				w.give(1, "lima")
			},
			lima: unchanged + " worker=1x3", oslo: unchanged + " worker=1x3",
		},
		"a rollback neither removes nor reverts a claim": {
			with: []string{viewClaim("1")},
			story: func(w *viewWorld) {
				w.apply(viewClaim("2"), strings.Replace(viewClaim("1"), "name: data", "name: more", 1))
				w.cut("lima")
				w.give(1, "lima")
			},
			lima: "conf=a data=2 more=1 web=1x2", oslo: "conf=a data=1 web=1x2",
		},
		"an immediate follower gets edits while only an older revision needs it": {
			with: []string{immediate(viewConfig("conf", "a"))},
			story: func(w *viewWorld) {
				rename(w)
				w.cut("lima")
				w.apply(immediate(viewConfig("conf", "z")))
			},
			lima: "conf2=b web=2x2", oslo: "conf=z web=1x2",
		},
		"an undo brings back an immediate follower, and the next revision clears it away": {
			with: []string{immediate(viewConfig("conf", "a"))},
			story: func(w *viewWorld) {
				rename(w)
				w.cut("lima", "oslo")
				require.Nil(w.t, w.Objects[w.ref("configmap/conf")])
				w.give(1, "lima", "oslo")
				w.give(2, "lima")
			},
			lima: "conf2=b web=2x2", oslo: unchanged,
		},
		"a workload outside the unit gets the follower that it shares, and keeps it through a rollback": {
			story: func(w *viewWorld) {
				rename(w)
				w.apply(strings.Replace(viewDeployment("other", "1", 1, "conf2"), "MAIN", "PLAIN", 1))
				w.cut("lima")
				w.give(1, "lima")
			},
			lima: "conf2=b conf=a other=1x1 web=1x2", oslo: "conf2=b conf=a other=1x1 web=1x2",
		},
		"a Secret that its own policy confines follows no revision beyond that": {
			story: func(w *viewWorld) {
				w.policy("plain", "lima")
				w.apply(`{apiVersion: v1, kind: Secret, metadata: {name: key, labels: {PLAIN, version: "1"}}}`,
					strings.Replace(viewDeployment("web", "2", 2, "conf"), "envFrom: [", "envFrom: [{secretRef: {name: key}}, ", 1))
				w.cut("lima", "oslo")
				w.apply(viewDeployment("web", "3", 2, "conf"))
				w.cut()
			},
			lima: "conf=a key=1 web=2x2", oslo: "conf=a web=2x2",
		},
		"a revision's override rules go by the member's present labels": {
			story: func(w *viewWorld) {
				w.overrides(versionRule("{clusterSelector: {site: far}}", "old"))
				w.apply(labelled(viewDeployment("web", "1", 2, "conf"), "SITES"))
				w.cut("lima", "oslo")
				w.overrides(versionRule("{}", "new"))
				w.cut("lima")
				assert.Equal(w.t, unchanged, w.holds("oslo"))
				w.cluster("oslo").Labels = map[string]string{"site": "far"}
				w.settle()
			},
			lima: "conf=a web=newx2", oslo: "conf=a web=oldx2",
		},
		"an override that only scales does not wait": {
			story: func(w *viewWorld) {
				w.overrides(`{overriders: {jsonpatch: [{operator: replace, path: /spec/replicas, value: 3}]}}`)
				w.apply(labelled(viewDeployment("web", "1", 2, "conf"), "SITES"))
				w.cut("lima", "oslo")
				w.overrides(`{overriders: {jsonpatch: [{operator: replace, path: /spec/replicas, value: 4}]}}, ` + versionRule("{}", "new"))
			},
			lima: "conf=a web=1x4", oslo: "conf=a web=1x4",
		},
		"an override that fails does not keep an older revision from being scaled": {
			story: func(w *viewWorld) {
				w.overrides(`{overriders: {jsonpatch: [{operator: replace, path: /spec/absent/field, value: 3}]}}`)
				w.apply(labelled(viewDeployment("web", "1", 6, "conf"), "SITES"))
				w.cut()
			},
			lima: "conf=a web=1x6", oslo: "conf=a web=1x6",
		},
		"an autoscaler stays with a deleted workload": {
			with:  []string{viewAutoscaler, worker},
			story: func(w *viewWorld) { w.remove("deployment/web"); w.cut("lima") },
			lima:  "worker=1x3", oslo: "conf=a scaler=1 web=1x2 worker=1x3",
		},
		"a deleted autoscaler sets the replicas until it goes": {
			with: []string{viewAutoscaler},
			story: func(w *viewWorld) {
				w.remove("horizontalpodautoscaler/scaler")
				w.apply(viewDeployment("web", "1", 5, "conf"))
				w.cut("lima")
			},
			lima: "conf=a web=1x5", oslo: "conf=a scaler=1 web=1x2",
		},
		"a new autoscaler sets no replicas before it comes": {
			story: func(w *viewWorld) {
				w.apply(viewAutoscaler)
				w.cut("lima")
				w.apply(viewDeployment("web", "1", 5, "conf"))
			},
			lima: "conf=a scaler=1 web=1x2", oslo: "conf=a web=1x5",
		},
		"a hook goes at once to its first stage, and its deletion waits for no turn": {
			story: func(w *viewWorld) {
				w.policy("main", "lima", "oslo").Rollout.Stages = limaFirst
				w.cluster("lima").Labels = limaFirst[0].ClusterSelector
				w.apply(hook(labelled(viewConfig("schema", "1"), "MAIN")))
				assert.Equal(w.t, []string{"conf=a schema=1 web=1x2", unchanged}, []string{w.holds("lima"), w.holds("oslo")})
				w.cut("lima", "oslo")
				w.remove("configmap/schema")
			},
			lima: unchanged, oslo: unchanged,
		},
		"a hook that is a bare Pod runs only in its first stage, since no member can owe it": {
			story: func(w *viewWorld) {
				w.policy("main", "lima", "oslo").Rollout.Stages = limaFirst
				w.cluster("lima").Labels = limaFirst[0].ClusterSelector
				w.apply(hook(viewConfig("schema", "1")),
					hook(`{apiVersion: v1, kind: Pod, metadata: {name: run, labels: {MAIN, version: "1"}}, spec: {containers: [{name: app, envFrom: [{configMapRef: {name: schema}}]}]}}`))
				assert.Equal(w.t, unchanged, w.holds("oslo"))
				w.cut("lima", "oslo")
			},
			lima: "conf=a run=1 schema=1 web=1x2", oslo: "conf=a schema=1 web=1x2",
		},
		"an unjoin takes what only a revision accounts for": {
			with: []string{worker},
			story: func(w *viewWorld) {
				w.remove("deployment/worker")
				w.cut("lima")
				w.give(1, "lima")
				w.cluster("lima").DeletionTimestamp = &metav1.Time{}
				w.deliver()
			},
			oslo: unchanged + " worker=1x3",
		},
		"a deleted object whose kind is switched off does not wait for a turn that never comes": {
			with: []string{worker},
			story: func(w *viewWorld) {
				w.remove("configmap/conf")
				delete(w.Types, resource.ConfigMapKind)
				w.deliver()
			},
			lima: "web=1x2 worker=1x3", oslo: "web=1x2 worker=1x3",
		},
		"a member that loses its entry loses no copy": {
			story: func(w *viewWorld) {
				w.apply(viewDeployment("web", "2", 2, "conf"))
				w.rollout = nil
				w.deliver()
			},
			lima: unchanged, oslo: unchanged,
		},
		"a federated object that is missing for a moment is no order": {
			story: func(w *viewWorld) {
				w.rollout.Status.Members[0].Revision, w.rollout.Status.Members[0].Leaving = 0, []int64{1}
				delete(w.Objects, w.ref("deployment/web"))
				assert.Nil(w.t, w.view("lima", w.ref("deployment/web")).Federated)
			},
			lima: unchanged, oslo: unchanged,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			w := runningShop(t, tt.with...)
			tt.story(w)
			assert.Equal(t, []string{tt.lima, tt.oslo, tt.pune}, []string{w.holds("lima"), w.holds("oslo"), w.holds("pune")})
		})
	}
}

func TestAViewIsTheStoredObjectWhereverThatServes(t *testing.T) {
	w := runningShop(t, labelled(viewConfig("unstaged", "a"), "PLAIN"))
	unstaged, conf := w.ref("configmap/unstaged"), w.ref("configmap/conf")
	assert.Equal(t, revision.View{Federated: w.Objects[unstaged]}, w.view("lima", unstaged))

	before := w.view("oslo", conf)
	assert.Same(t, w.Objects[conf], before.Federated)
	w.apply(viewDeployment("web", "2", 2, "conf"))
	w.cut("oslo")
	assert.Equal(t, before.Key(), w.view("oslo", conf).Key(), "a revision that does not touch it")
}

func TestANameThatIsUsedAgainKeepsItsCopyUntilTheContentIsThePresentOne(t *testing.T) {
	w := runningShop(t)
	web := w.ref("deployment/web")
	uid := func(member string) string {
		return w.copies[member][web].GetAnnotations()[corev1alpha1.SourceUIDAnnotation]
	}
	first := uid("oslo")

	w.remove("deployment/web")
	w.apply(viewDeployment("web", "2", 2, "conf"))
	w.cut("lima")
	assert.Equal(t, []string{string(w.Sources[web].GetUID()), first}, []string{uid("lima"), uid("oslo")})
	assert.True(t, w.view("oslo", web).HoldsRemovals())

	w.apply(viewDeployment("web", "1", 2, "conf"))
	assert.Equal(t, string(w.Sources[web].GetUID()), uid("oslo"))
	assert.False(t, w.view("oslo", web).HoldsRemovals())
}

func TestPodsRestartForTheConfigurationOfTheirOwnRevision(t *testing.T) {
	w := runningShop(t)
	stamp := func(member string) string {
		return resource.StringAt(w.copies[member][w.ref("deployment/web")].Object, "spec", "template", "metadata", "annotations", decide.ConfigStampAnnotation)
	}
	w.apply(viewConfig("conf", "b"))
	w.cut("lima")
	assert.NotEmpty(t, stamp("lima"))
	assert.Empty(t, stamp("oslo"))

	w.give(1, "lima")
	w.remove("configmap/conf")
	w.cut()
	assert.Equal(t, []string{"", ""}, []string{stamp("lima"), stamp("oslo")})
}

func TestAHookThatAWorkloadUsesIsStagedLikeAnyOtherObject(t *testing.T) {
	hook := func(document string) string {
		return strings.Replace(document, "metadata: {", "metadata: {annotations: {helm.sh/hook: pre-upgrade}, ", 1)
	}
	w := runningShop(t, hook(viewConfig("conf", "a")))
	canary := map[string]string{"ring": "canary"}
	w.policy("main", "lima", "oslo").Rollout.Stages = []corev1alpha1.RolloutStage{{Name: "canary", ClusterSelector: canary}}
	w.cluster("lima").Labels = canary
	expect := func(lima, oslo string) {
		t.Helper()
		for member, want := range map[string]string{"lima": lima, "oslo": oslo} {
			got := w.holds(member)
			if resource.StringAt(w.copies[member][w.ref("deployment/web")].Object, "spec", "template", "metadata", "annotations", decide.ConfigStampAnnotation) != "" {
				got += " restarted"
			}
			assert.Equal(t, want, got, member)
		}
	}

	// Helm deletes a hook before it makes it again.
	w.remove("configmap/conf")
	expect(unchanged, unchanged)
	w.apply(hook(viewConfig("conf", "b")))
	expect(unchanged, unchanged)
	require.Equal(t, revision.StepRevise, w.survey().Pending().Step)
	w.cut("lima")
	expect("conf=b web=1x2 restarted", unchanged)
	assert.False(t, revision.Restores(w.revisions[1], w.revisions[0]), "it would skip every gate")
	w.give(1, "lima")
	expect(unchanged, unchanged)

	w.apply(hook(`{apiVersion: v1, kind: Pod, metadata: {name: run, labels: {MAIN, version: "1"}}, spec: {containers: [{name: app, envFrom: [{configMapRef: {name: conf}}]}]}}`))
	expect("conf=b run=1 web=1x2", unchanged)
	w.give(2, "lima")
	expect("conf=b run=1 web=1x2 restarted", unchanged)
}

func TestARollbackLeavesWhatTheHubOnlyAdopted(t *testing.T) {
	w := runningShop(t)
	w.apply(viewDeployment("worker", "1", 1))
	w.cut("lima")
	w.rollout.Status.Members[0].Revision, w.rollout.Status.Members[0].Leaving = 1, []int64{2}

	view := w.view("lima", w.ref("deployment/worker"))
	require.True(t, view.TakenBack)
	assert.False(t, decide.Orphans(view.Federated, "lima", &metav1.ObjectMeta{}))
	assert.True(t, decide.Orphans(view.Federated, "lima", &metav1.ObjectMeta{Annotations: map[string]string{corev1alpha1.AdoptedAnnotation: "true"}}))
}

// Whatever happens on the hub, a member holds just what the hub had when its revision was made: nothing newer, and nothing less.
func TestAMemberHoldsExactlyItsRevision(t *testing.T) {
	workloads, configs, members := []string{"web", "worker"}, []string{"conf", "more"}, []string{"lima", "oslo"}
	seed.Check(t, func(t *rapid.T) {
		// The anchor keeps the unit from ending.
		w := runningShop(t, labelled(viewConfig("anchor", "a"), "MAIN"))
		present := func() map[string]string {
			versions := map[string]string{}
			for ref, federated := range w.Objects {
				if len(federated.GetSpec().Placements) > 0 {
					versions[ref.Name] = w.Sources[ref].GetLabels()["version"]
				}
			}
			return versions
		}
		cut := []map[string]string{present()}
		version, scale := rapid.SampledFrom([]string{"1", "2", "a"}), map[string]int64{"web": 2}

		for range rapid.IntRange(1, 10).Draw(t, "steps") {
			switch rapid.SampledFrom([]string{"workload", "config", "delete", "cut", "give"}).Draw(t, "step") {
			case "workload":
				name, replicas := rapid.SampledFrom(workloads).Draw(t, "name"), rapid.IntRange(1, 3).Draw(t, "replicas")
				w.apply(viewDeployment(name, version.Draw(t, "version"), replicas, rapid.SliceOfDistinct(rapid.SampledFrom(configs), rapid.ID).Draw(t, "uses")...))
				scale[name] = int64(replicas)
			case "config":
				w.apply(viewConfig(rapid.SampledFrom(configs).Draw(t, "name"), version.Draw(t, "version")))
			case "delete":
				w.remove(rapid.SampledFrom([]string{"deployment/web", "deployment/worker", "configmap/conf", "configmap/more"}).Draw(t, "name"))
			case "cut":
				cut = append(cut, present())
				w.cut(rapid.SliceOfDistinct(rapid.SampledFrom(members), rapid.ID).Draw(t, "members")...)
			case "give":
				w.give(rapid.Int64Range(1, int64(len(cut))).Draw(t, "revision"), rapid.SampledFrom(members).Draw(t, "member"))
			}

			for i, member := range members {
				var want []string
				versions := cut[w.rollout.Status.Members[i].Revision-1]
				for _, name := range slices.Sorted(maps.Keys(versions)) {
					text := name + "=" + versions[name]
					if replicas, scaled := scale[name]; scaled {
						text += fmt.Sprint("x", replicas)
					}
					want = append(want, text)
				}
				require.Equal(t, strings.Join(want, " "), w.holds(member), member)
			}
			require.Empty(t, w.holds("pune"))
		}
	})
}
