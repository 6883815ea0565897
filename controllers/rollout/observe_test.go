package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide/stages"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// givenAt is when the member got its revision.
var givenAt = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

const (
	allUp      = "observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1"
	rollingOut = "observedGeneration: 2, replicas: 2, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1"
)

// deploymentCopy is at generation 2, and its new pods are of version 7.
func deploymentCopy(status string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, generation: 2, annotations: {deployment.kubernetes.io/revision: "7"}}, status: {` + status + `}}`
}

// deliveredCopy is a changed object that has been written at generation 2, and seen since.
func deliveredCopy(t *testing.T, manifest string, faults ...health.PodFinding) copyFacts {
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &object.Object))
	kind := object.GroupVersionKind()
	config := &corev1alpha1.FederatedTypeConfig{}
	config.Spec.SourceType = corev1alpha1.APIResource{Group: kind.Group, Version: kind.Version, Kind: kind.Kind}
	c := copyFacts{ref: resource.RefOf(object), changed: true, findings: health.Findings{Pods: faults}, findingsComplete: true}
	c.hasPods = runsPods(c.ref.GroupKind, config)
	c.state.Tried, c.state.Status, c.state.Written = true, corev1alpha1.ClusterPropagationOK, deliver.Written{Hash: "h", CopyGeneration: 2}
	c.state.Copy = &catalog.Object{ObjectMeta: metav1.ObjectMeta{Generation: 2}}
	if reportsHealth(c.ref.GroupKind, config) {
		c.reading = read(object, config)
	}
	return c
}

func podFault(reason, version string, made time.Duration) health.PodFinding {
	return health.PodFinding{CopyProblem: corev1alpha1.CopyProblem{Reason: reason, Message: "It is broken.", Pod: "p"}, Version: version, Created: givenAt.Add(made)}
}

// sumUp is as in "known taken Complete".
func sumUp(seen stages.Observation) string {
	words := []string{map[bool]string{true: "known", false: "unknown"}[seen.Known]}
	if seen.Taken {
		words = append(words, "taken")
	}
	if seen.Missing != "" {
		words = append(words, "missing")
	}
	for _, w := range seen.Workloads {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s/%s", w.State, w.Reason), "/"))
	}
	return strings.Join(words, " ")
}

func TestObserveJudgesOnlyThePodsOfTheRevision(t *testing.T) {
	crash := func(version string) []health.PodFinding {
		return []health.PodFinding{podFault(health.ReasonCrashLoop, version, time.Second)}
	}
	const (
		statefulSet = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, generation: 2}, spec: {replicas: 2}, status: {updateRevision: db-b, ` + rollingOut + `}}`
		daemonSet   = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d, generation: 2, annotations: {deprecated.daemonset.template.generation: "2"}},
  status: {observedGeneration: 2, desiredNumberScheduled: 2, currentNumberScheduled: 2, updatedNumberScheduled: 1}}`
		database = `{apiVersion: db.example/v1, kind: Database, metadata: {name: d, generation: 2}, status: {conditions: [{type: Ready, status: "False"}]}}`
	)
	for name, tt := range map[string]struct {
		manifest string
		faults   []health.PodFinding
		want     string
	}{
		"all pods are new and available":     {deploymentCopy(allUp), nil, "Complete"},
		"health of the generation before":    {deploymentCopy(strings.Replace(allUp, "2", "1", 1)), crash("7"), "Progressing/NotObserved"},
		"only an old pod is ready":           {deploymentCopy(rollingOut), nil, "Progressing/RollingOut"},
		"a new pod crashes":                  {deploymentCopy(rollingOut), crash("7"), "Failing/CrashLoopBackOff"},
		"it is ready between two crashes":    {deploymentCopy(allUp), crash("7"), "Failing/CrashLoopBackOff"},
		"an old pod crashes":                 {deploymentCopy(rollingOut), crash("6"), "Progressing/RollingOut"},
		"Recreate has yet to make a new pod": {deploymentCopy("observedGeneration: 2, replicas: 1"), crash("7"), "Progressing/RollingOut"},
		"a new pod finds no node":            {deploymentCopy(rollingOut), []health.PodFinding{podFault(health.ReasonUnschedulable, "7", 0)}, "Progressing/Unschedulable"},
		"a new pod is slow to become ready":  {deploymentCopy(rollingOut), []health.PodFinding{podFault(health.ReasonUnready, "7", 0)}, "Progressing/ContainersNotReady"},
		"a StatefulSet's new pod":            {statefulSet, crash("db-b"), "Failing/CrashLoopBackOff"},
		"a StatefulSet's old pod":            {statefulSet, crash("db-a"), "Progressing/RollingOut"},
		"a DaemonSet's new pod":              {daemonSet, crash("2"), "Failing/CrashLoopBackOff"},
		"a DaemonSet's old pod":              {daemonSet, crash("1"), "Progressing/RollingOut"},
		"an operator's pod made since":       {database, crash("3"), "Failing/CrashLoopBackOff"},
		"an operator's pod made before":      {database, []health.PodFinding{podFault(health.ReasonCrashLoop, "3", -time.Minute)}, "Progressing/NotReady"},
		"a bare pod has failed":              {`{apiVersion: v1, kind: Pod, metadata: {name: p}, status: {phase: Failed}}`, nil, "Failing/Failed"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := memberFacts{entry: fleetv1alpha1.RolloutMember{Since: &metav1.MicroTime{Time: givenAt}}, copies: []copyFacts{deliveredCopy(t, tt.manifest, tt.faults...)}}
			seen := observe(facts)
			assert.Equal(t, "known taken "+tt.want, sumUp(seen))
			assert.Equal(t, tt.manifest == statefulSet, strings.Contains(seen.Workloads[0].Message, "delete it in the member"))
		})
	}
}

func TestObserveTellsWhatIsMissingFromWhatIsNotKnown(t *testing.T) {
	result := func(c *copyFacts, status corev1alpha1.PropagationStatusType, refused bool) {
		c.state.Result = deliver.Result{Status: status, Message: "no", Refused: refused}
	}
	job := func(standing owed.Standing, faults ...health.PodFinding) []jobFacts {
		return []jobFacts{{Standing: standing, changed: true, findings: health.Findings{Pods: faults}}}
	}
	unready := func(f *memberFacts, web *copyFacts, made time.Duration) {
		f.entry.Lapsed = &metav1.MicroTime{Time: givenAt.Add(time.Hour)}
		*web = deliveredCopy(t, deploymentCopy("observedGeneration: 2, replicas: 1, updatedReplicas: 1"), podFault(health.ReasonUnready, "7", made))
	}
	for name, tt := range map[string]struct {
		edit func(f *memberFacts, config, web *copyFacts)
		want string
	}{
		"after a restart":                    {func(_ *memberFacts, config, web *copyFacts) { config.state.Tried, web.state.Tried = false, false }, "unknown missing"},
		"the watch has the older copy":       {func(_ *memberFacts, _, web *copyFacts) { web.state.Copy.Generation = 1 }, "unknown taken missing"},
		"the pods have yet to be listed":     {func(_ *memberFacts, _, web *copyFacts) { web.findingsComplete = false }, "unknown taken missing"},
		"the first write counts at once":     {func(f *memberFacts, _, web *copyFacts) { f.entry.Taken, web.state.Tried = false, false }, "known taken missing"},
		"the member has no ready node":       {func(f *memberFacts, _, _ *copyFacts) { f.lacksNodes = true }, "known taken Progressing/NodeNotReady"},
		"a contested copy gets its edits":    {func(_ *memberFacts, _, web *copyFacts) { web.state.Status = corev1alpha1.Contested }, "known taken Complete"},
		"it runs the pods that are its due":  {func(f *memberFacts, _, _ *copyFacts) { f.mustRunPods = true }, "known taken Complete"},
		"its replicas have been failed over": {func(f *memberFacts, _, _ *copyFacts) { f.mustRunPods, f.copies = true, f.copies[:1] }, "known taken missing"},
		"a write is lost": {func(_ *memberFacts, config, web *copyFacts) {
			config.changed = false
			result(web, corev1alpha1.UpdateFailed, false)
		}, "known missing Progressing/UpdateFailed"},
		"a write is refused, and the workload waits for it": {func(_ *memberFacts, config, web *copyFacts) {
			result(config, corev1alpha1.UpdateFailed, true)
			web.state.Tried = false
		}, "known missing Failing/UpdateFailed"},
		"an override fails": {func(_ *memberFacts, _, web *copyFacts) { result(web, corev1alpha1.ApplyOverridesFailed, false) }, "known taken missing Failing/ApplyOverridesFailed"},
		"what is unchanged can be excused": {func(_ *memberFacts, config, _ *copyFacts) {
			config.changed = false
			result(config, corev1alpha1.AlreadyExists, false)
		}, "known taken Failing/AlreadyExists Complete"},
		"a pod that was ready is not any more": {func(f *memberFacts, _, web *copyFacts) { unready(f, web, 0) }, "known taken Failing/ContainersNotReady"},
		"a pod that scaling has added is slow": {func(f *memberFacts, _, web *copyFacts) { unready(f, web, time.Hour) }, "known taken Progressing/ContainersNotReady"},
		"a Job has yet to be reported":         {func(f *memberFacts, _, _ *copyFacts) { f.jobs = job(owed.Standing{Message: "Soon."}) }, "unknown taken missing Complete Progressing"},
		"a Job has failed":                     {func(f *memberFacts, _, _ *copyFacts) { f.jobs = job(owed.Standing{Known: true, Failed: true}) }, "known taken Complete Failing/JobFailed"},
		"a Job has tries left": {func(f *memberFacts, _, _ *copyFacts) {
			f.jobs = job(owed.Standing{Known: true}, podFault(health.ReasonCrashLoop, "", 0))
		}, "known taken Complete Progressing"},
		"a Job's image is missing": {func(f *memberFacts, _, _ *copyFacts) {
			f.jobs = job(owed.Standing{Known: true}, podFault(health.ReasonImagePull, "", 0))
		}, "known taken Complete Failing/ImagePullBackOff"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := memberFacts{
				entry:  fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberUpdating, Taken: true},
				copies: []copyFacts{deliveredCopy(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}`), deliveredCopy(t, deploymentCopy(allUp))},
			}
			tt.edit(&facts, &facts.copies[0], &facts.copies[1])
			assert.Equal(t, tt.want, sumUp(observe(facts)))
		})
	}
}

