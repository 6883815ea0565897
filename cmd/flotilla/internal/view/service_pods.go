package view

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// serviceWithoutPods is a Service that some members have without any of its pods. No status shows that.
type serviceWithoutPods struct {
	Problem
	workloads []Ref
}

func (s *state) servicesWithoutPods() []serviceWithoutPods {
	exported := sets.New[Ref]()
	for _, x := range s.exports {
		exported.Insert(x.Ref)
	}
	workloads := map[string][]*object{}
	for _, o := range s.objects {
		if o.runsPods {
			workloads[o.Namespace] = append(workloads[o.Namespace], o)
		} else if o.groupKind() == (schema.GroupKind{Group: mcsv1beta1.GroupName, Kind: "ServiceExport"}) {
			exported.Insert(refTo(resource.ServiceKind, o.Namespace, o.Name))
		}
	}

	var all []serviceWithoutPods
	for _, service := range s.objects {
		if len(service.selector) == 0 || exported.Has(service.Ref) || len(resource.PlacedBy(service.spec, corev1alpha1.MultiClusterServiceController)) > 0 {
			continue
		}
		var found serviceWithoutPods
		selector, withPods := labels.ValidatedSetSelector(service.selector), sets.New[string]()
		for _, o := range workloads[service.Namespace] {
			if !selector.Matches(labels.Set(o.podLabels)) {
				continue
			}
			found.workloads = append(found.workloads, o.Ref)
			for _, member := range o.placed {
				if ptr.Deref(o.decision(member).Replicas, ptr.Deref(o.replicas, 1)) > 0 {
					withPods.Insert(member)
				}
			}
		}
		without := slices.DeleteFunc(slices.Clone(service.placed), func(member string) bool { return withPods.Has(member) || !s.isReady(member) })
		if len(withPods) == 0 || len(without) == 0 {
			continue
		}
		found.Problem = Problem{Warning, service.Ref, "", "ServiceWithoutPods", fmt.Sprintf(
			"Service %s has none of its pods in %s, so callers there get no answer. Keep the application together with a Placement, or export the Service.",
			service.Name, shortList(without))}
		all = append(all, found)
	}
	return all
}
