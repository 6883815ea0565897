package demo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	example "github.com/flotilla-sh/flotilla/examples/demo"
)

const (
	canary = "member-3"
	// No sandbox can pull an image with this tag.
	badImage = "nginx:missing"
	// requestsPerCheck are sent each time that the rollout is looked at.
	requestsPerCheck = 3
)

// policy names the policy, and so its FleetRollout too.
var policy = client.ObjectKey{Namespace: "shop", Name: "weighted"}

// release is a bad change on its way, and what ran before it.
type release struct {
	*demo
	pods     map[string]sets.Set[types.UID]
	answered int
}

// addStages makes one member the canary, and gives the policy its stages.
func (r *release) addStages(ctx context.Context) (err error) {
	r.pods = map[string]sets.Set[types.UID]{}
	for _, name := range members {
		if r.pods[name], err = r.podsIn(ctx, name); err != nil {
			return err
		}
	}
	member := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: canary}}
	if err := r.client.Patch(ctx, member, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"ring":"canary"}}}`))); err != nil {
		return err
	}
	patch, err := yaml.ToJSON(example.Stages)
	if err != nil {
		return err
	}
	weighted := &corev1alpha1.PropagationPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: policy.Namespace, Name: policy.Name}}
	return r.client.Patch(ctx, weighted, client.RawPatch(types.MergePatchType, patch))
}

// staged waits until what runs is the good revision.
func (r *release) staged(ctx context.Context) (string, error) {
	rollout, err := r.rolloutIs(ctx, fleetv1alpha1.RolloutComplete)
	if err != nil {
		return "", err
	}
	rows := [][]string{{"STAGE", "MEMBER", "REVISION"}}
	for _, entry := range inOrder(rollout) {
		rows = append(rows, []string{entry.Stage, entry.Cluster, strconv.FormatInt(entry.Revision, 10)})
	}
	return view.Table(rows), nil
}

func (r *release) ship(ctx context.Context) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}}
	patch := fmt.Sprintf(`{"spec":{"template":{"spec":{"containers":[{"name":"web","image":%q}]}}}}`, badImage)
	return r.client.Patch(ctx, deployment, client.RawPatch(types.StrategicMergePatchType, []byte(patch)))
}

// rolledBack keeps calling the application until the bad image has been tried in the canary alone, and has gone again.
func (r *release) rolledBack(want shares) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		if _, err := r.callGateway(ctx, requestsPerCheck); err != nil {
			return "", fmt.Errorf("%w: a request failed during the rollout: %w", errBrokenPromise, err)
		}
		r.answered += requestsPerCheck

		rollout, err := r.rolloutIs(ctx, fleetv1alpha1.RolloutRolledBack)
		if err != nil {
			return "", err
		}
		rows := [][]string{{"STAGE", "MEMBER", "TRIED IT", "RUNS", "READY", "PODS REPLACED"}}
		var unmet error
		for _, entry := range inOrder(rollout) {
			row, err := r.memberAfter(ctx, entry.Cluster, want[entry.Cluster])
			rows, unmet = append(rows, append([]string{entry.Stage, entry.Cluster}, row...)), cmp.Or(unmet, err)
		}
		return fmt.Sprintf("%s\n\n%s\n%d requests to the gateway meanwhile, all answered.\n", rollout.Status.Failure, view.Table(rows), r.answered), unmet
	}
}

// memberAfter reads from a member whether it tried the bad image, which leaves a ReplicaSet behind, and what it runs now.
func (r *release) memberAfter(ctx context.Context, name string, replicas int32) ([]string, error) {
	var (
		deployment  appsv1.Deployment
		replicaSets appsv1.ReplicaSetList
	)
	pods, err := r.podsIn(ctx, name)
	if err = cmp.Or(err, r.members[name].Get(ctx, web, &deployment), r.members[name].List(ctx, &replicaSets, client.InNamespace(web.Namespace))); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	tried := slices.ContainsFunc(replicaSets.Items, func(set appsv1.ReplicaSet) bool { return set.Spec.Template.Spec.Containers[0].Image == badImage })
	image, replaced := deployment.Spec.Template.Spec.Containers[0].Image, pods.Difference(r.pods[name]).Len()
	row := []string{"no", image, readiness(&deployment), strconv.Itoa(replaced)}
	if tried {
		row[0] = "yes"
	}
	switch {
	case tried != (name == canary):
		return row, fmt.Errorf("%w: %s alone should have tried the bad image", errBrokenPromise, canary)
	case replaced > 0 && name != canary:
		return row, fmt.Errorf("%w: %s has new pods", errBrokenPromise, name)
	case image == badImage:
		return row, fmt.Errorf("%s still has the bad image", name)
	}
	return row, checkReplicas(name, &deployment, replicas)
}

func (r *release) rolloutIs(ctx context.Context, phase fleetv1alpha1.RolloutPhase) (*fleetv1alpha1.FleetRollout, error) {
	var rollout fleetv1alpha1.FleetRollout
	if err := r.client.Get(ctx, policy, &rollout); err != nil {
		return nil, err
	}
	if rollout.Status.Phase != phase || len(inOrder(&rollout)) != len(members) || inOrder(&rollout)[0].Cluster != canary {
		return nil, fmt.Errorf("the rollout should be %s with %s first, and says: %s", phase, canary, rollout.Status.Message)
	}
	return &rollout, nil
}

func inOrder(rollout *fleetv1alpha1.FleetRollout) (entries []fleetv1alpha1.RolloutMember) {
	for _, stage := range rollout.Status.Stages {
		for _, entry := range rollout.Status.Members {
			if entry.Stage == stage.Name {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// podsIn returns a member's pods that are not on their way out.
func (r *release) podsIn(ctx context.Context, name string) (sets.Set[types.UID], error) {
	var pods corev1.PodList
	err := r.members[name].List(ctx, &pods, client.InNamespace(web.Namespace))
	uids := sets.New[types.UID]()
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			uids.Insert(pod.UID)
		}
	}
	return uids, err
}
