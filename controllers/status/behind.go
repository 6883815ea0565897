package status

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

const (
	// mostBehindNamed bounds a source's annotation. The federated object has every member.
	mostBehindNamed = 10
	mostImagesNamed = 3
)

// behind says since when a member has been behind, and what it was left with. It is nil for one that is current.
// It needs only what the hub has stored, so a restart finds the same.
func (a aggregator) behind(m memberState, entry corev1alpha1.PropagationStatus) *corev1alpha1.Behind {
	reason, since := health.Behind(m.cluster)
	if reason == "" {
		return nil
	}
	behind := &corev1alpha1.Behind{Reason: reason, Since: metav1.NewTime(since)}
	behind.Version, behind.Outdated = a.versionIn(m, entry)
	return behind
}

func (a aggregator) versionIn(m memberState, entry corev1alpha1.PropagationStatus) (version string, outdated bool) {
	delivery := decide.Delivery{Federated: a.federated, Type: a.config, Member: m.cluster.Name}
	if m.View.Staged() && m.View.Federated != nil {
		delivery.Federated = m.View.Federated
	}
	// A change of a workload's configuration shows on that, so the workload's version is the same with or without it.
	configured := delivery
	configured.Configuration = m.View.Configuration
	stored, sent := health.StandingDelivery(a.federated, m.cluster), a.lastSent(m)
	hadNone := stored.Behind != nil && stored.Behind.Version == health.NeverDelivered
	switch {
	case a.places(m) && (sent == delivery.Hash() || sent == configured.Hash()):
		// A version that cannot be made is reported elsewhere, and goes without a name here.
		if wanted, err := delivery.Copy(nil); err == nil {
			version = versionOf(wanted)
		}
		return version, lags(m.View)
	case a.places(m) && sent == "" && needsNoCopy(entry, stored):
		return "", false
	case m.Copy != nil && m.cluster.IsReady():
		return versionOf(m.Copy.Decode()), true
	case stored.Behind != nil && (sent == "" || !hadNone):
		return stored.Behind.Version, true
	case a.places(m) && sent == "":
		return health.NeverDelivered, true
	}
	// It was edited before the hub noticed that the member had gone. Only the last report tells what ran there.
	return message.List(a.lastImages(m), ", ", mostImagesNamed), true
}

// needsNoCopy reports whether a member that was sent nothing has been found in order, as one is that has the namespace already.
func needsNoCopy(entry, stored corev1alpha1.PropagationStatus) bool {
	if entry.Status != corev1alpha1.ClusterNotReady {
		return entry.Status == corev1alpha1.ClusterPropagationOK
	}
	return stored.Status == corev1alpha1.ClusterPropagationOK || stored.Behind != nil && !stored.Behind.Outdated
}

// lastSent is the hash of what a member last accepted; "" if it is not known to have accepted anything.
func (a aggregator) lastSent(m memberState) string {
	if m.Hash != "" || a.storedVersion == nil || health.JustReplaced(m.cluster) {
		return m.Hash
	}
	versions := a.storedVersion.GetStatus().ClusterVersions
	if i := slices.IndexFunc(versions, func(v corev1alpha1.ClusterObjectVersion) bool { return v.ClusterName == m.cluster.Name }); i >= 0 {
		return versions[i].Hash
	}
	return ""
}

func (a aggregator) lastImages(m memberState) []string {
	if a.storedReports == nil || health.JustReplaced(m.cluster) {
		return nil
	}
	for _, report := range a.storedReports.GetStatus().Clusters {
		if report.Cluster == m.cluster.Name {
			return report.Images
		}
	}
	return nil
}

// versionOf names a copy's version by its source's generation and its images. Some kinds have neither.
func versionOf(object *unstructured.Unstructured) string {
	var parts []string
	if generation := object.GetAnnotations()[corev1alpha1.SourceGenerationAnnotation]; generation != "" {
		parts = append(parts, fmt.Sprintf("generation %.20s", generation))
	}
	if images := podspec.Images(object); len(images) > 0 {
		parts = append(parts, message.List(images, ", ", mostImagesNamed))
	}
	return strings.Join(parts, ", ")
}

// behindNote is the value of a source's annotation that says who is behind; "" if nobody is.
func (a aggregator) behindNote(status corev1alpha1.GenericFederatedObjectStatus) string {
	var sentences []string
	for _, entry := range status.Clusters {
		if entry.Behind != nil && resource.IsPlaced(a.federated.GetSpec(), entry.Cluster) {
			sentences = append(sentences, health.DescribeBehind(entry.Cluster, entry.Behind))
		}
	}
	return message.Sentences(sentences, mostBehindNamed)
}
