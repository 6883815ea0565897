package decide

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// This file restarts the pods of a staged workload when a revision changes a ConfigMap or Secret that they use.
//
// The copy records a digest of each. When one differs from the record, the old and the new digest are both XORed into a
// stamp on the pod template. So a digest that only comes or goes restarts nothing, and going back restores the earlier
// stamp, with which a Deployment finds its earlier ReplicaSet.

const (
	// ConfigStampAnnotation on a copy's pod template changes when its pods must restart. It is absent while it is zero.
	ConfigStampAnnotation = "flotilla.sh/config-stamp"
	// configRecordAnnotation on a copy holds a configRecord.
	configRecordAnnotation = "flotilla.sh/config-digests"
)

// Configuration is the staged ConfigMaps and Secrets that a workload's pods use in one member.
type Configuration struct {
	// first stands in for the record of a copy that has not been written since it joined its unit.
	wanted, first configRecord
}

// ConfigLookup returns a ConfigMap or Secret as a member is to hold it, or nil if there is none. It reports false for one that is not staged.
type ConfigLookup func(resource.Ref) (config corev1alpha1.GenericFederatedObject, staged bool)

// Configure returns a staged workload's Configuration, or nil if no ConfigMap or Secret can restart its pods.
// now looks in the member's revision. first, which may be nil, looks in the revision with which the workload joined its unit.
func (d Delivery) Configure(salt string, now, first ConfigLookup) *Configuration {
	used := d.Configs()
	if len(used) == 0 {
		return nil
	}
	record := func(lookup ConfigLookup) configRecord {
		found := configRecord{saltID: resource.Digest(salt)[:8], digests: map[string]uint64{}}
		for _, ref := range used {
			if config, staged := lookup(ref); staged {
				if data, known := configData(config, d.Member); known {
					found.digests[configKey(ref.Kind, ref.Name)] = parseHex(resource.Digest(salt, ref.Kind, ref.Name, data)[:16])
				}
			}
		}
		return found
	}
	configuration := &Configuration{wanted: record(now)}
	if first != nil {
		configuration.first = record(first)
	}
	return configuration
}

// Configs returns the ConfigMaps and Secrets that a workload's pods mount or take into their environment in this member.
// It is empty for a kind that does not replace its pods when their template changes.
func (d Delivery) Configs() []resource.Ref {
	paths := d.restartablePaths()
	if len(paths) == 0 {
		return nil
	}
	workload, err := d.sent(nil)
	if err != nil {
		// Nothing is written, which is the object's problem already.
		return nil
	}
	used := sets.New[resource.Ref]()
	for _, template := range podspec.Templates(workload.Object, paths) {
		for _, config := range podspec.TemplateConfigReferences(template) {
			used.Insert(resource.Ref{GroupKind: schema.GroupKind{Kind: config.Kind}, Namespace: workload.GetNamespace(), Name: config.Name})
		}
	}
	return slices.SortedFunc(maps.Keys(used), func(a, b resource.Ref) int { return strings.Compare(a.String(), b.String()) })
}

// restartablePaths returns where a kind has pod templates whose edits replace running pods.
func (d Delivery) restartablePaths() []string {
	kind := d.Type.GVK().GroupKind()
	switch _, builtin := podspec.Path(kind); {
	case builtin && kind.Group == appsv1.GroupName && kind.Kind != "ReplicaSet":
		return []string{"spec.template"}
	case builtin, !d.Type.IsNamespaced():
		return nil
	}
	return d.Type.Spec.PathDefinition.PodTemplates
}

