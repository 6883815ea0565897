package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// FederatedTypeConfig lets objects of one kind be sent to members.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=ftc
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.spec.sourceType.kind`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.spec.sourceType.version`
// +kubebuilder:printcolumn:name=Scope,type=string,JSONPath=`.spec.sourceType.scope`
// +kubebuilder:printcolumn:name=Replicas,type=string,JSONPath=`.spec.pathDefinition.replicasSpec`
// +kubebuilder:printcolumn:name=Collected,type=boolean,JSONPath=`.spec.statusCollection.enabled`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type FederatedTypeConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The kind, and how to read its objects.
	Spec FederatedTypeConfigSpec `json:"spec"`
}

// FederatedTypeConfigList is a list of FederatedTypeConfig objects.
//
// +kubebuilder:object:root=true
type FederatedTypeConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FederatedTypeConfig `json:"items"`
}

// FederatedTypeConfigSpec describes one kind to the hub.
type FederatedTypeConfigSpec struct {
	// The kind described.
	SourceType APIResource `json:"sourceType"`
	// Whether the copies' status is summed up on the hub's object.
	// +kubebuilder:default={enabled:true}
	StatusAggregation *StatusAggregationConfig `json:"statusAggregation,omitempty"`
	// Whether each copy's fields are kept in a CollectedStatus. Unset means no.
	StatusCollection *StatusCollectionConfig `json:"statusCollection,omitempty"`
	// Whether policies may move replicas that a member cannot schedule. Unset means no.
	AutoMigration *AutoMigrationConfig `json:"autoMigration,omitempty"`
	// Where objects of this kind keep their replica counts and selector.
	PathDefinition PathDefinition `json:"pathDefinition,omitzero"`
	// Stages that must finish before delivery, each a list of controller names.
	Controllers [][]string `json:"controllers,omitempty"`
	// Dotted paths whose values are left to each member once its copy exists.
	RetainFields []string `json:"retainFields,omitempty"`
}

// APIResource identifies one version of one kind.
type APIResource struct {
	// The API group; empty for the core group.
	Group string `json:"group,omitempty"`
	// The API version, such as v1.
	Version string `json:"version"`
	// The kind, such as Deployment.
	Kind string `json:"kind"`
	// The lower-case plural, such as deployments.
	PluralName string `json:"pluralName"`
	// Namespaced or Cluster.
	Scope apiextensionsv1.ResourceScope `json:"scope"`
}

// PathDefinition holds dotted paths into an object, such as spec.replicas.
type PathDefinition struct {
	// The selector of the object's pods.
	LabelSelector string `json:"labelSelector,omitempty"`
	// The wanted replica count. Divide needs it.
	ReplicasSpec string `json:"replicasSpec,omitempty"`
	// The count of replicas that exist.
	ReplicasStatus string `json:"replicasStatus,omitempty"`
	// The count of available replicas.
	AvailableReplicasStatus string `json:"availableReplicasStatus,omitempty"`
	// The count of ready replicas.
	ReadyReplicasStatus string `json:"readyReplicasStatus,omitempty"`
	// The pod templates or pod specs of a custom workload. What they use follows it. A `*` stands for every entry of a list or a map.
	PodTemplates []string `json:"podTemplates,omitempty"`
}

// StatusCollectionConfig chooses what to collect from each copy.
type StatusCollectionConfig struct {
	// Turns collection on.
	Enabled bool `json:"enabled"`
	// Dotted paths to collect.
	Fields []string `json:"fields,omitempty"`
}

// StatusAggregationConfig switches status aggregation.
type StatusAggregationConfig struct {
	// Turns aggregation on.
	// +kubebuilder:default=true
	Enabled bool `json:"enabled"`
}

// AutoMigrationConfig switches automatic migration.
type AutoMigrationConfig struct {
	// Allows automatic migration.
	Enabled bool `json:"enabled"`
}

// GVK returns the group, version and kind.
func (r APIResource) GVK() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

// GVR returns the group, version and plural.
func (r APIResource) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.PluralName}
}

// GVK returns the group, version and kind that the config describes.
func (c *FederatedTypeConfig) GVK() schema.GroupVersionKind { return c.Spec.SourceType.GVK() }

// GVR returns the group, version and plural that the config describes.
func (c *FederatedTypeConfig) GVR() schema.GroupVersionResource { return c.Spec.SourceType.GVR() }

// IsNamespaced reports whether objects of the described kind live in namespaces.
func (c *FederatedTypeConfig) IsNamespaced() bool {
	return c.Spec.SourceType.Scope == apiextensionsv1.NamespaceScoped
}

// IsStatusCollectionEnabled reports whether CollectedStatuses are kept.
func (c *FederatedTypeConfig) IsStatusCollectionEnabled() bool {
	return c.Spec.StatusCollection != nil && c.Spec.StatusCollection.Enabled
}

// IsStatusAggregationEnabled reports whether sources get their copies' status.
func (c *FederatedTypeConfig) IsStatusAggregationEnabled() bool {
	return c.Spec.StatusAggregation == nil || c.Spec.StatusAggregation.Enabled
}

// IsAutoMigrationEnabled reports whether policies may migrate this kind.
func (c *FederatedTypeConfig) IsAutoMigrationEnabled() bool {
	return c.Spec.AutoMigration != nil && c.Spec.AutoMigration.Enabled
}
