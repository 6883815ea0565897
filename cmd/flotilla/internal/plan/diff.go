package plan

import (
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/pmezard/go-difflib/difflib"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// diff compares two versions of a copy, either of which may be nil.
func diff(before, after *unstructured.Unstructured) string {
	// Comparing into a buffer does not fail.
	text, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: yamlLines(before, after, "before"), B: yamlLines(after, before, "after"), Context: 3})
	var shown strings.Builder
	for line := range strings.Lines(text) {
		shown.WriteString(shortened(line))
	}
	return shown.String()
}

// A value without line breaks is one line, which may be a megabyte long. These are the characters that are shown of one.
const (
	longestContextLine = 200
	longestChangedLine = 4000
)

// shortened cuts a line of a diff. The mark has a digest of the whole, so that two cut lines which differ still look different.
func shortened(line string) string {
	most := longestChangedLine
	if strings.HasPrefix(line, " ") {
		most = longestContextLine
	}
	whole := strings.TrimSuffix(line, "\n")
	if length := utf8.RuneCountInString(whole); length > most {
		return fmt.Sprintf("%.*s... (%d more characters, digest %.8s)\n", most, whole, length-most, resource.Digest(whole[1:]))
	}
	return line
}

// yamlLines shows a copy without the hub's bookkeeping. A Secret's value shows only whether it differs from other's.
func yamlLines(object, other *unstructured.Unstructured, side string) []string {
	if object == nil {
		return nil
	}
	shown := object.DeepCopy()
	annotations, labels := shown.GetAnnotations(), shown.GetLabels()
	for _, key := range decide.Bookkeeping {
		delete(annotations, key)
	}
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	delete(labels, corev1alpha1.ManagedLabel)
	delete(shown.Object, "status")
	shown.Object["metadata"] = map[string]any{"name": object.GetName()}
	if len(labels) > 0 {
		shown.SetLabels(labels)
	}
	if len(annotations) > 0 {
		shown.SetAnnotations(annotations)
	}

	var theirs map[string]any
	if other != nil {
		theirs = other.Object
	}
	masker{side, []*unstructured.Unstructured{object, other}}.search(shown.Object, theirs)
	text, _ := yaml.Marshal(shown.Object) // It was decoded from JSON.
	return difflib.SplitLines(strings.TrimSuffix(string(text), "\n"))
}

// masker hides the Secrets in one side of a diff. Its methods take a part of that side, and the same part of the other.
type masker struct {
	side     string
	versions []*unstructured.Unstructured
}

// search masks the Secrets at any depth, since a custom resource may carry one. It reports whether there is any.
func (m masker) search(ours, theirs any) (found bool) {
	switch ours := ours.(type) {
	case []any:
		others, _ := theirs.([]any)
		for i, item := range ours {
			var other any
			if i < len(others) {
				other = others[i]
			}
			found = m.search(item, other) || found
		}
	case map[string]any:
		others, _ := theirs.(map[string]any)
		secret := redact.IsSecret(ours)
		for field, value := range ours {
			if secret && redact.HoldsData(field) {
				ours[field] = m.masked(value, others[field])
			} else {
				found = m.search(value, others[field]) || found
			}
		}
		if found = found || secret; found {
			m.maskMetadata(resource.ObjectAt(ours, "metadata"), resource.ObjectAt(others, "metadata"))
		}
	}
	return found
}

// maskMetadata masks every annotation: tools keep whole manifests there, older ones too, and in encodings of their own.
func (m masker) maskMetadata(ours, theirs map[string]any) {
	if annotations := ours["annotations"]; annotations != nil {
		ours["annotations"] = m.masked(annotations, theirs["annotations"])
	}
	labels := resource.ObjectAt(ours, "labels")
	for key, value := range labels {
		if text, _ := value.(string); redact.Text(text, m.versions...) != text {
			labels[key] = m.masked(value, resource.ValueAt(theirs, "labels", key))
		}
	}
}

// masked keeps only the keys of a value.
func (m masker) masked(ours, theirs any) any {
	if entries, isMap := ours.(map[string]any); isMap {
		others, _ := theirs.(map[string]any)
		for key, value := range entries {
			entries[key] = m.masked(value, others[key])
		}
		return entries
	}
	if theirs != nil && !reflect.DeepEqual(ours, theirs) {
		return redact.Mask + " (" + m.side + ")"
	}
	return redact.Mask
}