// configData returns what pods can read of a ConfigMap or Secret in a member. It reports false if that cannot be told.
func configData(config corev1alpha1.GenericFederatedObject, member string) ([]map[string]any, bool) {
	if config == nil {
		return nil, true
	}
	template, _ := templateFor(config.GetSpec(), member)
	object, err := corev1alpha1.DecodeTemplate(template)
	if err != nil || override.Apply(object, patchesFor(config.GetSpec(), &corev1alpha1.FederatedTypeConfig{}, member)) != nil {
		return nil, false
	}
	var data []map[string]any
	for _, field := range []string{"data", "binaryData", "stringData"} {
		values := map[string]any{}
		maps.Copy(values, resource.ObjectAt(object.Object, field))
		data = append(data, values)
	}
	return data, true
}

// stampPods gives each pod template of a merged copy its stamp. A stamp outlasts the staging, since taking it off would restart the pods.
func (d Delivery) stampPods(merged, live *unstructured.Unstructured, past Past) {
	paths := d.restartablePaths()
	if len(paths) == 0 {
		return
	}
	running, changes := podspec.Templates(live.Object, paths), d.configChanges(live, past)
	for key, template := range podspec.Templates(merged.Object, paths) {
		path := []string{"metadata", "annotations", ConfigStampAnnotation}
		before := parseHex(resource.StringAt(running[key], path...))
		stamp := before
		if len(changes) > 0 {
			for config := range configKeys(template).Intersection(configKeys(running[key])) {
				stamp ^= changes[config]
			}
		}
		if stamp != 0 {
			_ = unstructured.SetNestedField(template, formatHex(stamp), path...) // As in keep.
		} else if before != 0 {
			unstructured.RemoveNestedField(template, path...)
			for _, parent := range [][]string{path[:2], path[:1]} {
				if len(resource.ObjectAt(template, parent...)) == 0 {
					unstructured.RemoveNestedField(template, parent...)
				}
			}
		}
	}
}

// configChanges returns the XOR of the old and the new digest, for each ConfigMap or Secret that has changed since a copy was written.
func (d Delivery) configChanges(live *unstructured.Unstructured, past Past) map[string]uint64 {
	if d.Configuration == nil || !d.Owns(live) {
		return nil
	}
	wanted, before := d.Configuration.wanted, parseConfigRecord(live)
	if before.saltID != wanted.saltID && past.Accepted != nil {
		// Someone may have taken the record off.
		before = parseConfigRecord(past.Accepted)
	}
	if before.saltID != wanted.saltID {
		before = d.Configuration.first
	}
	changes := map[string]uint64{}
	for config, digest := range wanted.digests {
		if old, recorded := before.digests[config]; recorded && old != digest {
			changes[config] = old ^ digest
		}
	}
	return changes
}

func configKey(kind, name string) string { return kind + "/" + name }

func configKeys(template map[string]any) sets.Set[string] {
	keys := sets.New[string]()
	for _, config := range podspec.TemplateConfigReferences(template) {
		keys.Insert(configKey(config.Kind, config.Name))
	}
	return keys
}

// configRecord says which data a copy's pods have started with. The digests are salted, so that none lets anyone guess a Secret.
type configRecord struct {
	// saltID tells which records can be compared.
	saltID  string
	digests map[string]uint64
}

func (r configRecord) String() string {
	entries := []string{r.saltID}
	for _, config := range slices.Sorted(maps.Keys(r.digests)) {
		entries = append(entries, config+"="+formatHex(r.digests[config]))
	}
	return strings.Join(entries, ",")
}

func parseConfigRecord(object *unstructured.Unstructured) configRecord {
	entries := strings.Split(resource.StringAt(object.Object, "metadata", "annotations", configRecordAnnotation), ",")
	record := configRecord{saltID: entries[0], digests: map[string]uint64{}}
	for _, entry := range entries[1:] {
		if config, digest, _ := strings.Cut(entry, "="); parseHex(digest) != 0 {
			record.digests[config] = parseHex(digest)
		}
	}
	return record
}

func formatHex(number uint64) string { return fmt.Sprintf("%016x", number) }

// parseHex returns zero for text that formatHex did not write.
func parseHex(text string) uint64 {
	number, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0
	}
	return number
}
