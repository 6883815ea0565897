package v1alpha1

import (
	"crypto/sha256"
	"math/big"
)

// Annotations that the hub keeps on a Location, a Placement and a bound Namespace.
const (
	LocationLabelsStringAnnotationKey = "scheduling.kcp.io/labels"
	SyncTargetAnnotationKey           = "internal.workload.kcp.io/synctarget"
	PlacementAnnotationKey            = "scheduling.kcp.io/placement"
)

// Marks on a Namespace, each completed by a ClusterKey: the label sends it to that
// member, and the annotation says when its removal from there began.
const (
	StateLabelPrefix         = "state.workload.kcp.io/"
	StateSync                = "Sync"
	DeletionAnnotationPrefix = "deletion.internal.workload.kcp.io/"
)

// RecordAnnotation is the mark on a Namespace in which the hub notes why each member has it.
const RecordAnnotation = "internal.flotilla.sh/placement-record"

// The condition on a Namespace that a Placement selects, and its reason when false.
const (
	NamespaceScheduled           = "NamespaceScheduled"
	NamespaceUnschedulableReason = "Unschedulable"
)

// ClusterKey returns what stands for a member in a Namespace's marks. Unlike the
// member's name, it always fits in a label key.
func ClusterKey(name string) string {
	sum := sha256.Sum224([]byte("root:" + name))
	return new(big.Int).SetBytes(sum[:]).Text(62)
}
