package sandbox

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// copiedLabelsAnnotation lists a member's labels that came from its KinkCluster.
	copiedLabelsAnnotation = "flotilla.sh/mirrored-labels"
	groupLabel             = "flotilla.sh/machine-group"
	controlPlaneRole       = "node-role.kubernetes.io/control-plane"
)

// objectName joins a name and a suffix, shortening the name if need be.
func objectName(name, suffix string) string {
	return shorten(name, validation.DNS1123SubdomainMaxLength-len(suffix)) + suffix
}

func labelValue(name string) string { return shorten(name, validation.LabelValueMaxLength) }

// shorten keeps names that differ only near their ends apart.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	hash := fmt.Sprintf("-%x", sum[:5])
	return strings.TrimRight(name[:limit-len(hash)], ".-") + hash
}
