package schedule

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// A Webhook is a plugin that runs elsewhere. Its methods are called
// concurrently, and any error aborts the decision.
type Webhook interface {
	Filter(ctx context.Context, unit *Unit, member *corev1alpha1.FederatedCluster) (selected bool, err error)
	Score(ctx context.Context, unit *Unit, member *corev1alpha1.FederatedCluster) (int64, error)
	Select(ctx context.Context, unit *Unit, members []MemberScore) (names []string, err error)
}

// SkippedWebhookError is the name of a webhook that was not called because of Input.SkipWebhooks.
type SkippedWebhookError string

func (e SkippedWebhookError) Error() string { return "webhook " + string(e) + " was not called" }

// Unit is the workload as webhooks receive it.
type Unit struct {
	APIVersion                 string                             `json:"apiVersion"`
	Kind                       string                             `json:"kind"`
	Resource                   string                             `json:"resource"`
	Name                       string                             `json:"name"`
	Namespace                  string                             `json:"namespace,omitempty"`
	Labels                     map[string]string                  `json:"labels,omitempty"`
	Annotations                map[string]string                  `json:"annotations,omitempty"`
	SchedulingMode             corev1alpha1.SchedulingMode        `json:"schedulingMode"`
	DesiredReplicas            *int64                             `json:"desiredReplicas,omitempty"`
	ResourceRequest            corev1.ResourceList                `json:"resourceRequest"`
	CurrentClusters            []string                           `json:"currentClusters"`
	CurrentReplicaDistribution map[string]int64                   `json:"currentReplicaDistribution,omitempty"`
	ClusterSelector            map[string]string                  `json:"clusterSelector,omitempty"`
	ClusterAffinity            []corev1alpha1.ClusterSelectorTerm `json:"clusterAffinity,omitempty"`
	Tolerations                []corev1.Toleration                `json:"tolerations,omitempty"`
	MaxClusters                *int64                             `json:"maxClusters,omitempty"`
	Placements                 []corev1alpha1.DesiredPlacement    `json:"placements,omitempty"`
}

// MemberScore is one candidate offered to a select webhook.
type MemberScore struct {
	Cluster *corev1alpha1.FederatedCluster `json:"cluster"`
	Score   int64                          `json:"score"`
}

// concurrentCalls bounds the calls that one decision has in flight.
const concurrentCalls = 16

func (w *workload) unit() *Unit {
	u := &Unit{
		APIVersion: w.Source.GetAPIVersion(), Kind: w.Source.GetKind(), Resource: w.Type.Spec.SourceType.PluralName,
		Name: w.Source.GetName(), Namespace: w.Source.GetNamespace(), Labels: w.Source.GetLabels(), Annotations: w.Source.GetAnnotations(),
		SchedulingMode: w.mode, ClusterSelector: w.selector, ClusterAffinity: w.required, Tolerations: w.tolerations, MaxClusters: w.maxClusters,
		ResourceRequest: corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}, corev1.ResourceEphemeralStorage: {}},
		CurrentClusters: []string{},
	}
	// This annotation repeats the whole object, a Secret's data included.
	delete(u.Annotations, corev1.LastAppliedConfigAnnotation)
	maps.Copy(u.ResourceRequest, w.request)
	for _, p := range w.placements {
		p.Preferences.Priority = nil
		u.Placements = append(u.Placements, p)
	}
	if w.divide {
		u.DesiredReplicas, u.CurrentReplicaDistribution = &w.total, map[string]int64{}
	}
	for _, entry := range chosen(w.Previous) {
		u.CurrentClusters = append(u.CurrentClusters, entry.Cluster)
		if w.divide {
			u.CurrentReplicaDistribution[entry.Cluster] = ptr.Deref(entry.Replicas, 0)
		}
	}
	return u
}

// askEach calls a webhook for every member at once. The first error ends the rest.
func askEach[T any](ctx context.Context, unit *Unit, f fleet, ask func(context.Context, *Unit, *corev1alpha1.FederatedCluster) (T, error)) ([]T, error) {
	answers := make([]T, len(f))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(concurrentCalls)
	for i, m := range f {
		calls.Go(func() (err error) {
			answers[i], err = ask(ctx, unit, m.FederatedCluster)
			return err
		})
	}
	return answers, calls.Wait()
}

func (s *selection) filterByWebhook(ctx context.Context, feasible fleet) (fleet, error) {
	for _, p := range s.plugins.filters {
		if p.webhook == nil {
			continue
		}
		passed, err := askEach(ctx, s.unit(), feasible, p.webhook.Filter)
		if err != nil {
			return nil, fmt.Errorf("filter webhook %s: %w", p.name, err)
		}
		var rest fleet
		for i, m := range feasible {
			if passed[i] {
				rest = append(rest, m)
			} else {
				s.rejected[m.Name] = verdict{ReasonWebhookRejected, "rejected by webhook " + p.name}
			}
		}
		feasible = rest
	}
	return feasible, nil
}

func (s *selection) scoreByWebhook(ctx context.Context, p plugin, feasible fleet) ([]int64, error) {
	scores, err := askEach(ctx, s.unit(), feasible, p.webhook.Score)
	if err != nil {
		return nil, fmt.Errorf("score webhook %s: %w", p.name, err)
	}
	return normalise(scores), nil
}

func (s *selection) selectByWebhook(ctx context.Context, p plugin) error {
	offered := make([]MemberScore, len(s.candidates))
	for i, c := range s.candidates {
		offered[i] = MemberScore{Cluster: c.FederatedCluster, Score: c.score}
	}
	names, err := p.webhook.Select(ctx, s.unit(), offered)
	if err != nil {
		return fmt.Errorf("select webhook %s: %w", p.name, err)
	}
	var picked []candidate
	for _, name := range names {
		named := func(c candidate) bool { return c.Name == name }
		at := slices.IndexFunc(s.candidates, named)
		if at < 0 {
			return fmt.Errorf("select webhook %s chose %.80q, which was not offered", p.name, name)
		}
		if !slices.ContainsFunc(picked, named) {
			picked = append(picked, s.candidates[at])
		}
	}
	for _, c := range s.candidates {
		if !slices.Contains(names, c.Name) {
			s.rejected[c.Name] = verdict{ReasonWebhookRejected, "not selected by webhook " + p.name}
		}
	}
	s.candidates = picked
	return nil
}
