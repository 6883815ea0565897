package owed

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const everywhere = `placements: [{controller: scheduler, placement: [{cluster: lima}, {cluster: oslo}, {cluster: pune}]}]`

// shop is a hub with the members lima, oslo and pune, and a controller that can be restarted. The test stands in for the other controllers.
type shop struct {
	*memory.Hub
	t          *testing.T
	controller *Controller
	stop       func()

	mu     sync.Mutex
	notify func(resource.Ref, queue.Priority)
	// runs and copies are what the members report, by "member/job".
	runs   map[string]string
	copies map[string]*catalog.Object
}

// inShop runs a test on a fake clock, with oslo away.
func inShop(t *testing.T, test func(s *shop)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{Hub: memory.NewHub(t, memory.Member("lima"), memory.Member("oslo"), memory.Member("pune")), t: t}
		s.SetReady("oslo", corev1.ConditionFalse)
		s.start()
		defer func() { s.stop() }()
		test(s)
	})
}

// start begins with no word from any member.
func (s *shop) start() {
	s.runs, s.copies = map[string]string{}, map[string]*catalog.Object{}
	ctx, cancel := context.WithCancel(s.t.Context())
	s.controller = New(ctx, s.Catalog, s, s.Client, s.Problems)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, s.controller.Start(ctx)) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	memory.Pass(time.Second)
}

func (s *shop) State(member string, ref resource.Ref, _ corev1alpha1.GenericFederatedObject) deliver.CopyState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return deliver.CopyState{Copy: s.copies[member+"/"+ref.Name]}
}

func (s *shop) Run(member string, owed *fleetv1alpha1.OwedJob) (fleetv1alpha1.MemberStatus, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reason, known := s.runs[member+"/"+owed.Name]
	return fleetv1alpha1.MemberStatus{Cluster: member, Reason: reason}, known
}

func (s *shop) Subscribe(notify func(resource.Ref, queue.Priority)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notify = notify
}

func jobRef(name string) resource.Ref {
	return resource.Ref{GroupKind: resource.JobKind, Namespace: memory.Namespace, Name: name}
}

// reports has a member tell how its run of the latest owed Job of a name stands.
func (s *shop) reports(member, job, reason string) {
	owed := s.latest(job)
	s.mu.Lock()
	s.runs[member+"/"+owed.Name] = reason
	s.notify(jobRef(job), queue.Normal)
	s.mu.Unlock()
	memory.Pass(time.Second)
}

// add stores a source, and its federated object with more of its spec, unless that is empty.
func (s *shop) add(document, spec string) {
	source := &unstructured.Unstructured{}
	require.NoError(s.t, yaml.Unmarshal([]byte(strings.ReplaceAll(document, "\t", " ")), &source.Object))
	if !strings.HasPrefix(source.GetKind(), "Cluster") {
		source.SetNamespace(memory.Namespace)
	}
	plural, _ := meta.UnsafeGuessKindToResource(source.GroupVersionKind())
	source, err := s.Dynamic.Resource(plural).Namespace(source.GetNamespace()).Create(s.t.Context(), source, metav1.CreateOptions{})
	require.NoError(s.t, err)
	if spec != "" {
		s.decide(source, spec)
	}
}

func (s *shop) decide(source *unstructured.Unstructured, spec string) {
	federated := resource.NewFederated(source.GetNamespace(), source.GetName()+"-"+strings.ToLower(source.GetKind()))
	federated.SetAnnotations(map[string]string{corev1alpha1.SourceUIDAnnotation: string(source.GetUID())})
	require.NoError(s.t, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(spec, "\t", " ")+"}"), federated.GetSpec()))
	var err error
	federated.GetSpec().Template.Raw, err = source.MarshalJSON()
	require.NoError(s.t, err)
	require.NoError(s.t, s.Client.Create(s.t.Context(), federated))
	memory.Pass(time.Second)
}

