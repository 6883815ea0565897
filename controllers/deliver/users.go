package deliver

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

const (
	// usersShelfLife is how long one reading of a namespace's pods serves the removals that were ordered before it began.
	usersShelfLife = 250 * time.Millisecond
	// stuckAfter is how long past its grace period a pod holds up an unjoin, as one on a dead node would for ever.
	stuckAfter = 30 * time.Second
)

var pods = corev1.SchemeGroupVersion.WithResource("pods")

// userResources are listed row by row, owners first, so that what is handed from one row to the next is never missed.
var userResources = [][]schema.GroupVersionResource{
	append([]schema.GroupVersionResource{appsv1.SchemeGroupVersion.WithResource("deployments"), batchv1.SchemeGroupVersion.WithResource("cronjobs")}, secretUserResources...),
	{
		appsv1.SchemeGroupVersion.WithResource("replicasets"), appsv1.SchemeGroupVersion.WithResource("daemonsets"),
		corev1.SchemeGroupVersion.WithResource("replicationcontrollers"), statefulSets, jobs,
	},
	{pods},
}

// user is an unfinished pod, a workload that can start one, or one of the secretUsers.
type user struct {
	*blocker
	// uses includes the default ServiceAccount.
	uses      []resource.Ref
	podLabels labels.Set
}

// awaitUsers keeps a copy for as long as pods in the member may use it. An unjoin
// cannot wait for a user that is not leaving too, so it leaves the copy behind.
func (s *session) awaitUsers(ctx context.Context, t task, live *unstructured.Unstructured, why cause) (*outcome, error) {
	users, err := s.usersOf(ctx, t, live)
	if err == nil && len(users) == 0 {
		users, err = s.usersOfListed(ctx, t)
	}
	if err != nil || len(users) == 0 {
		return nil, err
	}
	if released := s.releaseWithOrphan(ctx, t, live, users); released != nil {
		return released, nil
	}
	if why == unjoined {
		leaving, err := s.leavingUsers(ctx, t.ref.Namespace, users)
		if err != nil {
			return nil, err
		}
		if len(leaving) < len(users) || slices.ContainsFunc(users, isStuck) {
			return new(s.release(ctx, t, live)), nil
		}
	}
	lasting := s.lastingUser(ctx, t.ref.Namespace, users)
	named := cmp.Or(lasting, &users[0])
	o := blockedBy(named.blocker, "It stays while %s there may still use it.", describe(named.ref, t.ref.Namespace))
	o.Blocked = lasting != nil
	if deletion := named.GetDeletionTimestamp(); why == unjoined {
		o.after = stuckAfter
	} else if deletion != nil && !o.Blocked {
		o.after = time.Until(deletion.Add(stuckAfter + time.Second))
	}
	return o, nil
}

// lastingUser returns a user that will not go in the course of a move or a rollout: one that is stuck, or belongs to no copy.
func (s *session) lastingUser(ctx context.Context, namespace string, users []user) *user {
	v := s.survey(namespace)
	for i, u := range users {
		// An owner that cannot be read is no reason to fail the removal, which waits either way.
		if ours, err := v.goesWith(ctx, u.memberObject, s.isCopy); isStuck(u) || err == nil && !ours {
			return &users[i]
		}
	}
	return nil
}

func isStuck(u user) bool {
	return u.GetDeletionTimestamp() != nil && time.Since(u.GetDeletionTimestamp().Time) > stuckAfter
}

// usersOf returns what may still use a copy, pods first.
func (s *session) usersOf(ctx context.Context, t task, live *unstructured.Unstructured) ([]user, error) {
	switch t.ref.GroupKind {
	case resource.ConfigMapKind, resource.SecretKind, resource.ServiceAccountKind:
		users, err := s.findUsers(ctx, t, t.ref.Namespace, func(u user) bool { return slices.Contains(u.uses, t.ref) })
		// The member's own pods keep their default account in any case, and have no claim to the hub's settings.
		if err == nil && resource.IsDefaultAccount(t.ref) {
			return s.leavingUsers(ctx, t.ref.Namespace, users)
		}
		return users, err
	case resource.ServiceKind:
		if selector, found := resource.PodSelector(live, "spec.selector"); found {
			return s.leavingMatches(ctx, t, selector)
		}
	case resource.NetworkPolicyKind:
		if selector, found := resource.PodSelector(live, "spec.podSelector"); found {
			return s.leavingMatches(ctx, t, selector)
		}
		return s.leavingMatches(ctx, t, labels.Everything())
	case resource.RoleBindingKind, resource.ClusterRoleBindingKind:
		return s.usersOfBinding(ctx, t, live)
	case resource.RoleKind, resource.ClusterRoleKind:
		return s.usersOfRole(ctx, t)
	}
	return nil, nil
}

