package rollout

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	inmemory "github.com/flotilla-sh/flotilla/test/memory"
)

const (
	boundToMain = `labels: {` + corev1alpha1.PropagationPolicyNameLabel + `: main}`
	settingsMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: a}}`
	withRollout = "schedulingMode: Duplicate, rollout: {}"
)

var mainUnit = resource.Ref{GroupKind: resource.RolloutKind, Namespace: inmemory.Namespace, Name: "main"}

// promptFleet carries out every withdrawal at once.
type promptFleet struct{}

func (promptFleet) State(name string, _ resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: !resource.IsPlaced(federated.GetSpec(), name)}}
}
func (promptFleet) Removal(string, *fleetv1alpha1.Removal) deliver.CopyState {
	return deliver.CopyState{Reachable: true, Tried: true, Result: deliver.Result{Gone: true}}
}
func (promptFleet) Subscribe(func(resource.Ref, queue.Priority)) {}
func (promptFleet) Backlog() int                                 { return 0 }
func (promptFleet) Get(string) (*member.Member, bool)            { return nil, false }
func (promptFleet) Claims(_, _ string) decide.Claims {
	return decide.Claims{State: decide.ClaimsCurrent}
}
func (promptFleet) OnClaims(func(_, _ string))        {}
func (promptFleet) OnUnschedulable(func(_, _ string)) {}

// workshop is a hub with federate, a reviser and the stage machine, whose members lima and oslo complete whatever they are given.
type workshop struct {
	*inmemory.Hub
	t       *testing.T
	reviser *reviser
	// got is the last pass's, and begun has that of the pass which first named each revision.
	got   revised
	begun map[int64]revised
	// uncleaned keeps the members from removing what they have left.
	uncleaned bool
}

// inWorkshop runs a test on a fake clock. It begins once the documents have been federated, before the first pass.
func inWorkshop(t *testing.T, test func(w *workshop), documents ...string) {
	synctest.Test(t, func(t *testing.T) {
		hub := inmemory.NewHub(t, append([]string{inmemory.Member("lima"), inmemory.Member("oslo")}, documents...)...)
		federator := &federate.Controller{
			Catalog: hub.Catalog, Copies: promptFleet{}, Fleet: promptFleet{}, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems,
			Settings: decide.Settings{HubStarted: time.Now(), FailoverAfter: time.Minute},
		}
		inmemory.Run(t, federator.Start)
		inmemory.Pass(time.Second)
		test(&workshop{Hub: hub, t: t, reviser: &reviser{catalog: hub.Catalog, hub: hub.Client, federating: federator.Busy}, begun: map[int64]revised{}})
	})
}

// withWeb is inWorkshop with revision 1 complete. It has Deployment web, ConfigMap settings and the documents.
func withWeb(t *testing.T, test func(w *workshop), documents ...string) {
	inWorkshop(t, func(w *workshop) {
		// The first write through a Go type adds empty fields, as an API server would have.
		w.setImage("app")
		w.settle()
		require.Equal(w.t, int64(1), w.status().GoodRevision)
		test(w)
	}, append(documents, inmemory.Policy(withRollout), inmemory.Deployment("web"), settingsMap)...)
}

// run makes a pass every quarter of a second.
func (w *workshop) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		inmemory.Pass(lagRetry)
		_ = w.pass() // A refused write shows in what is stored.
	}
	synctest.Wait()
}

// settle runs for long enough to take an edit through the stages.
func (w *workshop) settle() { w.run(5 * time.Second) }

func (w *workshop) restart() {
	w.reviser = &reviser{catalog: w.Catalog, hub: w.Client, federating: w.reviser.federating}
}

func (w *workshop) pass() (err error) {
	ctx := w.t.Context()
	if w.got, err = w.reviser.revise(ctx, mainUnit); w.got.Rollout == nil {
		return err
	}
	got := w.got
	in := stages.Input{Rollout: got.Rollout, Status: got.Status, Strategy: &corev1alpha1.RolloutStrategy{}, Ended: got.Ended, Now: time.Now()}
	if got.Latest != nil {
		in.Latest = stages.Revision{Number: got.Latest.Spec.Revision, Baseline: got.Baseline, Restores: got.SameAsGood}
		if in.Latest.Number > got.Status.Revision {
			w.begun[in.Latest.Number] = got
		}
	}
	for _, cluster := range w.Catalog.Members() {
		entry, _ := resource.RolloutEntry(got.Rollout, cluster)
		web := stages.Workload{Name: "Deployment web", Changed: true, Replicas: 1, State: health.Complete}
		m := stages.Member{Cluster: cluster, RunsChanged: true, Observed: stages.Observation{Known: true, Revision: entry.Revision, Taken: true, Workloads: []stages.Workload{web}}}
		if !w.uncleaned {
			m.Left = entry.Leaving
		}
		in.Members = append(in.Members, m)
	}
	next := got.Rollout.DeepCopy()
	if next.Status = stages.Next(in).Status; !equality.Semantic.DeepEqual(next.Status, got.Rollout.Status) {
		if err := w.reviser.seen(ctx, next, w.Client.Status().Update(ctx, next)); err != nil {
			return err
		}
	}
	return w.reviser.tidy(ctx, mainUnit, got)
}

func (w *workshop) status() fleetv1alpha1.FleetRolloutStatus {
	w.t.Helper()
	rollout := w.Catalog.Rollout(mainUnit)
	require.NotNil(w.t, rollout)
	return rollout.Status
}

// listed describes the stored revisions, as "1: settings web".
func (w *workshop) listed() (lines []string) {
	for _, stored := range w.Catalog.Revisions(mainUnit) {
		line := fmt.Sprintf("%d:", stored.Spec.Revision)
		for _, entry := range stored.Spec.Objects {
			line += " " + entry.Name
		}
		lines = append(lines, line)
	}
	return lines
}

// entry returns a stored revision, and its entry for an object.
func (w *workshop) entry(number int64, name string) (*fleetv1alpha1.FleetRevision, fleetv1alpha1.RevisionObject) {
	w.t.Helper()
	for _, stored := range w.Catalog.Revisions(mainUnit) {
		for _, entry := range stored.Spec.Objects {
			if stored.Spec.Revision == number && entry.Name == name {
				return stored, entry
			}
		}
	}
	require.FailNow(w.t, "not listed", "revision %d has no %s: %v", number, name, w.listed())
	return nil, fleetv1alpha1.RevisionObject{}
}

// template returns the JSON of an object in a revision.
func (w *workshop) template(number int64, name string) string {
	w.t.Helper()
	_, entry := w.entry(number, name)
	stored := w.Catalog.RevisionTemplate(inmemory.Namespace, entry.Template)
	require.NotNil(w.t, stored, "the template of %s in revision %d", name, number)
	return string(stored.Spec.Template.Raw)
}

func (w *workshop) setImage(image string) {
	inmemory.Edit(w.Cluster, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
}

func (w *workshop) setData(name, mode string) {
	inmemory.Edit(w.Cluster, name, func(c *corev1.ConfigMap) { c.Data = map[string]string{"mode": mode} })
}

func (w *workshop) setRollout(strategy *corev1alpha1.RolloutStrategy) {
	inmemory.Edit(w.Cluster, "main", func(p *corev1alpha1.PropagationPolicy) { p.Spec.Rollout = strategy })
}

func (w *workshop) setPaused(paused bool) {
	inmemory.Edit(w.Cluster, "main", func(r *fleetv1alpha1.FleetRollout) { r.Spec.Paused = paused })
}

// siteRules is override policy "site", which labels the copies in oslo.
func siteRules(value string) string {
	return `{kind: OverridePolicy, metadata: {name: site}, spec: {overrideRules: [
		{targetClusters: {clusters: [oslo]}, overriders: {labels: [{operator: addIfAbsent, value: {site: ` + value + `}}]}}]}}`
}

func (w *workshop) setSite(value string) {
	inmemory.Edit(w.Cluster, "site", func(p *corev1alpha1.OverridePolicy) {
		p.Spec.OverrideRules[0].Overriders.Labels[0].Value["site"] = value
	})
}

// withSite binds the first object with labels in a document to override policy "site".
func withSite(document string) string {
	return strings.Replace(document, "labels: {", "labels: {"+corev1alpha1.OverridePolicyNameLabel+": site, ", 1)
}

// boundMap is a ConfigMap that is bound to policy "main". more is the rest of its metadata.
func boundMap(name, more string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {name: ` + name + `, ` + boundToMain + `, ` + more + `}, data: {mode: a}}`
}
