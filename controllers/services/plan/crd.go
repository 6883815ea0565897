package plan

import (
	"strconv"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/mcs-api/config/crd"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Supersedes reports, from the labels of each, whether the hub's CRD should replace a member's.
// A CRD with no release is older than the label. One whose release cannot be read may be newer.
func Supersedes(ours, theirs map[string]string) bool {
	if theirs[corev1alpha1.ManagedLabel] != "" {
		// The CRD is propagated from the hub, or marked to be left alone.
		return false
	}
	if theirs[crd.ReleaseVersionLabel] == "" {
		return true
	}
	order, err := version.MustParseSemantic(ours[crd.ReleaseVersionLabel]).Compare(theirs[crd.ReleaseVersionLabel])
	if err != nil || order != 0 {
		return err == nil && order > 0
	}
	ourRevision, _ := strconv.Atoi(ours[crd.CustomResourceDefinitionSchemaRevisionLabel])
	theirRevision, err := strconv.Atoi(theirs[crd.CustomResourceDefinitionSchemaRevisionLabel])
	return err == nil && ourRevision > theirRevision
}
