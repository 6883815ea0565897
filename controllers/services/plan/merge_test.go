package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	"github.com/flotilla-sh/flotilla/test/seed"
)

var web = types.NamespacedName{Namespace: "shop", Name: "web"}

// drawExports draws from so few values that most exports clash in some way.
func drawExports(t *rapid.T) []Export {
	exports := make([]Export, rapid.IntRange(1, 4).Draw(t, "exports"))
	for i := range exports {
		e := Export{
			Member: fmt.Sprint("member-", i), Created: time.Unix(rapid.Int64Range(0, 2).Draw(t, "created"), 0),
			Labels: rapid.SampledFrom([]map[string]string{{}, {"tier": "web"}}).Draw(t, "labels"), Annotations: map[string]string{},
			Spec: mcsv1beta1.ServiceImportSpec{
				Type:            rapid.SampledFrom([]mcsv1beta1.ServiceImportType{mcsv1beta1.ClusterSetIP, mcsv1beta1.Headless}).Draw(t, "type"),
				SessionAffinity: rapid.SampledFrom([]corev1.ServiceAffinity{corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP}).Draw(t, "affinity"),
				IPFamilies:      []corev1.IPFamily{corev1.IPv4Protocol},
			},
		}
		for range rapid.IntRange(1, 3).Draw(t, "ports") {
			port := mcsv1beta1.ServicePort{
				Name:     rapid.SampledFrom([]string{"", "http", "admin"}).Draw(t, "name"),
				Protocol: rapid.SampledFrom([]corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}).Draw(t, "protocol"),
				Port:     rapid.Int32Range(80, 81).Draw(t, "port"),
			}
			if !slices.ContainsFunc(e.Spec.Ports, func(taken mcsv1beta1.ServicePort) bool { return clash(taken, port) }) {
				e.Spec.Ports = append(e.Spec.Ports, port)
			}
		}
		exports[i] = e
	}
	slices.SortFunc(exports, ByAge)
	return exports
}

func TestTheOldestExportWinsEveryClashAndEachIsReported(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		exports := drawExports(t)
		merged, oldest := Merge(exports), exports[0]
		require.Equal(t, oldest.Spec.Type, merged.Spec.Type)
		require.Equal(t, oldest.Spec.SessionAffinity, merged.Spec.SessionAffinity)
		require.Equal(t, oldest.Labels, merged.Labels)
		require.Subset(t, merged.Spec.Ports, oldest.Spec.Ports)

		for reason, differs := range map[mcsv1beta1.ServiceExportConditionReason]func(Export) bool{
			mcsv1beta1.ServiceExportReasonTypeConflict:            func(e Export) bool { return e.Spec.Type != oldest.Spec.Type },
			mcsv1beta1.ServiceExportReasonSessionAffinityConflict: func(e Export) bool { return e.Spec.SessionAffinity != oldest.Spec.SessionAffinity },
			mcsv1beta1.ServiceExportReasonLabelsConflict:          func(e Export) bool { return len(e.Labels) != len(oldest.Labels) },
			mcsv1beta1.ServiceExportReasonPortConflict: func(e Export) bool {
				return len(e.Spec.Ports) != len(oldest.Spec.Ports) ||
					slices.ContainsFunc(e.Spec.Ports, func(port mcsv1beta1.ServicePort) bool { return !slices.Contains(oldest.Spec.Ports, port) })
			},
		} {
			reported := slices.ContainsFunc(merged.Conflicts, func(c Conflict) bool { return c.Reason == reason })
			require.Equal(t, slices.ContainsFunc(exports, differs), reported, reason)
		}

		shuffled := rapid.Permutation(exports).Draw(t, "order")
		slices.SortFunc(shuffled, ByAge)
		require.Equal(t, merged, Merge(shuffled))
	})
}

func TestAMergedPortLeadsToJustTheMembersThatOfferIt(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		exports := drawExports(t)
		imp := Import(web, Merge(exports), nil)
		for i, port := range imp.Spec.Ports {
			require.False(t, slices.ContainsFunc(imp.Spec.Ports[:i], func(other mcsv1beta1.ServicePort) bool { return clash(other, port) }), "a member would refuse the derived Service")
			offered := false
			for _, e := range exports {
				_, routed := RoutedPorts(imp, e)[PortKey{port.Name, port.Protocol}]
				require.Equal(t, slices.Contains(e.Spec.Ports, port), routed, "%v in %s", port, e.Member)
				offered = offered || routed
			}
			require.True(t, offered)
		}
		for _, e := range exports {
			for _, port := range e.Spec.Ports {
				require.True(t, slices.ContainsFunc(imp.Spec.Ports, func(kept mcsv1beta1.ServicePort) bool { return clash(kept, port) }), "%v was dropped for nothing", port)
			}
		}
	})
}

func TestAnExporterNotYetListedChangesNoImport(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		exports := drawExports(t)
		merged := Merge(exports)
		imp := Import(web, merged, nil)
		var known []Export
		var unlisted []string
		for _, e := range exports {
			imp.Status.Clusters = append(imp.Status.Clusters, mcsv1beta1.ClusterStatus{Cluster: e.Member})
			if rapid.Bool().Draw(t, "heard") {
				known = append(known, e)
			} else {
				unlisted = append(unlisted, e.Member)
			}
		}
		again := Merge(WithPlaceholders(known, unlisted, imp))
		require.Equal(t, imp, Import(web, again, imp))
	})
}
