package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SchedulingProfile chooses the scheduler plugins for the policies that name it.
//
// +genclient
// +genclient:nonNamespaced
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=sp
// +kubebuilder:printcolumn:name=Filter,type=string,JSONPath=`.spec.plugins.filter.enabled[*].name`
// +kubebuilder:printcolumn:name=Score,type=string,JSONPath=`.spec.plugins.score.enabled[*].name`
// +kubebuilder:printcolumn:name=Select,type=string,JSONPath=`.spec.plugins.select.enabled[*].name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SchedulingProfile struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// The plugins to add to, or drop from, the defaults.
	Spec SchedulingProfileSpec `json:"spec"`
}

// SchedulingProfileList is a list of SchedulingProfile objects.
//
// +kubebuilder:object:root=true
type SchedulingProfileList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SchedulingProfile `json:"items"`
}

// SchedulingProfileSpec changes the default plugins.
type SchedulingProfileSpec struct {
	// Changes at each step of a decision.
	Plugins *Plugins `json:"plugins,omitempty"`
	// Arguments for plugins. They are stored, but no plugin takes any.
	PluginConfig []PluginConfig `json:"pluginConfig,omitempty"`
}

// Plugins lists changes at each step of a decision.
type Plugins struct {
	// Plugins that rule members out.
	Filter PluginSet `json:"filter,omitzero"`
	// Plugins that rank the members left.
	Score PluginSet `json:"score,omitzero"`
	// Plugins that pick from the ranking.
	Select PluginSet `json:"select,omitzero"`
}

// PluginSet changes the plugins of one step.
type PluginSet struct {
	// Plugins to run after the defaults, in order.
	Enabled []Plugin `json:"enabled,omitempty"`
	// Defaults to drop. The name * drops them all.
	Disabled []Plugin `json:"disabled,omitempty"`
}

// PluginType says where a plugin runs.
//
// +kubebuilder:validation:Enum=Webhook
type PluginType string

// WebhookPlugin is a plugin that is called over HTTP.
const WebhookPlugin PluginType = "Webhook"

// Plugin names a scheduler plugin.
type Plugin struct {
	// Webhook, or unset. Plugins are found by name alone.
	Type PluginType `json:"type,omitempty"`
	// A built-in plugin or a SchedulerPluginWebhookConfiguration.
	Name string `json:"name,omitempty"`
	// Multiplies a score plugin's scores.
	// +kubebuilder:validation:Minimum=0
	Weight int64 `json:"weight,omitempty"`
	// The older spelling of weight.
	// +kubebuilder:validation:Minimum=0
	Wait int64 `json:"wait,omitempty"`
}

// PluginConfig holds one plugin's arguments.
type PluginConfig struct {
	// The plugin's name.
	Name string `json:"name"`
	// Any JSON.
	Args apiextensionsv1.JSON `json:"args,omitzero"`
}
