// Package plan decides what each member should hold for a Service that spans
// members: which slices with which ports, which import and derived Service,
// and what the conditions say.
//
// It does no I/O and reads no clock. A member whose slices are not listed yet is
// never taken to have no endpoints: consumers keep the copies that they have.
package plan

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Labels and annotations on what the hub makes in members.
const (
	// ImportController is the managed-by of imported slices, and the value of the label on generated imports.
	ImportController = "service-import.flotilla.sh"
	// ImportLabel is on a derived Service, and ImportAnnotation names its import.
	ImportLabel      = "flotilla.sh/derived"
	ImportAnnotation = "flotilla.sh/service-import"
	// DerivedAnnotation on an import names its derived Service.
	DerivedAnnotation = "multicluster.kubernetes.io/derived-service"

	sourceSliceAnnotation = "flotilla.sh/source-slice"
	// markedUnreadyAnnotation lists the endpoints that are not ready only because their provider has failed.
	markedUnreadyAnnotation = "flotilla.sh/silenced"
	// digestAnnotation fingerprints what was sent, which an older member may not store whole.
	digestAnnotation = "flotilla.sh/digest"
	// fallbackAnnotation fingerprints the value that a member refused in a derived Service, and the member's version then.
	fallbackAnnotation = "flotilla.sh/fallback"
	// allocatedAnnotation holds the spec.ips that the hub gave an import.
	allocatedAnnotation      = "flotilla.sh/allocated-ips"
	labelKeysAnnotation      = "flotilla.sh/exported-labels"
	annotationKeysAnnotation = "flotilla.sh/exported-annotations"
)

// HashedName is the name that the standard's own controller gives a derived Service.
func HashedName(service types.NamespacedName) string {
	return "derived-" + hash(service.String())
}

// ClusterID is a member's name as one DNS label, which is what clusterset.local needs.
func ClusterID(member string) string {
	if len(validation.IsDNS1123Label(member)) == 0 {
		return member
	}
	return withHash(strings.ReplaceAll(member, ".", "-"), member, validation.DNS1123LabelMaxLength)
}

// withHash cuts name to fit, and keeps it apart from every name with another identity.
func withHash(name, identity string, limit int) string {
	suffix := "-" + hash(identity)
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], ".-") + suffix
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.HexEncoding.EncodeToString(sum[:])[:10])
}

func digest(values ...any) string {
	text, _ := json.Marshal(values) // API types always encode.
	return hash(string(text))
}

// joinNames joins names for a sentence.
func joinNames(names []string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}
