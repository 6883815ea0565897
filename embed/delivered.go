package embed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// WaitDelivered returns when the hub's current version of object has reached
// the named members or, with none named, every member that it is placed in, of
// which there must be one. It does not wait for pods.
//
// Only object's kind, namespace and name are read. Give a kind that Scheme does
// not know as unstructured, or with its TypeMeta set. If ctx ends first, the
// error says what stood in the way.
func (h *Hub) WaitDelivered(ctx context.Context, object client.Object, members ...string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	c := h.client

	kind := object.GetObjectKind().GroupVersionKind()
	if kind.Empty() {
		var err error
		if kind, err = c.GroupVersionKindFor(object); err != nil {
			return fmt.Errorf("wait for %s: set its TypeMeta: %w", object.GetName(), err)
		}
	}
	ref := resource.Ref{GroupKind: kind.GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
	action := "wait for " + ref.String()

	var configs corev1alpha1.FederatedTypeConfigList
	if err := c.List(ctx, &configs); err != nil {
		return fmt.Errorf("%s: %w", action, err)
	}
	i := slices.IndexFunc(configs.Items, func(config corev1alpha1.FederatedTypeConfig) bool { return config.GVK().GroupKind() == ref.GroupKind })
	if i < 0 {
		return fmt.Errorf("%s: no FederatedTypeConfig covers its kind", action)
	}
	config := &configs.Items[i]

	return until(ctx, action, func() error {
		source := &unstructured.Unstructured{}
		source.SetGroupVersionKind(config.GVK())
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), source); err != nil {
			return err
		}
		var federated corev1alpha1.GenericFederatedObject = &corev1alpha1.ClusterFederatedObject{}
		if config.IsNamespaced() {
			federated = &corev1alpha1.FederatedObject{}
		}
		key := client.ObjectKey{Namespace: ref.Namespace, Name: resource.ObjectName(ref.Name, config.Name)}
		if err := c.Get(ctx, key, federated); client.IgnoreNotFound(err) != nil {
			return err
		} else if err != nil {
			return errors.New("no policy, Placement or workload sends it anywhere")
		}
		if !describes(federated, source) {
			return errors.New("the hub has not caught up with its last change")
		}
		return undelivered(federated, members)
	})
}

// describes reports whether federated was made from this version of source.
func describes(federated corev1alpha1.GenericFederatedObject, source *unstructured.Unstructured) bool {
	for _, label := range []string{
		corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel,
		corev1alpha1.OverridePolicyNameLabel, corev1alpha1.ClusterOverridePolicyNameLabel,
	} {
		if name := source.GetLabels()[label]; name != "" && name != federated.GetLabels()[label] {
			return false
		}
	}
	template, err := federated.GetSpec().TemplateObject()
	return err == nil && resource.SourceUID(federated) == source.GetUID() && equality.Semantic.DeepEqual(template, decide.Template(source))
}

func undelivered(federated corev1alpha1.GenericFederatedObject, members []string) error {
	spec, status := federated.GetSpec(), federated.GetStatus()
	for _, problem := range spec.Problems {
		if problem.Reason == decide.ReasonUnknownMember && len(members) == 0 || problem.Reason == decide.ReasonPodTooLarge {
			continue
		}
		// Copies stay as they were while there is any other problem, and so look delivered.
		if len(members) == 0 || slices.Contains(members, problem.Cluster) {
			return errors.New(problem.Message)
		}
	}
	propagated := status.Condition(corev1alpha1.PropagationConditionType)
	switch {
	case propagated != nil && propagated.Status != corev1.ConditionTrue && len(members) == 0:
		return errors.New(propagated.Message)
	case propagated == nil || status.SyncedGeneration != federated.GetGeneration():
		return errors.New("its members have not answered yet")
	}
	for _, member := range members {
		i := slices.IndexFunc(status.Clusters, func(entry corev1alpha1.PropagationStatus) bool { return entry.Cluster == member })
		if i < 0 {
			return fmt.Errorf("it is not placed in %s", member)
		}
		if entry := status.Clusters[i]; entry.Status != corev1alpha1.ClusterPropagationOK {
			return fmt.Errorf("%s reports %s: %s", member, entry.Status, entry.Message)
		}
	}
	return nil
}
