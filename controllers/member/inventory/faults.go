package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	// faultBatch lets the pods of one workload, which fail together, share a pass.
	faultBatch = time.Second
	// Owners and events are asked for, not watched, since only pods in trouble need them. An answer is kept for so long.
	ownerLifetime, eventsLifetime = time.Minute, 10 * time.Second
	passTimeout                   = 20 * time.Second
	// longestOwnerChain ends a walk along owners that form a circle.
	longestOwnerChain = 10
)

// faults holds what is wrong with a member's pods and Jobs. Its queue has the namespaces to go over.
type faults struct {
	queue *queue.Queue[string]
	// owners holds the ownerReading of each owner by its UID, and events a namespace's events by pod.
	owners, events *cache.Expiring
	// failingSince has the namespaces whose passes fail. Only the queue's one worker uses it.
	failingSince map[string]time.Time

	mu sync.RWMutex
	// found leaves out the namespaces in which nothing is wrong.
	found map[string]map[identity]health.Findings
	// started says that the first pass has been planned. unsure are the namespaces that await it, or whose last pass lacked an answer.
	started bool
	unsure  sets.Set[string]
}

// ownerReading is what the member said of a pod's owner, or of one further up.
type ownerReading struct {
	owner *metav1.OwnerReference
	// revision is a ReplicaSet's. It changes when a Deployment goes back to that, so a pod made after readFor has it read again.
	revision string
	readFor  time.Time
}

// Findings returns what is wrong with the pods and Jobs that descend from an object, or with a pod itself.
// complete is false while there may be more, as just after a start.
func (i *Inventory) Findings(ref resource.Ref, uid types.UID) (found health.Findings, complete bool) {
	f, id := &i.faults, identity{ref, uid}
	current := i.pods.State().Current()
	f.mu.RLock()
	defer f.mu.RUnlock()
	if ref.Namespace != "" {
		return f.found[ref.Namespace][id], current && f.started && !f.unsure.Has(ref.Namespace)
	}
	for _, namespace := range slices.Sorted(maps.Keys(f.found)) {
		for _, fault := range f.found[namespace][id].Pods {
			found = withFault(found, fault, "", "")
		}
	}
	return found, current && f.started && len(f.unsure) == 0
}

// judgeNamespace brings a namespace's findings up to date. The empty namespace stands for a change in what the caches know.
func (i *Inventory) judgeNamespace(ctx context.Context, namespace string, _ queue.Priority) (time.Duration, error) {
	// A member that hides its Jobs still shows its pods.
	if !i.pods.State().Current() || i.jobs.State().Listing() {
		return 0, nil
	}
	if namespace == metav1.NamespaceAll {
		i.planPass()
		return 0, nil
	}

	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	var ownersErr, eventsErr error
	now := time.Now()
	found, next := evidence{
		suspects: i.pods.ByIndex(suspectsIn + namespace), failedRuns: i.jobs.ByIndex(namespace),
		job: func(name string) *jobOutcome {
			return i.jobs.Get(types.NamespacedName{Namespace: namespace, Name: name})
		},
		owners: func(pod metav1.Object) []identity {
			owners, err := i.ownersOf(ctx, pod)
			if err != nil {
				ownersErr = err
			}
			return owners
		},
		version: i.versionOf,
		events: func(pod types.UID) []corev1.Event {
			var events map[types.UID][]corev1.Event
			if eventsErr == nil {
				events, eventsErr = i.podEvents(ctx, namespace)
			}
			return events[pod]
		},
	}.findings(now)

	err := errors.Join(ownersErr, eventsErr)
	i.storeFindings(namespace, found, i.faults.isComplete(namespace, err, now))
	if next.IsZero() {
		return 0, err
	}
	// A failed pass is retried with backoff, which must not delay the faults that fall due meanwhile.
	i.faults.queue.AddAfter(max(time.Until(next), faultBatch), queue.Normal, namespace)
	return 0, err
}

// isComplete reports whether a pass that ended with err is as good as it will get.
// One owner that can never be read must not keep every problem in its namespace from ending.
func (f *faults) isComplete(namespace string, err error, now time.Time) bool {
	if err == nil {
		delete(f.failingSince, namespace)
		return true
	}
	f.failingSince[namespace] = cmp.Or(f.failingSince[namespace], now)
	return now.Sub(f.failingSince[namespace]) >= passTimeout
}

// planPass queues every namespace in which something is wrong, or was.
func (i *Inventory) planPass() {
	f := &i.faults
	namespaces := sets.New(i.jobs.IndexKeys()...)
	for _, key := range i.pods.IndexKeys() {
		if namespace, suspects := strings.CutPrefix(key, suspectsIn); suspects {
			namespaces.Insert(namespace)
		}
	}
	f.mu.Lock()
	namespaces = namespaces.Union(sets.KeySet(f.found)).Union(f.unsure)
	f.started, f.unsure = true, namespaces.Clone()
	f.mu.Unlock()
	f.queue.Add(queue.Backlog, namespaces.UnsortedList()...)
	i.options.FindingsChanged(resource.Ref{})
}