func TestAMemberIsFollowedUntilARollbackHasReachedIt(t *testing.T) {
	for name, tt := range map[string]struct {
		entry fleetv1alpha1.RolloutMember
		want  bool
	}{
		"it fell silent with the revision":  {fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberRolledBack, Reached: 3}, true},
		"it was away with a superseded one": {fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberWaiting, Reached: 2}, true},
		"it has taken the good one again":   {fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberRolledBack, Reached: 3, Taken: true}, false},
		"it never had another":              {fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberWaiting}, false},
		"nothing is placed there":           {fleetv1alpha1.RolloutMember{State: fleetv1alpha1.MemberPassedOver, Reason: stages.ReasonIdle, Reached: 3}, false},
	} {
		tt.entry.Revision = 1
		status := &fleetv1alpha1.FleetRolloutStatus{
			Revision: 3, GoodRevision: 1, Members: []fleetv1alpha1.RolloutMember{tt.entry},
			History: []fleetv1alpha1.RevisionSummary{{Revision: 3, Outcome: stages.OutcomeRolledBack}},
		}
		assert.Equal(t, tt.want, followed(status, tt.entry), name)
		assert.Equal(t, !tt.want, atRest(status), name)
	}
}

func TestWhichCopiesRunPods(t *testing.T) {
	for manifest, want := range map[string]int64{
		`{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 3}}`:                                       3,
		`{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0}}`:                                       0,
		`{apiVersion: apps/v1, kind: DaemonSet}`:                                                             1,
		`{apiVersion: apps/v1, kind: DaemonSet, metadata: {generation: 1}, status: {observedGeneration: 1}}`: 0,
		`{apiVersion: batch/v1, kind: CronJob}`:                                                              1,
		`{apiVersion: batch/v1, kind: CronJob, spec: {suspend: true}}`:                                       0,
		`{apiVersion: cert.example/v1, kind: Certificate}`:                                                   0,
	} {
		assert.Equal(t, want, deliveredCopy(t, manifest).reading.pods, manifest)
	}
}
