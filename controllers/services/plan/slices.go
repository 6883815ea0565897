package plan

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Target is where copies go: to a MultiClusterService's Service, or to an import.
type Target struct {
	HubID   string
	Service types.NamespacedName
	// Import is nil for a MultiClusterService. Derived is the name of the import's derived Service.
	Import  *mcsv1beta1.ServiceImport
	Derived string
}

// Changes are the writes that bring a consumer's slices in line, in the order to make them.
type Changes struct {
	// Recreate holds the slices whose address type has changed. They are deleted first, since Write needs their names.
	Recreate []*discoveryv1.EndpointSlice
	// Write holds updates, which have a resource version, and creations.
	Write []*discoveryv1.EndpointSlice
	// Delete goes last, so that an endpoint that moves between slices is never missing.
	Delete []*discoveryv1.EndpointSlice
}

// OriginOf returns the member and the slice that a copy was made from.
func OriginOf(slice *discoveryv1.EndpointSlice) (provider, source string) {
	provider = slice.Annotations[networkingv1alpha1.EndpointSliceProvisionClusterAnnotation]
	if source, ok := slice.Annotations[sourceSliceAnnotation]; ok {
		return provider, source
	}
	// A copy that Karmada made has its source only in its name.
	return provider, strings.TrimPrefix(slice.Name, provider+"-")
}

// IsCopyOf reports whether live, whose labels may have been edited, is this hub's copy of the slice that wanted copies.
func IsCopyOf(live, wanted *discoveryv1.EndpointSlice, hubID string) bool {
	const provider = networkingv1alpha1.EndpointSliceProvisionClusterAnnotation
	sameOrigin := live.Annotations[provider] == wanted.Annotations[provider] && live.Annotations[sourceSliceAnnotation] == wanted.Annotations[sourceSliceAnnotation]
	manager := live.Labels[discoveryv1.LabelManagedBy]
	isCopy := manager == ImportController || manager == networkingv1alpha1.EndpointSliceDispatchController
	otherKindOfCopy := isCopy && manager != wanted.Labels[discoveryv1.LabelManagedBy]
	return resource.ManagedBy(live, hubID) && sameOrigin && !otherKindOfCopy
}

// FallbackName is the name for a new copy whose plain one is taken or too long.
func FallbackName(slice *discoveryv1.EndpointSlice) string {
	provider, source := OriginOf(slice)
	return withHash(slice.Name, slice.Labels[discoveryv1.LabelManagedBy]+"/"+provider+"/"+source, validation.DNS1123SubdomainMaxLength)
}