func (i *Inventory) storeFindings(namespace string, found map[identity]health.Findings, complete bool) {
	f := &i.faults
	f.mu.Lock()
	changed := differing(f.found[namespace], found)
	if f.found[namespace] = found; len(found) == 0 {
		delete(f.found, namespace)
	}
	if !complete {
		f.unsure.Insert(namespace)
	} else if f.unsure.Has(namespace) {
		f.unsure.Delete(namespace)
		changed = append(changed, resource.Ref{Namespace: namespace})
	}
	f.mu.Unlock()
	for _, ref := range changed {
		i.options.FindingsChanged(ref)
	}
}

// ownersOf returns an object's owner, that one's owner, and so on. With an error it returns those that it has found.
func (i *Inventory) ownersOf(ctx context.Context, object metav1.Object) (owners []identity, err error) {
	api := i.API()
	if api == nil {
		return nil, queue.Reported(errors.New("the member has not said which kinds it serves"))
	}
	for owner := ownerOf(object); owner != nil && len(owners) < longestOwnerChain; {
		kind := kindOfOwner(owner)
		served := slices.IndexFunc(api.Kinds, func(r corev1alpha1.APIResource) bool { return r.GVK().GroupKind() == kind })
		if served < 0 {
			break
		}
		id := identity{resource.Ref{GroupKind: kind, Name: owner.Name}, owner.UID}
		if api.Kinds[served].Scope == apiextensionsv1.NamespaceScoped {
			id.ref.Namespace = object.GetNamespace()
		}
		owners = append(owners, id)
		if owner, err = i.nextOwner(ctx, api.Kinds[served], id, object.GetCreationTimestamp().Time); err != nil {
			break
		}
	}
	return owners, err
}

// nextOwner returns nil for an object that has no owner, has gone, or may not be read.
func (i *Inventory) nextOwner(ctx context.Context, kind corev1alpha1.APIResource, id identity, podCreated time.Time) (*metav1.OwnerReference, error) {
	if known, ok := i.faults.reading(id.uid); ok && (known.revision == "" || !podCreated.After(known.readFor)) {
		return known.owner, nil
	}
	reading := ownerReading{readFor: podCreated}
	switch object, err := i.options.Metadata.Resource(kind.GVR()).Namespace(id.ref.Namespace).Get(ctx, id.ref.Name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
	case err != nil:
		return nil, fmt.Errorf("read the owner of %s: %w", id.ref.KindName(), err)
	case object.UID == id.uid:
		reading.owner, reading.revision = ownerOf(object), object.Annotations[health.DeploymentRevisionAnnotation]
	}
	i.faults.owners.Set(id.uid, reading, ownerLifetime)
	return reading.owner, nil
}

func (f *faults) reading(owner types.UID) (ownerReading, bool) {
	known, _ := f.owners.Get(owner)
	reading, ok := known.(ownerReading)
	return reading, ok
}

// versionOf returns the health.PodVersion of a pod whose owners have been read.
func (i *Inventory) versionOf(pod metav1.Object) string {
	var reading ownerReading
	if owner := ownerOf(pod); owner != nil {
		reading, _ = i.faults.reading(owner.UID)
	}
	return health.PodVersion(pod.GetLabels(), reading.revision)
}

// podEvents returns what the kubelets have said of a namespace's pods. One list serves all that are slow to start.
func (i *Inventory) podEvents(ctx context.Context, namespace string) (map[types.UID][]corev1.Event, error) {
	if known, ok := i.faults.events.Get(namespace); ok {
		return known.(map[types.UID][]corev1.Event), nil
	}
	byPod := map[types.UID][]corev1.Event{}
	err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return i.options.Kube.CoreV1().Events(namespace).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Pod"}, func(item runtime.Object) error {
		e := item.(*corev1.Event)
		if pod := i.pods.Get(types.NamespacedName{Namespace: namespace, Name: e.InvolvedObject.Name}); pod.suspect() {
			byPod[e.InvolvedObject.UID] = append(byPod[e.InvolvedObject.UID], corev1.Event{Reason: e.Reason, Message: e.Message, FirstTimestamp: e.FirstTimestamp})
		}
		return nil
	})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("list the events of pods: %w", err)
	}
	// It has expired by the pass that is planned for its lifetime.
	i.faults.events.Set(namespace, byPod, eventsLifetime-faultBatch)
	return byPod, nil
}

// newJobCache indexes only the failed runs of CronJobs.
func (i *Inventory) newJobCache() *watch.Cache[*jobOutcome] {
	return watch.New(watch.Options[*jobOutcome]{
		Index: func(job *jobOutcome) []string {
			if !job.failedRun() {
				return nil
			}
			return []string{job.Namespace}
		},
		Changed: func(before, after *jobOutcome, initial bool) {
			if job := cmp.Or(after, before); !initial && (job.failed || job.failedPods > 0) {
				i.faults.queue.AddAfter(faultBatch, queue.Normal, job.Namespace)
			}
		},
		StateChanged: func() { i.faults.queue.Add(queue.Normal, metav1.NamespaceAll) },
	})
}