// job is the YAML of a Job with more of its metadata and of its pod.
func job(name, metadata, pod string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, %s}, spec: {template: {spec: {containers: [{name: app, image: app}], %s}}}}`, name, metadata, pod)
}

func helmHook(name, events string) string {
	return job(name, fmt.Sprintf(`annotations: {helm.sh/hook: %q}`, events), "")
}

// settle asks whether a Job's end may be shown.
func (s *shop) settle(name string, end End) (bool, error) {
	end.UID = memory.Get[batchv1.Job](s.Cluster, name).UID
	return s.controller.Settle(s.t.Context(), jobRef(name), end)
}

// end ends a Job as the status controller does.
func (s *shop) end(name string, end End) {
	stored, err := s.settle(name, end)
	require.NoError(s.t, err)
	require.True(s.t, stored)
	kind := batchv1.JobComplete
	if len(end.Failed) > 0 {
		kind = batchv1.JobFailed
	}
	s.showEnd(name, kind)
}

func (s *shop) showEnd(name string, kind batchv1.JobConditionType) {
	memory.Edit(s.Cluster, name, func(job *batchv1.Job) {
		job.Status.Conditions = []batchv1.JobCondition{{Type: kind, Status: corev1.ConditionTrue}}
	})
	memory.Pass(time.Second)
}

var withoutOslo = End{Completed: []string{"lima", "pune"}, Missed: []string{"oslo"}}

// missed takes a Job from its creation to its deletion, while oslo is away.
func (s *shop) missed(name, document string) {
	s.add(document, everywhere)
	s.end(name, withoutOslo)
	s.remove(name)
}

func (s *shop) remove(job string) {
	memory.Delete[batchv1.Job](s.Cluster, job)
	memory.Delete[corev1alpha1.FederatedObject](s.Cluster, job+"-job")
	memory.Pass(time.Second)
}

// all returns the OwedJobs, oldest first.
func (s *shop) all() []fleetv1alpha1.OwedJob {
	var list fleetv1alpha1.OwedJobList
	require.NoError(s.t, s.Client.List(s.t.Context(), &list))
	slices.SortFunc(list.Items, func(a, b fleetv1alpha1.OwedJob) int { return resource.CompareAge(&a, &b) })
	return list.Items
}

func (s *shop) latest(job string) *fleetv1alpha1.OwedJob {
	for _, owed := range slices.Backward(s.all()) {
		if owed.Spec.Job.Name == job {
			return &owed
		}
	}
	require.FailNow(s.t, "nobody owes "+job)
	return nil
}

// expect compares the OwedJobs, each as "job[ finished]: member[=state]...".
func (s *shop) expect(want ...string) {
	s.t.Helper()
	var got []string
	for _, owed := range s.all() {
		line := owed.Spec.Job.Name
		if owed.Spec.Finished {
			line += " finished"
		}
		line += ":"
		for _, debt := range owed.Spec.Members {
			line += " " + debt.Cluster
			for _, state := range owed.Status.Members {
				if state.Cluster == debt.Cluster {
					line += "=" + state.Reason
				}
			}
		}
		got = append(got, line)
	}
	assert.Equal(s.t, want, got)
}

func (s *shop) skip(job string) {
	memory.Edit(s.Cluster, s.latest(job).Name, func(owed *fleetv1alpha1.OwedJob) { owed.Spec.Members[0].Skipped = true })
	memory.Pass(time.Second)
}

// record is one revision of release "web", whose hook is the Job "migrate".
type record struct {
	kind, namespace   string
	version           int
	status, installed string
	// deleteHook is the phase of a pre-delete hook.
	deleteHook string
}

func (r record) object(t *testing.T) client.Object {
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := fmt.Fprintf(writer, `{"info": {"first_deployed": %q, "status": %q}, "config": {"password": "hunter2"}, "hooks": [
		{"name": "migrate", "kind": "Job", "manifest": "metadata:\n  name: migrate\n  namespace: shop", "events": ["pre-upgrade"], "last_run": {"phase": "Running"}},
		{"name": "backup", "kind": "Job", "events": ["pre-delete"], "last_run": {"phase": %q}}]}`, r.installed, r.status, r.deleteHook)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	text := base64.StdEncoding.EncodeToString(zipped.Bytes())
	head := metav1.ObjectMeta{Namespace: r.namespace, Name: fmt.Sprintf("sh.helm.release.v1.web.v%d", r.version), Labels: map[string]string{
		"owner": "helm", "name": "web", "status": r.status, "version": fmt.Sprint(r.version),
	}}
	if r.kind == "ConfigMap" {
		return &corev1.ConfigMap{ObjectMeta: head, Data: map[string]string{"release": text}}
	}
	return &corev1.Secret{ObjectMeta: head, Data: map[string][]byte{"release": []byte(text)}}
}

// helm is what Helm does to the records of one release.
type helm struct {
	*shop
	kind, namespace string
}

func (h helm) write(r record) {
	r.kind, r.namespace = h.kind, h.namespace
	if h.Client.Update(h.t.Context(), r.object(h.t)) != nil {
		require.NoError(h.t, h.Client.Create(h.t.Context(), r.object(h.t)))
	}
}

func (h helm) purge(versions ...int) {
	for _, version := range versions {
		require.NoError(h.t, h.Client.Delete(h.t.Context(), record{kind: h.kind, namespace: h.namespace, version: version}.object(h.t)))
	}
}