// Diff compares what a consumer should hold with what it holds.
func (t Target) Diff(copies []Copy, existing []*discoveryv1.EndpointSlice) Changes {
	type origin struct{ provider, source string }
	var changes Changes
	unmatched := map[origin]*discoveryv1.EndpointSlice{}
	for _, slice := range existing {
		provider, source := OriginOf(slice)
		if unmatched[origin{provider, source}] != nil {
			changes.Delete = append(changes.Delete, slice)
		} else {
			unmatched[origin{provider, source}] = slice
		}
	}

	for _, c := range copies {
		wanted, live := t.slice(c), unmatched[origin{c.Provider, c.Source}]
		delete(unmatched, origin{c.Provider, c.Source})
		switch {
		case live == nil:
			changes.Write = append(changes.Write, wanted)
		case live.AddressType != wanted.AddressType:
			changes.Recreate, changes.Write = append(changes.Recreate, live), append(changes.Write, wanted)
		case !upToDate(wanted, live):
			changes.Write = append(changes.Write, AsUpdateOf(wanted, live))
		}
	}
	changes.Delete = slices.AppendSeq(changes.Delete, maps.Values(unmatched))
	slices.SortFunc(changes.Delete, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
	return changes
}

// AsUpdateOf returns wanted as an update of live.
func AsUpdateOf(wanted, live *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	update := *wanted
	update.Name, update.UID, update.ResourceVersion, update.Finalizers = live.Name, live.UID, live.ResourceVersion, live.Finalizers
	return &update
}

func (t Target) slice(c Copy) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.Service.Namespace, Name: c.Provider + "-" + c.Source,
			Labels: map[string]string{
				discoveryv1.LabelServiceName: t.Service.Name,
				discoveryv1.LabelManagedBy:   networkingv1alpha1.EndpointSliceDispatchController,
			},
			Annotations: map[string]string{
				networkingv1alpha1.EndpointSliceProvisionClusterAnnotation: c.Provider,

				corev1alpha1.HubIDAnnotation: t.HubID,
				sourceSliceAnnotation:        c.Source,
				digestAnnotation:             digest(c.Endpoints, c.Ports),
			},
		},
		AddressType: c.AddressType, Endpoints: c.Endpoints, Ports: c.Ports,
	}
	if c.kept != nil && equality.Semantic.DeepEqual(c.Endpoints, c.kept.Endpoints) && equality.Semantic.DeepEqual(c.Ports, c.kept.Ports) {
		// An older member may have dropped fields from the copy, so a new digest would cause a needless write.
		slice.Annotations[digestAnnotation] = c.kept.Annotations[digestAnnotation]
	}
	if len(c.MarkedUnready) > 0 {
		slice.Annotations[markedUnreadyAnnotation] = strings.Join(c.MarkedUnready, ",")
	}

	if t.Import != nil {
		slice.Name, slice.OwnerReferences = "imported-"+slice.Name, ownedBy(t.Import)
		slice.Labels = map[string]string{
			discoveryv1.LabelServiceName:  t.Derived,
			discoveryv1.LabelManagedBy:    ImportController,
			mcsv1beta1.LabelServiceName:   t.Service.Name,
			mcsv1beta1.LabelSourceCluster: ClusterID(c.Provider),
		}
		if !IsGenerated(t.Import) {
			slice.Labels[networkingv1alpha1.SourceClusterLabel] = ClusterID(c.Provider)
		}
		// kube-proxy skips a slice with the label, so the import's type decides and not the exporter's.
		c.Headless = t.Import.Spec.Type == mcsv1beta1.Headless
	}
	if c.Headless {
		slice.Labels[corev1.IsHeadlessService] = ""
	}
	if len(slice.Name) > validation.DNS1123SubdomainMaxLength {
		slice.Name = FallbackName(slice)
	}
	return slice
}

// upToDate ignores the fields that older members drop, or the slice would be written
// for ever. The digest annotation changes when one of those fields does.
func upToDate(wanted, live *discoveryv1.EndpointSlice) bool {
	_, headless := wanted.Labels[corev1.IsHeadlessService]
	_, isHeadless := live.Labels[corev1.IsHeadlessService]
	contains := func(all, some labels.Set) bool { return labels.ValidatedSetSelector(some).Matches(all) }
	return headless == isHeadless && contains(live.Labels, wanted.Labels) && contains(live.Annotations, wanted.Annotations) &&
		equality.Semantic.DeepEqual(wanted.OwnerReferences, live.OwnerReferences) &&
		slices.EqualFunc(wanted.Ports, live.Ports, func(w, l discoveryv1.EndpointPort) bool {
			ignoreIfDropped(&w.AppProtocol, l.AppProtocol)
			return equality.Semantic.DeepEqual(w, l)
		}) &&
		slices.EqualFunc(wanted.Endpoints, live.Endpoints, func(w, l discoveryv1.Endpoint) bool {
			ignoreIfDropped(&w.NodeName, l.NodeName)
			ignoreIfDropped(&w.Conditions.Serving, l.Conditions.Serving)
			ignoreIfDropped(&w.Conditions.Terminating, l.Conditions.Terminating)
			// Hints are dropped in part, and v1beta1 repeats the node's name in the topology.
			w.Hints, w.DeprecatedTopology = l.Hints, l.DeprecatedTopology
			return equality.Semantic.DeepEqual(w, l)
		})
}

func ignoreIfDropped[T any](wanted **T, live *T) {
	if live == nil {
		*wanted = nil
	}
}

func ownedBy(imp *mcsv1beta1.ServiceImport) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: imp.APIVersion, Kind: mcsv1beta1.ServiceImportKindName, Name: imp.Name, UID: imp.UID, Controller: new(true)}}
}
