// Package annotation knows the annotations and labels with which users instruct the hub:
// how each value is read, and which keys are mistakes for them.
//
// Admission refuses what Unreadable finds, and decisions stop at it, so the two cannot disagree.
package annotation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Metadata is an object's labels and annotations.
type Metadata struct {
	Labels, Annotations map[string]string
}

// Of returns an object's metadata.
func Of(object interface {
	GetLabels() map[string]string
	GetAnnotations() map[string]string
}) Metadata {
	return Metadata{object.GetLabels(), object.GetAnnotations()}
}

// Key names a label or an annotation.
type Key struct {
	Name  string
	Label bool
}

func (k Key) String() string {
	if k.Label {
		return "Label " + k.Name
	}
	return "Annotation " + k.Name
}

// Lookup returns the value of a label or an annotation.
func (m Metadata) Lookup(key Key) (value string, set bool) {
	if key.Label {
		value, set = m.Labels[key.Name]
	} else {
		value, set = m.Annotations[key.Name]
	}
	return value, set
}

// keys yields every key, in no order.
func (m Metadata) keys(yield func(Key) bool) {
	for name := range m.Labels {
		if !yield(Key{Name: name, Label: true}) {
			return
		}
	}
	for name := range m.Annotations {
		if !yield(Key{Name: name}) {
			return
		}
	}
}

// rule says how one key is read.
type rule struct {
	label bool
	// only is the one kind on which the key has an effect. It is zero for a key of any source.
	only schema.GroupKind
	// read is nil if any value will do.
	read    func(string) error
	example string
}

func (r rule) appliesTo(kind schema.GroupKind) bool { return r.only.Empty() || r.only == kind }

// FederatedObjectKind stands for both kinds of federated object, which read the keys of any source.
var FederatedObjectKind = schema.GroupKind{Group: corev1alpha1.GroupName, Kind: "FederatedObject"}

var (
	memberKind     = schema.GroupKind{Group: corev1alpha1.GroupName, Kind: "FederatedCluster"}
	typeConfigKind = schema.GroupKind{Group: corev1alpha1.GroupName, Kind: "FederatedTypeConfig"}
	boolean        = rule{read: readBoolean, example: "true"}
)