// usersOfListed returns the leaving pods of the workloads whose followers annotation lists a copy, which no pod spec need name.
func (s *session) usersOfListed(ctx context.Context, t task) ([]user, error) {
	var selectors []labels.Selector
	for _, leader := range s.hub.Needing(t.ref) {
		listed, _ := annotation.ParseFollowers(leader.GetAnnotations()[corev1alpha1.FollowersAnnotation]) // Without one it lists nothing.
		_, hasPods := podspec.Path(resource.SourceRef(leader).GroupKind)
		if !hasPods || !slices.Contains(listed, resource.Ref{GroupKind: t.ref.GroupKind, Name: t.ref.Name}) {
			continue
		}
		workload, err := leader.GetSpec().TemplateObject()
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, labels.SelectorFromSet(podLabels(workload)))
	}
	if len(selectors) == 0 {
		return nil, nil
	}
	return s.leavingMatches(ctx, t, selectors...)
}

// leavingMatches returns the leaving users whose pods a selector matches. Pods that stay hold nothing in this way, or it could never be taken from them.
func (s *session) leavingMatches(ctx context.Context, t task, selectors ...labels.Selector) ([]user, error) {
	selected, err := s.findUsers(ctx, t, t.ref.Namespace, func(u user) bool {
		return !resource.NamesSecrets(u.ref.GroupKind) && slices.ContainsFunc(selectors, func(selector labels.Selector) bool { return selector.Matches(u.podLabels) })
	})
	if err != nil {
		return nil, err
	}
	return s.leavingUsers(ctx, t.ref.Namespace, selected)
}

// usersOfBinding returns the users of a binding's accounts. Rights are taken at once from an account and pods that both stay.
func (s *session) usersOfBinding(ctx context.Context, t task, binding *unstructured.Unstructured) (all []user, err error) {
	for _, account := range resource.ServiceAccountSubjects(binding) {
		users, err := s.findUsers(ctx, t, account.Namespace, func(u user) bool { return slices.Contains(u.uses, account) })
		accountGoes := s.leaves(s.hub.Federated(account)) || len(s.pendingOrders(account)) > 0
		if accountStays := resource.IsDefaultAccount(account) || !accountGoes; err == nil && accountStays {
			users, err = s.leavingUsers(ctx, account.Namespace, users)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, users...)
	}
	return all, nil
}

// usersOfRole returns the users of the hub's bindings to a role.
func (s *session) usersOfRole(ctx context.Context, t task) (all []user, err error) {
	resources := []string{"rolebindings"}
	if t.ref.GroupKind == resource.ClusterRoleKind {
		resources = append(resources, "clusterrolebindings")
	}
	for _, name := range resources {
		bindings, _, err := s.listWhole(ctx, rbacv1.SchemeGroupVersion.WithResource(name), t.ref.Namespace)
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			role := resource.ObjectAt(binding.Object, "roleRef")
			if role["kind"] != t.ref.Kind || role["name"] != t.ref.Name || !resource.ManagedBy(binding, s.HubID) {
				continue
			}
			users, err := s.usersOfBinding(ctx, t, binding)
			if err != nil {
				return nil, err
			}
			all = append(all, users...)
		}
	}
	return all, nil
}

// leavingUsers returns those of some users that are terminating, or go with a copy that is being deleted.
func (s *session) leavingUsers(ctx context.Context, namespace string, users []user) (leaving []user, err error) {
	v := s.survey(namespace)
	for _, u := range users {
		if goes, err := v.goesWith(ctx, u.memberObject, s.willBeDeleted); err != nil {
			return nil, err
		} else if goes {
			leaving = append(leaving, u)
		}
	}
	return leaving, nil
}

