package resource

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var notInName = regexp.MustCompile(`[^a-z0-9-]+`)

// A dot beside a dash is not a legal name.
var dotAtDash = regexp.MustCompile(`[.-]*(\.-|-\.)[.-]*`)

// ObjectName is the name of a source's federated object, and of its
// CollectedStatus and PropagatedVersion. A hash keeps names apart whenever
// characters had to be replaced or cut.
func ObjectName(source, typeConfig string) string {
	legal := notInName.ReplaceAllString(strings.ToLower(source), ".")
	name := strings.TrimLeft(dotAtDash.ReplaceAllString(legal+"-", "-"), ".-") + typeConfig
	if name != source+"-"+typeConfig {
		name += hashSuffix(source)
	}
	if len(name) > validation.DNS1123SubdomainMaxLength {
		suffix := hashSuffix(name)
		name = strings.TrimSuffix(name[:validation.DNS1123SubdomainMaxLength-len(suffix)], ".") + suffix
	}
	return name
}

func hashSuffix(text string) string {
	hash := fnv.New32()
	hash.Write([]byte(text))
	return fmt.Sprintf("-%d", hash.Sum32())
}

// Digest is a short fingerprint of values that encode as JSON.
func Digest(values ...any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(values) // Values that were decoded from JSON always encode.
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