// rules has every key that users write.
var rules = map[string]rule{
	corev1alpha1.PropagationPolicyNameLabel:        {label: true},
	corev1alpha1.ClusterPropagationPolicyNameLabel: {label: true},
	corev1alpha1.OverridePolicyNameLabel:           {label: true},
	corev1alpha1.ClusterOverridePolicyNameLabel:    {label: true},
	corev1alpha1.DefaultPropagationPolicyLabel:     {label: true, only: resource.NamespaceKind},
	corev1alpha1.DefaultOverridePolicyLabel:        {label: true, only: resource.NamespaceKind},
	corev1alpha1.HPAModeLabel:                      {label: true, read: readHPAMode, example: corev1alpha1.HPAModeDistributed},

	corev1alpha1.NoFederatedResourceAnnotation: boolean,
	corev1alpha1.RetainReplicasAnnotation:      boolean,
	corev1alpha1.DryRunAnnotation:              boolean,
	corev1alpha1.DisableFollowingAnnotation:    boolean,
	corev1alpha1.WithdrawAnnotation:            boolean,
	corev1alpha1.MovableAnnotation:             boolean,
	corev1alpha1.NoAutoPropagationAnnotation:   {only: resource.NamespaceKind, read: readBoolean, example: "true"},
	corev1alpha1.OrphanAnnotation:              {read: oneOf(corev1alpha1.OrphanAll, corev1alpha1.OrphanAdopted), example: corev1alpha1.OrphanAll},
	corev1alpha1.ConflictResolutionAnnotation:  {read: oneOf(corev1alpha1.ConflictResolutionAdopt), example: corev1alpha1.ConflictResolutionAdopt},
	corev1alpha1.ClustersToAdoptAnnotation:     {read: parsedBy(ParseClustersToAdopt), example: `{"clusters":["oslo"]}`},
	corev1alpha1.FollowersAnnotation:           {read: parsedBy(ParseFollowers), example: `[{"kind":"Service","name":"web"}]`},
	corev1alpha1.RetainFieldsAnnotation:        {read: parsedBy(ParseRetainFields), example: "spec.replicas,spec.template.spec.containers.app.image"},
	corev1alpha1.RolloutAnnotation:             {read: oneOf(corev1alpha1.RolloutImmediate), example: corev1alpha1.RolloutImmediate},
	corev1alpha1.FollowsObjectAnnotation:       {},

	corev1alpha1.NoSchedulingAnnotation:    boolean,
	corev1alpha1.StickyClusterAnnotation:   boolean,
	corev1alpha1.RebalanceAnnotation:       {},
	corev1alpha1.SchedulingModeAnnotation:  {read: parsedBy(ParseSchedulingMode), example: "Divide"},
	corev1alpha1.MaxClustersAnnotation:     {read: parsedBy(ParseMaxClusters), example: "2"},
	corev1alpha1.PlacementsAnnotation:      {read: parsedBy(ParsePlacements), example: `[{"cluster":"oslo","preferences":{"weight":2}}]`},
	corev1alpha1.TolerationsAnnotation:     {read: parsedBy(ParseTolerations), example: `[{"key":"gpu","operator":"Exists"}]`},
	corev1alpha1.ClusterSelectorAnnotation: {read: parsedBy(ParseClusterSelector), example: `{"tier":"prod"}`},
	corev1alpha1.AffinityAnnotation: {read: parsedBy(ParseAffinity), example: `{"clusterAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":` +
		`{"clusterSelectorTerms":[{"matchExpressions":[{"key":"tier","operator":"In","values":["prod"]}]}]}}}`},
	corev1alpha1.MigrationConfigurationAnnotation: {read: parsedBy(ParseMigration), example: `{"replicasMigrations":[{"cluster":"oslo","limitedCapacity":2}]}`},

	corev1alpha1.CascadingDeleteAnnotation:    {only: memberKind, read: readFlag, example: "true"},
	corev1alpha1.LeaveDataAnnotation:          {only: memberKind, read: readBoolean, example: "true"},
	corev1alpha1.ScaleTargetRefPathAnnotation: {only: typeConfigKind, read: readFieldPath, example: "spec.scaleTargetRef"},

	infrav1.RunForAnnotation:   {only: resource.PodKind, read: parsedBy(ParseRunFor), example: "30s"},
	infrav1.ExitCodeAnnotation: {only: resource.PodKind, read: parsedBy(ParseExitCode), example: "1"},
	infrav1.ReadyAnnotation:    {only: resource.PodKind, read: readBoolean, example: "false"},
}

// BadValue is a value of one of our keys that cannot be read.
type BadValue struct {
	Key   Key
	Value string
	Cause error
}

// Advice gives the cause and an example.
func (b BadValue) Advice() string {
	return fmt.Sprintf("%.300s. A valid value is '%s'", b.Cause, rules[b.Key.Name].example)
}

func (b BadValue) String() string {
	return fmt.Sprintf("%s is %.60q, which cannot be read: %s.", b.Key, b.Value, b.Advice())
}

// Unreadable returns the values that cannot be read, sorted by key. Keys that have no effect on the kind do not count.
func Unreadable(kind schema.GroupKind, m Metadata) (found []BadValue) {
	for key := range m.keys {
		if r := rules[key.Name]; r.read != nil && r.label == key.Label && r.appliesTo(kind) {
			value, _ := m.Lookup(key)
			if err := r.read(value); err != nil {
				found = append(found, BadValue{key, value, err})
			}
		}
	}
	slices.SortFunc(found, func(a, b BadValue) int { return strings.Compare(a.Key.Name, b.Key.Name) })
	return found
}

func parsedBy[T any](parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		_, err := parse(text)
		return err
	}
}

func oneOf(values ...string) func(string) error {
	return func(text string) error {
		if !slices.Contains(values, text) {
			return errors.New("it must be " + strings.Join(values, " or "))
		}
		return nil
	}
}

func readBoolean(text string) error {
	_, err := ParseBoolean(text)
	return err
}

// readFlag also takes the empty string, which stands for true.
func readFlag(text string) error {
	if text == "" {
		return nil
	}
	return readBoolean(text)
}

func readHPAMode(text string) error {
	if text == "" {
		return nil
	}
	return oneOf(corev1alpha1.HPAModeDistributed, corev1alpha1.HPAModeCentralized)(text)
}

func readFieldPath(text string) error {
	if slices.Contains(strings.Split(text, "."), "") || strings.ContainsAny(text, "/[]{}$ ") {
		return errors.New("it must be field names joined by dots")
	}
	return nil
}