// usersReading is one reading of a namespace. Sharing it keeps the removal of a whole application from listing its pods once for each follower.
type usersReading struct {
	began time.Time
	read  func() ([]user, error)
}

// findUsers asks the member for the users in a namespace that match.
func (s *session) findUsers(ctx context.Context, t task, namespace string, matches func(user) bool) ([]user, error) {
	ordered := time.Now().Add(-s.since(s.changedSince, t.ref))
	s.mu.Lock()
	reading := s.readings[namespace]
	if reading == nil || !reading.began.After(ordered) {
		reading = &usersReading{began: time.Now()}
		reading.read = sync.OnceValues(func() ([]user, error) {
			defer func() { time.AfterFunc(usersShelfLife, func() { s.dropReading(namespace, reading) }) }()
			return s.readUsers(ctx, namespace)
		})
		s.readings[namespace] = reading
	}
	s.mu.Unlock()
	users, err := reading.read()
	return slices.DeleteFunc(slices.Clone(users), func(u user) bool { return !matches(u) }), err
}

func (s *session) dropReading(namespace string, reading *usersReading) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readings[namespace] == reading {
		delete(s.readings, namespace)
	}
}

// readUsers returns every user in a namespace, pods first.
func (s *session) readUsers(ctx context.Context, namespace string) (users []user, err error) {
	for _, row := range userResources {
		found := make([][]user, len(row))
		var lists errgroup.Group
		for i, gvr := range row {
			lists.Go(func() (err error) {
				found[i], err = s.listUsers(ctx, gvr, namespace)
				return err
			})
		}
		if err := lists.Wait(); err != nil {
			return nil, err
		}
		users = slices.Concat(append(found, users)...)
	}
	return users, nil
}

func (s *session) listUsers(ctx context.Context, gvr schema.GroupVersionResource, namespace string) (users []user, err error) {
	objects, version, err := s.listWhole(ctx, gvr, namespace)
	if err != nil {
		return nil, err
	}
	if slices.Contains(secretUserResources, gvr) {
		return s.secretUsers(gvr, objects, version), nil
	}
	for _, object := range objects {
		if !mayRunPods(object) {
			continue
		}
		account := resource.Ref{GroupKind: resource.ServiceAccountKind, Namespace: namespace, Name: cmp.Or(resource.StringAt(podTemplate(object), "spec", "serviceAccountName"), "default")}
		held, err := s.usedByHeldRevision(ctx, object)
		if err != nil {
			return nil, err
		}
		uses := slices.Concat(resource.UsedByPods(object), held, []resource.Ref{account})
		users = append(users, user{newBlocker(gvr, object, version), uses, podLabels(object)})
	}
	return users, nil
}

// podTemplate returns a workload's pod template, or a pod itself.
func podTemplate(object *unstructured.Unstructured) map[string]any {
	path, _ := podspec.Path(object.GroupVersionKind().GroupKind())
	return resource.ObjectAt(object.Object, path[:len(path)-1]...)
}

func podLabels(object *unstructured.Unstructured) labels.Set {
	set, _, _ := unstructured.NestedStringMap(podTemplate(object), "metadata", "labels")
	return set
}

// mayRunPods is false for a pod or Job that has finished, and for a workload that will start no more pods.
func mayRunPods(object *unstructured.Unstructured) bool {
	if object.GetKind() == "ReplicaSet" && resource.CountAt(object, "spec.replicas") == 0 {
		return false
	}
	return !resource.Finished(object) && (object.GetDeletionTimestamp() == nil || object.GetKind() == resource.PodKind.Kind)
}

// usedByHeldRevision returns what the old template of a partitioned StatefulSet uses. The pods below the partition are made again from it.
func (s *session) usedByHeldRevision(ctx context.Context, set *unstructured.Unstructured) ([]resource.Ref, error) {
	current := resource.StringAt(set.Object, "status", "currentRevision")
	if current == "" || resource.CountAt(set, "spec.updateStrategy.rollingUpdate.partition") == 0 {
		return nil, nil
	}
	revision, err := s.member.Dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("controllerrevisions")).Namespace(set.GetNamespace()).Get(ctx, current, metav1.GetOptions{})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	old := set.DeepCopy()
	old.Object["spec"] = resource.ValueAt(revision.Object, "data", "spec")
	return resource.UsedByPods(old), nil
}
